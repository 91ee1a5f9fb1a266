"""The anytime bound for task weights that are not proportional to the sample sizes."""

import math
from collections.abc import Callable

import numpy as np

from jaxcl.bounds.mixture import Mixture, anytime
from jaxcl.bounds.numerics import round_up

# The search runs on at most this many groups of like tasks. Only its speed depends on that:
# the rate and multiplier that it picks are then evaluated on the tasks themselves.
SEARCH_GROUPS = 64
SEARCH_STEPS = 40
LOG_MULTIPLIER_LIMIT = 80.0


def weighted_anytime(
    sizes: np.ndarray,
    weights: np.ndarray,
    stops: np.ndarray,
    mixture: Mixture,
    delta: float,
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Returns `bound(risk, kl)` for the first `stops[i]` tasks, with losses in [0, 1].

    `risk` is the weighted mean. Task t gets the rate η_j ρ_t, where ρ_t is its weight per example
    relative to the first task's. While every ρ_t is 1 this is `anytime` itself, so both forms
    follow from one supermartingale and share one δ.
    """
    ratios = (weights / sizes) / (weights[0] / sizes[0])
    proportional = np.logical_and.accumulate(abs(ratios - 1) < 1e-15)[stops - 1]
    samples = np.cumsum(sizes)[stops - 1]

    def bound(risk: np.ndarray, kl: np.ndarray) -> np.ndarray:
        values = np.ones(len(stops))
        if proportional.any():
            totals = risk[proportional], kl[proportional], samples[proportional]
            values[proportional] = anytime(*totals, delta=delta, mixture=mixture)
        for i in np.flatnonzero(~proportional):
            budget = max(kl[i], 0.0) - math.log(delta)
            values[i] = _dual_bound(sizes[: stops[i]], ratios[: stops[i]], risk[i], budget, mixture)
        return values

    return bound


def _dual_bound(
    sizes: np.ndarray, ratios: np.ndarray, risk: float, budget: float, mixture: Mixture
) -> float:
    """The least μC + Σ_t max_p (a_t p − μ m_t ψ_t(p)) found, over Σ a_t, with a_t = ρ_t m_t."""
    total_weight = float(sizes @ ratios)
    capacities = mixture.rates * total_weight * risk + budget - mixture.log_weights

    group_sizes, group_ratios = _group(sizes, ratios)
    rates = mixture.rates[:, None] * group_ratios
    multipliers = _best_multipliers(group_sizes, group_ratios, rates, capacities)
    gains = _conjugate(rates, multipliers[:, None] / group_ratios) @ (group_sizes * group_ratios)
    best = np.argmin(multipliers * capacities + gains)

    gain = _conjugate(mixture.rates[best] * ratios, multipliers[best] / ratios) * sizes * ratios
    value = (multipliers[best] * capacities[best] + math.fsum(gain)) / total_weight
    return float(np.fmin(round_up(value * (1 + len(sizes) * np.finfo(float).eps)), 1.0))


def _group(sizes: np.ndarray, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merges tasks of like ratio, keeping each group's examples and weight."""
    logs = np.log(ratios)
    groups = ((logs - logs.min()) / (np.ptp(logs) + 1e-9) * SEARCH_GROUPS).astype(int)
    group_sizes, group_weights = np.bincount(groups, sizes), np.bincount(groups, sizes * ratios)
    used = group_sizes > 0
    return group_sizes[used], group_weights[used] / group_sizes[used]


def _best_multipliers(
    sizes: np.ndarray, ratios: np.ndarray, rates: np.ndarray, capacities: np.ndarray
) -> np.ndarray:
    """For each row of rates, the μ at which the maximisers use up the capacity."""
    # At its maximiser, ψ_t is this less ln μ, clipped to [0, η_t].
    levels = np.log(ratios) - np.log(-np.expm1(-rates))
    low = np.full(len(rates), -LOG_MULTIPLIER_LIMIT)
    high = -low
    for _ in range(SEARCH_STEPS):
        middle = (low + high) / 2
        overspent = np.clip(levels - middle[:, None], 0, rates) @ sizes > capacities
        low, high = np.where(overspent, middle, low), np.where(overspent, high, middle)
    return np.exp(high)


def _conjugate(rate: np.ndarray, price: np.ndarray) -> np.ndarray:
    """max over p in [0, 1] of p − price·ψ_rate(p), in closed form."""
    reach = -np.expm1(-rate)
    x = np.minimum(reach * price, 1.0)
    interior = (1 - x + x * np.log(x)) / reach
    return np.where(np.log(x) <= -rate, 1 - price * rate, interior)
