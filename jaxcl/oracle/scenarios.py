"""The paper's four streams of regression tasks: y = w_t·x + ε, x ∼ N(0, I), ε ∼ N(0, σ²)."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl import prng
from jaxcl.engine.task_step import Keys, seed_key
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.options import checked, declared
from jaxcl.oracle.settings import SCENARIOS
from jaxcl.oracle.sgld import with_fast_generator
from jaxcl.oracle.tracing import continuous, vary_with
from jaxcl.streams.generators import DESCRIPTION, Generated, generated
from jaxcl.streams.roles import Roles, Sizes
from jaxcl.types import Key, Numeric, Spec

CAVEAT = "The risk is over noisy labels. The oracle bounds are about labels without noise."
ROLE_OPTIONS = "protocol", "samples", "train", "test", "reserve_pool", "scope", "boundaries"


class Recipe(NamedTuple):
    """How a scenario's true weights are drawn."""

    name: str
    tasks: int
    features: int
    active: int
    drift: Numeric

    def weights(self, key: Key, task: jax.Array) -> jax.Array:
        """Of one task, or of an array of them."""
        return _true_weights(self.name, self.tasks, self.features, *self[3:], key, task)

    def all_weights(self, stream_key: Key) -> jax.Array:
        """Those that `describe` gives in the run whose stream has this key."""
        return self.weights(prng.fold_in(stream_key, DESCRIPTION), jnp.arange(self.tasks))


@dataclasses.dataclass(eq=False, kw_only=True)
class Scenario(Generated):
    """A generated stream that can tell its true weights."""

    recipe: Recipe
    noise: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.identity = {**self.identity, **self.recipe._asdict(), "noise": self.noise}
        truth = self.recipe.all_weights
        self.outline = dataclasses.replace(self.outline, caveat=CAVEAT, truth=truth)

    def true_weights(self, seed: int) -> np.ndarray:
        """The w_t of the run with this seed, with a row for each task."""
        return np.asarray(self.recipe.all_weights(Keys.of(seed_key(seed)).stream), float)


@checked(declared(Roles, *ROLE_OPTIONS))
def scenario(
    name: str,
    *,
    tasks: int,
    features: int,
    active: int | None = None,
    noise: float = 0.3,
    drift: float = 0.3,
    **roles: Any,
) -> Scenario:
    """One of the paper's four scenarios, as a stream. Each seed has true weights of its own.

    Labels are noisy in every role, so the certified squared error, before it is clipped, is
    `true_risk` plus `noise`².

    Args:
        name: `stationary` keeps one weight vector. `alternating` takes turns between two, and
            `swap` changes from one to the other after half the tasks. `gradual` is a random walk
            on the unit sphere: w ← (w + ε) / ‖w + ε‖.
        tasks: how many tasks there are.
        features: the length of an input.
        active: how many entries of a weight vector are standard normal, the rest being 0; all by
            default. Each of the two vectors has its own random support. A walk stays on its first.
        noise: the standard deviation of the label noise.
        drift: the standard deviation of each entry of the walk's ε.

    >>> scenario("swap", tasks=4, features=3, samples=200).true_weights(seed=0).shape
    (4, 3)
    """
    recipe = _recipe(name, tasks, features, active, drift)
    noise = continuous("noise", noise, or_zero=True)
    made = generated(functools.partial(_example, noise), tasks, describe=recipe.weights, **roles)
    fields = {field.name: getattr(made, field.name) for field in dataclasses.fields(Generated)}
    return Scenario(**fields, recipe=recipe, noise=noise)


class RegressionStream(NamedTuple):
    """One run's draw of a scenario, as a pytree, so that all of it can be traced."""

    key: Key
    """Decides the examples."""
    weights: jax.Array
    """The true weights w_t, of shape (tasks, features)."""
    noise: Numeric

    def generated(self, samples: int) -> Generated:
        """These tasks, with `samples` examples each that are learned, and no others."""
        (tasks, features), weights = self.weights.shape, jnp.asarray(self.weights)
        spec = Spec((features,), 1, label_dtype=weights.dtype.name, most_examples=tasks * samples)
        functions = functools.partial(_example, self.noise), lambda _, task: weights[task]
        return Generated(*functions, tasks, Roles(protocol="self"), Sizes(0, samples, 0, 0), spec)

    def sample(self, task: Numeric, samples: int) -> tuple[jax.Array, jax.Array]:
        """S_t, the inputs and labels that a sampler gets in a task. Tasks count from 0."""
        drawn = self.generated(samples).draw(self.key, jnp.asarray(task, jnp.int32), "sample")
        assert drawn is not None
        return drawn.batch[:2]


def regression_stream(
    key: Key,
    scenario: str,
    *,
    tasks: int,
    features: int,
    active: int | None = None,
    noise: float = 0.3,
    drift: float = 0.3,
) -> RegressionStream:
    """Draws the true weights of one of the paper's four scenarios.

    Args:
        key: decides the weights and the examples.
        scenario: its name.
        tasks, features, active, noise, drift: as for `scenario`. The last two may be traced.
    """
    weights = _recipe(scenario, tasks, features, active, drift).all_weights(key)
    return RegressionStream(key, weights, continuous("noise", noise, or_zero=True))


def _recipe(name: str, tasks: int, features: int, active: int | None, drift: Numeric) -> Recipe:
    active = features if active is None else active
    require_choice("scenario", name, SCENARIOS)
    for size, count in {"tasks": tasks, "features": features, "active": active}.items():
        require_count(size, count)
    if active > features:
        raise InputError(f"`active` ({active}) exceeds `features` ({features}): lower it.")
    return Recipe(name, tasks, features, active, continuous("drift", drift, or_zero=True))


def _example(noise: Numeric, key: Key, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Draws are in float32 at any precision, so that a key gives the same tasks in float64.
    input_key, noise_key = jax.random.split(with_fast_generator(key))
    x = jax.random.normal(input_key, weights.shape, jnp.float32)
    error = jax.random.normal(noise_key, (), jnp.float32).astype(weights.dtype)
    return x, (x @ weights + noise * error).astype(weights.dtype)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _true_weights(
    name: str, tasks: int, features: int, active: int, drift: Numeric, key: Key, task: jax.Array
) -> jax.Array:
    support_key, value_key, walk_key = jax.random.split(prng.unrolled(key), 3)
    in_order = jnp.broadcast_to(jnp.arange(features) < active, (2, features))
    supports = jax.random.permutation(support_key, in_order, axis=1, independent=True)
    pair = supports * jax.random.normal(value_key, (2, features), jnp.float32).astype(float)
    if name != "gradual":
        second = {"stationary": 0 * task, "alternating": task % 2, "swap": 2 * task // tasks}
        return pair[second[name]]

    def step(point: jax.Array, number: jax.Array) -> tuple[jax.Array, jax.Array]:
        weights = point / jnp.linalg.norm(point)
        push = jax.random.normal(jax.random.fold_in(walk_key, number), point.shape, jnp.float32)
        return (weights + drift * (supports[0] * push).astype(float)).astype(float), weights

    return jax.lax.scan(step, vary_with(pair[0], drift), jnp.arange(tasks))[1][task]
