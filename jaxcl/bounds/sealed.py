"""The bounds for sealed examples, whose number was fixed in advance.

A sealed example influences no predictor, so the losses are independent. They may come from
different tasks and predictors. `docs/theorems.md` has the proofs.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxcl.bounds.definition import Domain, Evidence, bound
from jaxcl.bounds.numerics import (
    largest_root,
    log_sum_exp,
    margin,
    namespace,
    round_up,
    stop_gradient,
)
from jaxcl.types import Numeric

LARGEST_DELTA = 0.25
"""Above it, unequal coins can have a heavier tail than the binomial."""
QUANTILE_ROUNDING = 1e-11
COUNT_ROUNDING = 1e-3
"""A mean loss times a sample's size may be this far above the whole number that it stands for."""
STAKES = 24
HIGHEST_LOG_ODDS = 3.0

# The double-exponential rule for an integral over (0, ∞): its nodes and log-weights.
_STEPS = np.linspace(-3, 4, 57)
_NODES = np.exp(_STEPS - np.exp(-_STEPS))
_RULE = _NODES, np.log(_NODES * (1 + np.exp(-_STEPS)))


def _is_count(value: Numeric, others: dict[str, Any]) -> Numeric:
    # A traced count may be a smooth stand-in, which a gradient descends.
    is_whole = True if namespace(value) is not np else value == np.floor(value)
    return is_whole & (value >= 0) & (value <= others["samples"])


SAMPLES = Domain("of at least 1", lambda value, _: value >= 1, 2.0)


@bound(
    "one",
    vacuous=1.0,
    evidence=Evidence.SEALED,
    samples=SAMPLES,
    errors=Domain("that counts the errors, from 0 to `samples`", _is_count, 0.0),
)
def exact(errors: Numeric, samples: Numeric, *, delta: Numeric = 0.05) -> Numeric:
    """The p at which a Binomial(`samples`, p) is at most `errors` with chance δ.

    This is the bound of Clopper and Pearson. It holds for the mean of unequal coins too, with two
    changes: it is 1 from `samples` − 1 errors on, and a δ above 1/4 counts as 1/4.

    Args:
        errors: how many examples the predictor got wrong.
        samples: how many sealed examples there are. The number must be fixed in advance.
        delta: δ, the chance that the bound is wrong.

    >>> round(exact(89, 710), 4)
    0.1477
    """
    xp = namespace(errors)
    delta, is_vacuous = xp.minimum(delta, LARGEST_DELTA), errors >= samples - 1
    shape = errors + 1, xp.where(is_vacuous, 1, samples - errors)
    if xp is np:
        from scipy.special import betainccinv

        value = betainccinv(*shape, delta) * (1 + QUANTILE_ROUNDING)
    else:
        value = round_up(_beta_quantile(*shape, delta))
    return xp.where(is_vacuous | ~(value < 1), 1, value)


def _beta_quantile(a: Numeric, b: Numeric, delta: Numeric) -> Numeric:
    """The point that a Beta(a, b) exceeds with chance δ, for δ ≤ 1/4.

    JAX's `betainc` has no slope in a or b, and loses its digits in float32. So the density is
    integrated here, over the log-odds less their mode, where it is smooth and log-concave.
    """
    xp = namespace(a, b)
    nodes, log_weights = (xp.array(each, a.dtype, ndmin=a.ndim + 1) for each in _RULE)
    deviation, rarity = xp.sqrt(1 / a + 1 / b), -xp.log(delta)

    def log_tail(a: Numeric, b: Numeric, start: Numeric) -> Numeric:
        """Of the integral from `start` ≥ 0 on. Swapping a and b mirrors it."""
        steepness = b * -xp.expm1(-start) / (1 + b / a * xp.exp(-start))
        width = stop_gradient(1 / (steepness + 1 / deviation))
        a, b, u = a[..., None], b[..., None], start[..., None] + width[..., None] * nodes
        # Written around the rarer outcome, since the terms would otherwise cancel.
        near = xp.minimum(u, 60)
        rare, step = xp.minimum(a, b), xp.where(a <= b, near, -near)
        logs = rare * step - (a + b) * xp.log1p(rare / (a + b) * xp.expm1(step)) - b * (u - near)
        return xp.log(width) + log_sum_exp(logs + log_weights)

    total = xp.logaddexp(log_tail(a, b, 0 * a), log_tail(b, a, 0 * a))
    farthest = 2 * deviation * xp.sqrt(2 * rarity) + 2 * (rarity + 1) / b
    root = largest_root(lambda u: total - log_tail(a, b, u) - rarity, farthest)
    return xp.where(root < farthest, a / (a + b * xp.exp(-root)), 1)


