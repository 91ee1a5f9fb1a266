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
from jaxcl.errors import InputError
from jaxcl.models.inputs import flattened
from jaxcl.options import recorded
from jaxcl.oracle.models import count_features, labelled_rows
from jaxcl.oracle.risk import Floats, Predictors, as_floats, join, squared_norm
from jaxcl.oracle.settings import OracleSettings
from jaxcl.oracle.tracing import continuous
from jaxcl.precision import in_full_precision
from jaxcl.types import (
    Batch,
    Hyper,
    Key,
    Metrics,
    Model,
    Numeric,
    PlainLearner,
    Spec,
    TaskInfo,
    Tree,
    Weights,
)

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
    """Q_t ∝ exp(−λ L(h, D_t)) Q_{t−1}, for true `weights` of shape (tasks, features).

    Args:
        weights: each task's w_t.
        inverse_temperature, prior_scale: as for the learner `expected`.
    """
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


class Posterior(NamedTuple):
    mean: jax.Array
    factor: jax.Array
    """The precision's lower Cholesky factor."""


@recorded()
def empirical(
    *, inverse_temperature: Numeric = OracleSettings.inverse_temperature, prior_scale: Numeric = 1.0
) -> PlainLearner:
    """The posterior Q̂_t ∝ exp(−λ L̂(h, S_t)) Q̂_{t−1} of a linear regression, with no intercept.

    The fixed predictor is its mean. `drawn` and `gibbs` use the nearest Gaussian with independent
    weights. A task costs O(features³ + samples × features²). In float32, a posterior whose
    condition number passes about 100,000 counts as diverged.

    Args:
        inverse_temperature: λ, which multiplies each batch's mean squared error.
        prior_scale: each weight's standard deviation under the prior, whose mean is 0.
    """

    def init(key: Key, hyper: Hyper, spec: Spec) -> Posterior:
        features = count_features(spec, "the learner empirical")
        return Posterior(jnp.zeros(features), jnp.eye(features) / hyper["prior_scale"])

    return PlainLearner(
        LINEAR,
        _hyper(inverse_temperature, prior_scale),
        init,
        _absorb,
        weights=lambda posterior: Weights(posterior.mean),
        scale=lambda hyper, posterior: Weights(squared_norm(posterior.factor) ** -0.5),
        name="empirical",
    )


@recorded()
def expected(
    *, inverse_temperature: Numeric = OracleSettings.inverse_temperature, prior_scale: Numeric = 1.0
) -> PlainLearner:
    """The posterior Q_t ∝ exp(−λ L(h, D_t)) Q_{t−1}, on a stream from `scenario`.

    It knows the true weights, and looks at no example. The fixed predictor is its mean.

    Args:
        inverse_temperature: λ, which multiplies each task's risk.
        prior_scale: each weight's standard deviation under the prior, whose mean is 0.
    """

    def init(key: Key, hyper: Hyper, spec: Spec) -> tuple[GibbsPath, jax.Array]:
        if spec.truth is None:
            raise InputError(
                "the learner expected needs the tasks' true weights, which only oracle.scenario "
                "gives, and not under `fresh_gap`. Use empirical, which learns from the examples."
            )
        path = expected_gibbs(spec.truth, hyper["inverse_temperature"], hyper["prior_scale"])
        return jax.tree.map(jnp.asarray, path), jnp.zeros((), jnp.int32)

    def update(key: Key, hyper: Hyper, state: Tree, info: TaskInfo, batch: Batch) -> Tree:
        path, tasks = state[0], (info.number + 1).astype(jnp.int32)
        return (path, tasks), now((path, tasks))._asdict() | {"posterior_kl": path.kl[tasks - 1]}

    def now(state: Tree) -> Predictors:
        return state[0].predictors.select(state[1])

    return PlainLearner(
        LINEAR,
        _hyper(inverse_temperature, prior_scale),
        init,
        update,
        weights=lambda state: Weights(now(state).slope),
        scale=lambda hyper, state: jnp.sqrt(now(state).spread / len(now(state).slope)),
        name="expected",
    )


LINEAR = Model(
    lambda key, spec: Weights(jnp.zeros(count_features(spec, "a Gibbs posterior"))),
    lambda weights, info, x: flattened(x) @ weights.shared,
    name="Linear",
)


def _hyper(inverse_temperature: Numeric, prior_scale: Numeric) -> Hyper:
    given = {"inverse_temperature": inverse_temperature, "prior_scale": prior_scale}
    return {name: continuous(name, value) for name, value in given.items()}


@in_full_precision
def _absorb(
    key: Key, hyper: Hyper, before: Posterior, info: TaskInfo, batch: Batch
) -> tuple[Posterior, Metrics]:
    x, y, count = labelled_rows(batch, before.mean.dtype)
    gain = 2 * hyper["inverse_temperature"] / jnp.maximum(count, 1).astype(x.dtype)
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

    after, kl = Posterior(before.mean + move, factor), (narrowing + turning + moving) / 2
    return after, {"slope": after.mean, "spread": jnp.sum(inverse**2), "posterior_kl": kl}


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
@in_full_precision
def _factorise_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Any:
    # With A = LLᵀ, L⁻¹ dA L⁻ᵀ is the sum of the lower triangular L⁻¹ dL and its transpose.
    factor, inverse = _factorise(*primals)
    whitened = inverse @ tangents[0] @ inverse.T
    lower = (jnp.tril(whitened) + jnp.tril(whitened, -1)) / 2
    return (factor, inverse), (factor @ lower, -lower @ inverse)
