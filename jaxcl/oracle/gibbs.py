"""The Gibbs posteriors of Definition 5 in closed form, for linear regression.

The loss is quadratic in h, so from the prior N(0, s²I) every posterior is Gaussian. A task adds
2λA to the precision and 2λb to the precision times the mean, where

    expected:  A = I,        b = w_t
    empirical: A = XᵀX / m,  b = Xᵀy / m.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from numpy.typing import ArrayLike

from jaxcl.bounds.numerics import namespace
from jaxcl.errors import RunError, require_count
from jaxcl.oracle.chunks import Progress, concatenate, scan_in_chunks, scan_whole
from jaxcl.oracle.risk import Floats, Predictors, as_floats, join, squared_norm
from jaxcl.oracle.streams import RegressionStream
from jaxcl.oracle.tracing import continuous, is_traced

# A posterior with a larger condition number has under two digits that float32 can be trusted for.
FLOAT32_CONDITION_LIMIT = 1e5


class GibbsPath(NamedTuple):
    """A sequence of exact posteriors.

    Attributes:
      predictors: The prior, then Q_1 to Q_T: their means, and the traces of their covariances.
      kl: KL(Q_t ‖ Q_{t−1}) in nats, for t from 1 to T.
      precision: Of Q_T. A matrix if empirical; if expected, the number that multiplies I.
    """

    predictors: Predictors
    kl: Floats
    precision: Floats


def expected_gibbs(weights: ArrayLike, inverse_temperature: float, prior_scale: float) -> GibbsPath:
    """Q_t ∝ exp(−λ L(h, D_t)) Q_{t−1}, for true `weights` of shape (tasks, features)."""
    inverse_temperature = continuous("inverse_temperature", inverse_temperature)
    prior_scale = continuous("prior_scale", prior_scale)
    xp = namespace(weights, inverse_temperature, prior_scale)
    weights = as_floats(weights)
    tasks, features = weights.shape
    gain = 2 * inverse_temperature
    precision = prior_scale**-2.0 + gain * xp.arange(tasks + 1.0)
    shares = (gain / precision)[:, None]
    means = shares * join(np.zeros((1, features)), weights).cumsum(axis=0)

    log_variance_ratio = -xp.log1p(gain / precision[:-1])
    narrowing = features * (xp.expm1(log_variance_ratio) - log_variance_ratio)
    # The difference of two means would be mostly rounding, once they have settled.
    moving = precision[:-1] * squared_norm(shares[1:] * (weights - means[:-1]))
    predictors = Predictors(means, features / precision)
    return GibbsPath(predictors, (narrowing + moving) / 2, precision[-1])


def empirical_gibbs(
    stream: RegressionStream,
    samples: int,
    inverse_temperature: float,
    prior_scale: float,
    progress: Progress | None = None,
) -> GibbsPath:
    """Q̂_t ∝ exp(−λ L̂(h, S_t)) Q̂_{t−1}, on the very samples that the SGLD samplers see.

    A task costs O(features³ + samples × features²). The host computes in float64, and raises
    `RunError` if that is not enough. Under a JAX transformation the precision is the caller's, a
    posterior that is too ill-conditioned for it is NaN, and `progress` is not called.
    """
    require_count("samples", samples)
    inverse_temperature = continuous("inverse_temperature", inverse_temperature)
    prior_scale = continuous("prior_scale", prior_scale)
    tasks, features = stream.weights.shape
    prior = Predictors(np.zeros((1, features)), join(features * prior_scale**2))
    arrays = (stream, 2 * inverse_temperature / samples)
    # Inside `jit`, even the zeros are traced.
    if is_traced(arrays, prior_scale, jnp.zeros(())):
        start = _prior(features, prior_scale)
        last, (found, kl) = scan_whole(_absorb_task, samples, arrays, start, tasks)
        return GibbsPath(concatenate([prior, found]), kl, last.factor @ last.factor.T)

    predictors, divergences = [prior], []
    with jax.enable_x64(True):
        posterior = _prior(features, prior_scale)
        for chunk, last, (found, kl) in scan_in_chunks(
            _absorb_task, samples, arrays, posterior, tasks, progress
        ):
            if not np.isfinite(kl).all():
                task = chunk[np.argmin(np.isfinite(kl))]
                raise RunError(conditioning_message(task, kl.dtype))
            predictors.append(found)
            divergences.append(kl)
            posterior = last
        factor = as_floats(posterior.factor)
    return GibbsPath(concatenate(predictors), concatenate(divergences), factor @ factor.T)


def conditioning_message(task: int, dtype: np.dtype) -> str:
    wider = ", or work under `jax.enable_x64(True)`" if dtype == np.float32 else ""
    return (
        f"the posterior of task {task + 1} is too ill-conditioned for {dtype}. Lower the inverse "
        f"temperature or the prior's variance{wider}."
    )


class _Gaussian(NamedTuple):
    mean: jax.Array
    factor: jax.Array  # the precision's lower Cholesky factor


def _prior(features: int, scale: float) -> _Gaussian:
    return _Gaussian(jnp.zeros(features), jnp.eye(features) / scale)


# On a GPU, the default products have only three digits.
@jax.default_matmul_precision("highest")
def _absorb_task(
    samples: int, arrays: Any, before: _Gaussian, task: jax.Array
) -> tuple[_Gaussian, tuple[Predictors, jax.Array]]:
    stream, gain = arrays
    x, y = (part.astype(before.mean.dtype) for part in stream.sample(task, samples))
    precision = before.factor @ before.factor.T + gain * (x.T @ x)
    factor, inverse = _factorise(precision)
    if precision.dtype == jnp.float32:
        condition = jnp.diag(precision).max() * jnp.sum(inverse**2, axis=0).max()
        inverse *= jnp.where(condition <= FLOAT32_CONDITION_LIMIT, 1, jnp.nan)
    move = (inverse @ (gain * (x.T @ (y - x @ before.mean)))) @ inverse

    # Each term of the KL is non-negative by itself, so a small KL is not lost to cancellation.
    ratio = inverse @ before.factor
    log_variance_ratio = 2 * jnp.log(jnp.diag(ratio))
    narrowing = jnp.sum(jnp.expm1(log_variance_ratio) - log_variance_ratio)
    turning = jnp.sum(jnp.tril(ratio, -1) ** 2)
    moving = jnp.sum((move @ before.factor) ** 2)

    after = _Gaussian(before.mean + move, factor)
    return after, (Predictors(after.mean, jnp.sum(inverse**2)), (narrowing + turning + moving) / 2)


@jax.custom_jvp
def _factorise(precision: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The lower Cholesky factor L, and its inverse.

    Decompositions of a batch of matrices can deadlock XLA's CPU threads. So under `vmap` they are
    made one at a time, and their derivatives need only products.
    """
    return _factorise_in_turn(precision)


def _factorise_one(precision: jax.Array) -> tuple[jax.Array, jax.Array]:
    factor = jnp.linalg.cholesky(precision)
    return factor, solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)


_factorise_in_turn = jax.custom_batching.custom_vmap(_factorise_one)


@_factorise_in_turn.def_vmap
def _factorise_each(size: int, batched: list[bool], precision: jax.Array) -> Any:
    # A Hessian batches only tangents, which `sequential_vmap` does not allow for.
    if not batched[0]:
        return _factorise_one(precision), (False, False)
    return jax.lax.map(_factorise_in_turn, precision), (True, True)


@_factorise.defjvp
@jax.default_matmul_precision("highest")
def _factorise_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Any:
    # With A = LLᵀ, L⁻¹ dA L⁻ᵀ is the sum of the lower triangular L⁻¹ dL and its transpose.
    factor, inverse = _factorise(*primals)
    whitened = inverse @ tangents[0] @ inverse.T
    lower = (jnp.tril(whitened) + jnp.tril(whitened, -1)) / 2
    return (factor, inverse), (factor @ lower, -lower @ inverse)