@bound(
    "one",
    evidence=Evidence.SEALED,
    samples=SAMPLES,
    variance=Domain("of at least 0", lambda value, _: value >= 0, 0.0),
)
def variance_adaptive(
    empirical_risk: Numeric,
    variance: Numeric,
    samples: Numeric,
    *,
    delta: Numeric = 0.05,
    loss_range: Numeric = 1.0,
) -> Numeric:
    """For any bounded loss: the largest L with mean_j Π_i (1 + s_j (L − X_i)/(K − L)) ≤ 1/δ.

    The losses X_i are replaced by the worst that have this mean and `variance`, their mean squared
    deviation. The stakes s_j depend on `samples` alone.

    Args:
        empirical_risk, variance: the losses' mean, and their mean squared deviation.
        samples: how many sealed examples there are. The number must be fixed in advance.
        delta: δ, the chance that the bound is wrong.
        loss_range: K, where losses lie in [0, K].

    >>> round(variance_adaptive(0.3, 0.01, 1000), 4)
    0.3116
    """
    xp = namespace(empirical_risk)
    risk, tiny = empirical_risk / loss_range, float(np.finfo(empirical_risk.dtype).eps) ** 2
    gap = xp.maximum(1 - risk, tiny)
    spread = xp.minimum(round_up(variance / loss_range**2), risk * gap)
    # The worst losses are full with the chance `full`, and otherwise `drop` below the mean.
    drop = spread / gap
    full = drop / (drop + gap)
    lowest = xp.minimum(xp.log(2 / xp.sqrt(samples)), 0)[..., None]
    places = xp.array(np.linspace(0, 1, STAKES), risk.dtype, ndmin=lowest.ndim)
    stakes = 1 / (1 + xp.exp(-lowest - (HIGHEST_LOG_ODDS - lowest) * places))
    budget, room = round_up(xp.log(STAKES) - xp.log(delta)), gap * (1 - margin(risk))

    def excess(shift: Numeric) -> Numeric:
        gain = xp.log1p(stakes * ((drop + shift) / (gap - shift))[..., None])
        logs = full[..., None] * xp.log1p(-stakes) + (1 - full[..., None]) * gain
        return log_sum_exp(samples[..., None] * logs) - budget

    shift = largest_root(excess, room)
    return loss_range * xp.where(shift < room, xp.minimum(round_up(risk + shift), 1), 1)


def of_sealed_rows(
    name: str, columns: Iterable[Numeric], delta: Numeric, largest: float
) -> Numeric:
    """One of these bounds, on a ledger's sizes, risks and variances. NaN is the worst variance."""
    sizes, risks, variances = columns
    xp, total = namespace(sizes, risks, variances, delta), sizes.sum()
    summed = sizes @ risks
    if name == exact.name:
        errors = np.ceil(summed - COUNT_ROUNDING).clip(0) if xp is np else summed
        return exact(_at_most(errors, total), total, delta=delta)
    risk = _at_most(summed / total, largest)
    variances = xp.where(xp.isnan(variances), risks * (largest - risks), variances)
    pooled = sizes @ (xp.maximum(variances, 0) + (risks - risk) ** 2) / total
    return variance_adaptive(risk, pooled, total, delta=delta, loss_range=largest)


def _at_most(value: Numeric, limit: Numeric) -> Numeric:
    """A mean of losses that are all full may round to above their range. Its slope is kept."""
    return namespace(value, limit).where(value > limit, value - stop_gradient(value) + limit, value)
