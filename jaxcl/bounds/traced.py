"""A whole ledger's certificate under `jit`, `vmap` and `grad`, as `certify` gives it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.bounds.budget import STAGES
from jaxcl.bounds.definition import Evidence
from jaxcl.bounds.mixture import GRID, Mixture, anytime
from jaxcl.bounds.numerics import SERIES_BELOW, log1p_remainder, round_up
from jaxcl.bounds.paper import best_lam
from jaxcl.bounds.sealed import of_sealed_rows
from jaxcl.bounds.settings import Settings, weigh_tasks
from jaxcl.bounds.weighted import LOG_MULTIPLIER_LIMIT, SEARCH_STEPS
from jaxcl.types import Numeric

FLATTENS_FROM = 0.9
"""While risk + (KL + ln 1/δ) / N is below this, the bound is below about 0.95, and has a slope."""
SATURATED = 0.999


class Traced(NamedTuple):
    certificate: jax.Array
    """Where it is saturated or not `ok`, its derivative is the objective's, and not zero."""
    objective: jax.Array
    ok: jax.Array


def traced_certificate(
    settings: Settings,
    samples: jax.Array,
    risks: jax.Array,
    divergences: jax.Array,
    *,
    weights: Numeric | None = None,
    draws: int | None = None,
    variances: Numeric = jnp.nan,
    among: Numeric = 1,
    ok: Numeric = True,
) -> Traced:
    """The bound on a ledger's columns, for a bounded loss, with δ shared `among` so many.

    It is vacuous unless finite and `ok`, and for a sealed bound, on the plan.
    """
    largest, function, tasks = settings.loss_range, settings.function, len(samples)
    samples = samples.astype(risks.dtype)
    weighting, weights = weigh_tasks(settings, samples, weights)
    weights = jnp.asarray(weights, risks.dtype)
    risk, kl = (weights * risks).sum() / weights.sum(), divergences.sum()
    ok &= jnp.isfinite(risk) & jnp.isfinite(kl)
    # The mean of losses that are all full may round to above their range.
    risk = jnp.where(risk > largest, risk - lax.stop_gradient(risk) + largest, risk)
    delta = settings.budget().split(STAGES, 1 if draws is None else 2).delta
    parameters, estimate = settings.parameters(delta), risk
    parameters["delta"] = delta = delta / among
    if draws is not None:
        counts = jnp.full_like(samples, draws)
        estimate = largest * _weighted(counts, weights, risk / largest, 0 * kl, GRID, delta)

    if settings.is_sealed:
        planned = jnp.asarray(settings.planned_samples, risks.dtype)
        ok &= (samples.sum() == planned) & (weights * samples[0] == weights[0] * samples).all()
        own = delta * (1 - settings.off_plan)
        value = of_sealed_rows(settings.bound, (samples, risks, variances), own, largest)
    elif function.evidence is Evidence.TOTALS:
        if function.horizon == "lam" and settings.lam is None:
            horizon = settings.planned_tasks or tasks
            parameters["lam"] = best_lam(function, samples[0], horizon, parameters)
        value = function(estimate, kl, samples.min() * tasks, tasks, **parameters)
    elif weighting == "sample":
        value = function(estimate, kl, samples.sum(), **parameters)
    else:
        unit = estimate / largest
        value = largest * _weighted(samples, weights, unit, kl, parameters["mixture"], delta)
    effective = jnp.minimum(samples.sum(), weights.sum() * samples[0] / weights[0])
    reach = estimate / largest + (jnp.maximum(kl, 0) - jnp.log(delta)) / effective
    objective = value + largest * jax.nn.relu(reach - FLATTENS_FROM)
    certificate = jnp.where(ok, jnp.minimum(value, largest), largest)
    guide = jnp.where(certificate < SATURATED * largest, value, objective)
    return Traced(with_slope_of(certificate, guide), objective, ok)


def mean_and_variance(losses: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Of each row's losses that are in `mask`."""
    counts = jnp.maximum(mask.sum(1), 1)
    means = jnp.where(mask, losses, 0).sum(1) / counts
    return means, jnp.where(mask, (losses - means[:, None]) ** 2, 0).sum(1) / counts


@jax.custom_jvp
def with_slope_of(value: jax.Array, guide: jax.Array) -> jax.Array:
    return value


with_slope_of.defjvp(lambda values, slopes: (with_slope_of(*values), slopes[1]))


def _weighted(
    sizes: jax.Array,
    weights: jax.Array,
    risk: jax.Array,
    kl: jax.Array,
    mixture: Mixture,
    delta: Numeric,
) -> jax.Array:
    """`weighted.weighted_anytime` on all the tasks, for a loss in [0, 1]."""
    ratios = (weights / sizes) / (weights[0] / sizes[0])
    total = (sizes * ratios).sum()
    etas, log_weights = (jnp.asarray(part, risk.dtype) for part in mixture)
    capacities = etas * total * risk + jnp.maximum(kl, 0) - jnp.log(delta) - log_weights
    rates = etas[:, None] * ratios[None]
    reach = -jnp.expm1(-rates)
    levels, fixed = jnp.log(ratios)[None] - jnp.log(reach), lax.stop_gradient(capacities)

    def halve(_: jax.Array, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (bracket[0] + bracket[1]) / 2
        overspent = (jnp.clip(levels - middle[:, None], 0, rates) * sizes[None]).sum(1) > fixed
        return jnp.where(overspent, middle, bracket[0]), jnp.where(overspent, bracket[1], middle)

    # Any multiplier gives a valid bound, and at the best one its own slope drops out.
    limit = jnp.full_like(fixed, LOG_MULTIPLIER_LIMIT / 2)
    multipliers = jnp.exp(lax.fori_loop(0, SEARCH_STEPS, halve, (-limit, limit))[1])
    prices = multipliers[:, None] / ratios[None]
    x = jnp.minimum(reach * prices, 1)
    # 1 − x + x ln x, in a form that does not cancel near x = 1.
    near = (1 - x) ** 2 - x * log1p_remainder(x - 1)
    interior = jnp.where(1 - x < SERIES_BELOW, near, 1 - x + x * jnp.log(x)) / reach
    gains = jnp.where(jnp.log(x) <= -rates, 1 - prices * rates, interior) * (sizes * ratios)[None]
    dual = jnp.minimum(round_up((multipliers * capacities + gains.sum(1)).min() / total), 1)
    proportional = anytime(risk, kl, sizes.sum(), delta=delta, mixture=mixture)
    return jnp.where((weights * sizes[0] == weights[0] * sizes).all(), proportional, dual)
