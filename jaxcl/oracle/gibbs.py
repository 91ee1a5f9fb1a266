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
from jax.scipy.linalg import cho_solve, solve_triangular
from numpy.typing import ArrayLike

from jaxcl.errors import RunError, require_count, require_positive
from jaxcl.oracle.chunks import Progress, concatenate, scan_in_chunks
from jaxcl.oracle.risk import Floats, Predictors, as_floats
from jaxcl.oracle.streams import RegressionStream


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
    require_positive("inverse_temperature", inverse_temperature)
    require_positive("prior_scale", prior_scale)
    tasks, features = np.shape(weights)
    gain = 2 * inverse_temperature
    precision = prior_scale**-2 + gain * np.arange(tasks + 1.0)
    totals = np.cumsum(np.vstack([np.zeros(features), as_floats(weights)]), axis=0)
    means = gain * totals / precision[:, None]

    log_variance_ratio = -np.log1p(gain / precision[:-1])
    narrowing = features * (np.expm1(log_variance_ratio) - log_variance_ratio)
    moving = precision[:-1] * np.sum(np.diff(means, axis=0) ** 2, axis=1)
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

    Computed in float64. A task costs O(features³ + samples × features²).
    """
    require_count("samples", samples)
    require_positive("inverse_temperature", inverse_temperature)
    require_positive("prior_scale", prior_scale)
    tasks, features = stream.weights.shape
    prior = Predictors(np.zeros((1, features)), np.array([features * prior_scale**2]))
    predictors, divergences = [prior], []
    with jax.enable_x64(True):
        posterior = _Gaussian(jnp.zeros(features), jnp.eye(features) / prior_scale)
        arrays = (stream, 2 * inverse_temperature / samples)
        for chunk, last, (found, kl) in scan_in_chunks(
            _absorb_task, samples, arrays, posterior, tasks, progress
        ):
            if not np.isfinite(kl).all():
                raise RunError(
                    f"the posterior of task {chunk[np.argmin(np.isfinite(kl))] + 1} is too "
                    "ill-conditioned for float64. Lower the inverse temperature or the prior's "
                    "variance."
                )
            predictors.append(found)
            divergences.append(kl)
            posterior = last
        factor = as_floats(posterior.factor)
    return GibbsPath(concatenate(predictors), concatenate(divergences), factor @ factor.T)


class _Gaussian(NamedTuple):
    mean: jax.Array
    factor: jax.Array  # the precision's lower Cholesky factor


def _absorb_task(
    samples: int, arrays: Any, before: _Gaussian, task: jax.Array
) -> tuple[_Gaussian, tuple[Predictors, jax.Array]]:
    stream, gain = arrays
    x, y = (part.astype(jnp.float64) for part in stream.sample(task, samples))
    factor = jnp.linalg.cholesky(before.factor @ before.factor.T + gain * (x.T @ x))
    move = cho_solve((factor, True), gain * (x.T @ (y - x @ before.mean)))
    inverse = solve_triangular(factor, jnp.eye(len(factor)), lower=True)

    # Each term of the KL is non-negative by itself, so a small KL is not lost to cancellation.
    ratio = inverse @ before.factor
    log_variance_ratio = 2 * jnp.log(jnp.diag(ratio))
    narrowing = jnp.sum(jnp.expm1(log_variance_ratio) - log_variance_ratio)
    turning = jnp.sum(jnp.tril(ratio, -1) ** 2)
    moving = jnp.sum((move @ before.factor) ** 2)

    after = _Gaussian(before.mean + move, factor)
    return after, (Predictors(after.mean, jnp.sum(inverse**2)), (narrowing + turning + moving) / 2)
