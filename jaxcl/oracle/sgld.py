"""Stochastic gradient Langevin dynamics as a numpyro `MCMCKernel`."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.handlers import substitute
from numpyro.infer import init_to_uniform
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import initialize_model
from numpyro.util import identity, is_prng_key

from jaxcl.errors import InputError, require_positive
from jaxcl.oracle.tracing import root, vary_with
from jaxcl.prng import fast_key

Schedule = ArrayLike | Callable[[jax.Array], ArrayLike]
Site = dict[str, Any]


class SGLDState(NamedTuple):
    """The state of a chain.

    Attributes:
      z: The position, in unconstrained space.
      step: Steps taken so far, warm-up included. The schedules' argument.
      rng_key: Constant along the chain: each step folds its number into it.
    """

    z: Any
    step: jax.Array
    rng_key: jax.Array

    @property
    def diverging(self) -> jax.Array:
        """Whether the position is non-finite. That is permanent, so steps need not check it."""
        leaves = [leaf.reshape(*self.step.shape, -1) for leaf in jax.tree.leaves(self.z)]
        return ~jnp.isfinite(jnp.concatenate(leaves, axis=-1)).all(axis=-1)


class SGLD(MCMCKernel):
    """Samples from exp(−U / τ) by the step z ← z − η ∇U(z) + √(2ητ) ξ, with ξ ∼ N(0, I).

    There is no accept step, so the draws carry a bias of order η. BlackJAX uses the same η;
    Welling and Teh's ε is 2η.

    There are two ways to use minibatches. A model's `plate(..., subsample_size=n)` gets n fresh
    rows, drawn with replacement, at every step. Or drive the kernel yourself and pass each batch
    in `model_args`: `init` and `sample` work under `jit`, `scan` and `vmap`.

    Check `diverging`, which says that a position is not finite, before using any draw. A continuous
    latent site inside a subsampled plate is refused. `MCMC` can run chains by any `chain_method`,
    and can be pickled if the model and the schedules can: optax's need `cloudpickle`.

    Args:
        model: A numpyro model. U is its negative log density in unconstrained space.
        potential_fn: In place of a model, U itself, called as `U(z, *model_args, **model_kwargs)`.
        step_size: η, as a number or as a function of the step count, such as an optax schedule.
        temperature: τ, likewise. At 1 the target is the posterior; at 0 this is gradient descent,
          and the slope with respect to τ, which is infinite there, is taken as 0.
        init_strategy: Where a model's chain starts when no `init_params` are given.
    """

    sample_field = "z"
    default_fields = ("z", "diverging")

    def __init__(
        self,
        model: Callable[..., Any] | None = None,
        *,
        potential_fn: Callable[..., jax.Array] | None = None,
        step_size: Schedule,
        temperature: Schedule = 1.0,
        init_strategy: Callable[..., Any] = init_to_uniform,
    ) -> None:
        if (model is None) == (potential_fn is None):
            raise InputError("SGLD needs exactly one of `model` and `potential_fn`.")
        if isinstance(step_size, int | float | np.number):
            require_positive("step_size", step_size)
        if isinstance(temperature, int | float | np.number):
            require_positive("temperature", temperature, or_zero=True)
        self.model = model
        self._potential_fn = potential_fn
        self._step_size = step_size
        self._temperature = temperature
        self._init_strategy = init_strategy
        self._constrain_for: Callable[..., Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A model's potential is a closure, which cannot be pickled. `init` builds it again."""
        built = () if self.model is None else ("_potential_fn", "_constrain_for")
        return vars(self) | dict.fromkeys(built)

    @property
    def _sample_fn(self) -> Callable[..., SGLDState] | None:
        """Where this is `None`, `MCMC` calls `init` even to go on from a state that it has."""
        return self.sample if self.model is None else None

    def init(
        self,
        rng_key: jax.Array,
        num_warmup: int = 0,
        init_params: Any = None,
        model_args: tuple[Any, ...] = (),
        model_kwargs: dict[str, Any] | None = None,
    ) -> SGLDState:
        """Starts one chain, or one for each of a batch of keys. Nothing adapts in warm-up.

        Args:
            rng_key: a key, or a batch of them.
            num_warmup: has no effect.
            init_params: the first position. A `potential_fn` needs it.
            model_args, model_kwargs: the arguments of the model or the potential, such as a
                minibatch.
        """
        chains = () if is_prng_key(rng_key) else rng_key.shape[:1]
        if self.model is not None:
            split = jax.vmap(jax.random.split, out_axes=1) if chains else jax.random.split
            start_key, rng_key = split(rng_key)
            start = self._bind_model(start_key, model_args, model_kwargs)
            init_params = start if init_params is None else init_params
        elif init_params is None:
            raise InputError("SGLD with a `potential_fn` needs `init_params` to start from.")
        z = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, 0.0)), init_params)
        z = vary_with(z, rng_key, self._step_size, self._temperature)
        return SGLDState(z, jnp.zeros(chains, jnp.int32), rng_key)

    def sample(
        self,
        state: SGLDState,
        model_args: tuple[Any, ...] = (),
        model_kwargs: dict[str, Any] | None = None,
    ) -> SGLDState:
        """Takes one step.

        Args:
            state: from `init`, or from the step before.
            model_args, model_kwargs: the arguments of the model or the potential, such as a
                minibatch.
        """
        if state.step.ndim:  # MCMC's "vectorized" method hands over all the chains at once
            return jax.vmap(lambda chain: self.sample(chain, model_args, model_kwargs))(state)
        if self._potential_fn is None:
            raise InputError("SGLD has not seen its model's sites yet: call `init` first.")

        key = jax.random.fold_in(with_fast_generator(state.rng_key), state.step)
        # `split` would do as well, but its array of keys slows a small model's step by a third.
        noise_key, rows_key = jax.random.fold_in(key, 0), jax.random.fold_in(key, 1)
        with substitute(substitute_fn=partial(_random_rows, rows_key)):
            gradient = jax.grad(self._potential_fn)(state.z, *model_args, **(model_kwargs or {}))

        step_size = _value_at(self._step_size, state.step)
        noise_scale = root(2 * step_size * _value_at(self._temperature, state.step))
        z = jax.tree.map(
            lambda z, slope, xi: (z - step_size * slope + noise_scale * xi).astype(z.dtype),
            state.z,
            gradient,
            _noise_like(noise_key, state.z),
        )
        return SGLDState(z, state.step + 1, state.rng_key)

    def postprocess_fn(
        self, model_args: tuple[Any, ...], model_kwargs: dict[str, Any] | None
    ) -> Callable[[Any], Any]:
        """Maps a position to the sites' supports, and adds the deterministic sites.

        Deterministic sites in a subsampled plate are computed on that plate's first rows.

        Args:
            model_args, model_kwargs: the model's arguments.
        """
        if self._constrain_for is None:
            return identity
        constrain = self._constrain_for(*model_args, **(model_kwargs or {}))
        return substitute(constrain, substitute_fn=_first_rows)

    def get_diagnostics_str(self, state: SGLDState) -> str:
        return "diverged: lower the step size" if state.diverging else ""

    def _bind_model(
        self, key: jax.Array, args: tuple[Any, ...], kwargs: dict[str, Any] | None
    ) -> Any:
        """Builds the model's potential, and returns a valid starting position."""
        start, potential_for, self._constrain_for, trace = initialize_model(
            key,
            self.model,
            init_strategy=self._init_strategy,
            dynamic_args=True,
            model_args=args,
            model_kwargs=kwargs,
        )
        _refuse_subsampled_latents(trace)
        self._potential_fn = lambda z, /, *args, **kwargs: potential_for(*args, **kwargs)(z)
        return start.z


