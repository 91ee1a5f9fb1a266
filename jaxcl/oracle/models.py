"""The paper's two regression models, each with its Gaussian prior and its risk minimisers."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.scipy.special import ndtr

from jaxcl.errors import InputError, require_count
from jaxcl.models.inputs import flattened
from jaxcl.oracle.risk import Minimise, Predictors, as_floats, linear_minimisers
from jaxcl.oracle.tracing import check_field, vary_with
from jaxcl.outputs import are_numbers, labelled
from jaxcl.types import Batch, Key, Model, Spec, TaskInfo, Tree, Weights

Params = dict[str, jax.Array]
# The slopes of a network that fits each coordinate of x, and the covariance of its remainders.
Coordinates = tuple[jax.Array, jax.Array]

# Fresh inputs for a network's spread, the one part of its risk that has no closed form.
TEST_INPUTS = 2048
FIT_STEPS, FIT_BATCH, FIT_RATE = 2000, 128, 3e-3


@dataclasses.dataclass(frozen=True)
class Linear:
    """f(x) = h·x, with the prior h ∼ N(0, I × prior_variance / features)."""

    features: int
    prior_variance: float = 1 / 3

    def __post_init__(self) -> None:
        require_count("features", self.features)
        check_field(self, "prior_variance")

    def prior_scales(self) -> Params:
        """The prior's standard deviation for every parameter."""
        return {"slope": jnp.full(self.features, (self.prior_variance / self.features) ** 0.5)}

    def prior_spread(self) -> float:
        """E f(x)² under the prior, whose slope is 0."""
        return self.prior_variance

    def apply(self, params: Params, x: jax.Array) -> jax.Array:
        """The predictions of the weights `params` for a batch `x`."""
        return x @ params["slope"]

    def describe(self, key: jax.Array, params: Params) -> Predictors:
        """The slope and spread of one predictor. Both are exact."""
        return Predictors(params["slope"], jnp.zeros(()))

    def fit_coordinates(self, key: jax.Array) -> None:
        """Nothing, since the minimisers are exact."""


@dataclasses.dataclass(frozen=True)
class MLP:
    """f(x) = a·relu(Uᵀx + b) + c. Each prior variance is prior_variance / (the layer's inputs)."""

    features: int
    hidden: int = 100
    prior_variance: float = 1 / 3

    def __post_init__(self) -> None:
        require_count("features", self.features)
        require_count("hidden", self.hidden)
        check_field(self, "prior_variance")
        if self.hidden < 2 * self.features:
            raise InputError(
                f"a width of {self.hidden} cannot represent every linear task on {self.features} "
                f"features with one hidden layer: use at least {2 * self.features}."
            )

    def prior_scales(self) -> Params:
        """The prior's standard deviation for every parameter."""
        inner = (self.prior_variance / self.features) ** 0.5
        outer = (self.prior_variance / self.hidden) ** 0.5
        return {
            # b is the last row, which saves a pass over the activations in each gradient.
            "hidden": jnp.full((self.features + 1, self.hidden), inner),
            "output": jnp.full(self.hidden, outer),
            "output_bias": jnp.full((), outer),
        }

    def prior_spread(self) -> float:
        """E f(x)² under the prior, whose slope is 0. A ReLU keeps half its input's power."""
        activation = self.prior_variance * (1 + 1 / self.features) / 2
        return self.prior_variance * (activation + 1 / self.hidden)

    def apply(self, params: Params, x: jax.Array) -> jax.Array:
        """The predictions of the weights `params` for a batch `x`."""
        activations = jax.nn.relu(jnp.append(x, jnp.ones_like(x[:, :1]), axis=1) @ params["hidden"])
        return activations @ params["output"] + params["output_bias"]

    def describe(self, key: jax.Array, params: Params) -> Predictors:
        """The exact slope of one network, and an unbiased estimate of its spread."""
        slope, remainders = self._split(key, params)
        return Predictors(slope, jnp.mean(remainders**2))

    def _split(self, key: jax.Array, params: Params) -> tuple[jax.Array, jax.Array]:
        """β, and f(x) − β·x at fresh inputs."""
        # Stein's lemma: β = E ∇f(x), and unit j is on with probability Φ(b_j / ‖u_j‖).
        directions, biases = params["hidden"][:-1], params["hidden"][-1:]
        on = ndtr(biases / jnp.linalg.norm(directions, axis=0, keepdims=True))
        slope = (directions * on) @ params["output"]
        x = jax.random.normal(key, (TEST_INPUTS, self.features), slope.dtype)
        return slope, self.apply(params, x) - x @ slope

    def fit_coordinates(self, key: jax.Array) -> Coordinates:
        """Adam fits one network with an output for each coordinate of x.

        Mixing its outputs by w gives an ordinary network for the task w·x, so one optimisation
        gives an approximate minimiser for every task.
        """
        # The least risk does not depend on where the search for it starts.
        return MLP(self.features, self.hidden)._fit_coordinates(key)

    @functools.partial(jax.jit, static_argnums=0)
    def _fit_coordinates(self, key: jax.Array) -> Coordinates:
        start_key, train_key, test_key = jax.random.split(key, 3)
        params = draw_from_prior(start_key, self) | {
            "output": jnp.zeros((self.hidden, self.features)),
            "output_bias": jnp.zeros((1, self.features)),
        }
        # Adam moves every weight at about the same rate, so a wider layer needs a lower one.
        rate = FIT_RATE * math.sqrt(100 / self.hidden)
        optimiser = optax.adam(optax.cosine_decay_schedule(rate, FIT_STEPS))

        def step(
            carry: tuple[Params, optax.OptState], key: jax.Array
        ) -> tuple[tuple[Params, optax.OptState], None]:
            params, state = carry
            x = jax.random.normal(key, (FIT_BATCH, self.features))
            gradient = jax.grad(lambda params: jnp.mean((self.apply(params, x) - x) ** 2))(params)
            updates, state = optimiser.update(gradient, state)
            return (optax.apply_updates(params, updates), state), None

        keys = jax.random.split(train_key, FIT_STEPS)
        (params, _), _ = jax.lax.scan(step, vary_with((params, optimiser.init(params))), keys)
        slopes, remainders = self._split(test_key, params)
        return slopes, remainders.T @ remainders / TEST_INPUTS


PaperModel = Linear | MLP


def minimiser_from(coordinates: Coordinates | None) -> Minimise:
    """What gives each task's risk minimiser, from the result of a model's `fit_coordinates`."""
    if coordinates is None:
        return linear_minimisers
    slopes, remainder_covariance = map(as_floats, coordinates)
    return lambda weights: Predictors(
        weights @ slopes.T, (weights @ remainder_covariance * weights).sum(axis=1)
    )


def draw_from_prior(key: jax.Array, model: PaperModel) -> Params:
    scales = model.prior_scales()
    return jax.tree.map(jnp.multiply, scales, optax.tree.random_like(key, scales))


def as_model(model: Model | PaperModel) -> Model:
    """A model as learners take it. One of the paper's starts at a draw from its prior."""
    if isinstance(model, Model):
        return model
    if not isinstance(model, PaperModel):
        raise InputError("the model must be oracle.Linear or MLP, or come from jaxcl.models.")
    name = type(model).__name__

    def init(key: Key, spec: Spec) -> Weights:
        if (features := count_features(spec, f"the model {name}")) != model.features:
            raise InputError(
                f"the model takes {model.features} features and the stream has {features}: "
                "build both with the same number."
            )
        return Weights(draw_from_prior(key, model))

    def apply(weights: Weights, info: TaskInfo, x: Tree) -> jax.Array:
        return model.apply(weights.shared, flattened(x))

    return Model(init, apply, name=name, options=vars(model).copy)


def count_features(spec: Spec, user: str) -> int:
    """The length of the flattened input, in a stream whose target is one number."""
    x, y, _ = jax.eval_shape(spec.padding)
    if not are_numbers(y) or getattr(y, "ndim", None) != 1:
        raise InputError(
            f"{user} is for a regression with one number as each example's target. For this "
            "stream, give warm_start or accumulated a model from jaxcl.models."
        )
    return jax.eval_shape(flattened, x).shape[1]


def labelled_rows(batch: Batch, dtype: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """X and y, with zeros in the rows of padding or without a target, and how many others."""
    counts = batch.mask & labelled(batch.y)
    x, y = jnp.where(counts[:, None], flattened(batch.x), 0), jnp.where(counts, batch.y, 0)
    return x.astype(dtype), y.astype(dtype), counts.sum(dtype=jnp.int32)