def _value_at(schedule: Schedule, step: jax.Array) -> jax.Array:
    return jnp.asarray(schedule(step) if callable(schedule) else schedule)


def _noise_like(key: jax.Array, tree: Any) -> Any:
    # Leaf by leaf: on a CPU, one flat draw cut into leaves compiles to a far slower loop.
    leaves, structure = jax.tree.flatten(tree)
    noise = [
        jax.random.normal(jax.random.fold_in(key, index), leaf.shape, leaf.dtype)
        for index, leaf in enumerate(leaves)
    ]
    return jax.tree.unflatten(structure, noise)


def with_fast_generator(key: jax.Array) -> jax.Array:
    """A Philox key in place of a default one. Normal draws are most of a step's cost."""
    words = jax.random.key_data(key)
    return fast_key(words) if words.shape == (2,) else key


def _is_subsampled(site: Site) -> bool:
    return site["type"] == "plate" and site["args"][1] not in (None, site["args"][0])


def _random_rows(key: jax.Array, site: Site) -> jax.Array | None:
    # numpyro's own draw, without replacement, is a sequential shuffle that dwarfs a small step.
    if not _is_subsampled(site):
        return None
    size, rows = site["args"]
    plate_key = jax.random.fold_in(key, zlib.crc32(site["name"].encode()) >> 1)
    return jax.random.randint(plate_key, (rows,), 0, size)


def _first_rows(site: Site) -> jax.Array | None:
    return jnp.arange(site["args"][1]) if _is_subsampled(site) else None


def _refuse_subsampled_latents(trace: dict[str, Site]) -> None:
    """A latent with one value per row of the batch would be paired with other rows each step."""
    for name, site in trace.items():
        if site["type"] != "sample" or site["is_observed"] or site["fn"].support.is_discrete:
            continue
        for frame in site["cond_indep_stack"]:
            if frame.name in trace and _is_subsampled(trace[frame.name]):
                raise InputError(
                    f"the latent site {name!r} is inside the subsampled plate {frame.name!r}. "
                    "Sample it for every row outside that plate, and index it by the batch."
                )
