"""The default bound: a mixture of exponential supermartingales, valid at all times."""

import math
from typing import NamedTuple

import numpy as np

from jaxcl.bounds.binary_kl import kl_inverse
from jaxcl.bounds.definition import Evidence, bound
from jaxcl.bounds.numerics import largest_root, log_sum_exp, margin, namespace, round_up
from jaxcl.types import Numeric


class Mixture(NamedTuple):
    """Rates η and the logs of their weights, which sum to 1. Both are fixed in advance."""

    rates: Numeric
    log_weights: Numeric


GRID_SIZE = 160
GRID = Mixture(np.geomspace(1e-5, 30, GRID_SIZE), np.full(GRID_SIZE, -math.log(GRID_SIZE)))
USUAL_RISKS = np.geomspace(0.01, 0.4, 4)


def tuned_mixture(
    samples: float, risk: float | None = None, kl: float = 0.0, *, delta: float = 0.05
) -> Mixture:
    """The grid, with half the weight moved to the rate that suits a planned ledger.

    `samples` and `kl` are the planned totals, and `risk` is a fraction of the loss range. Without
    a `risk`, that half is spread over risks from 1% to 40%. The bound is valid whatever happens,
    and a wrong plan costs at most ln 2 nats.

    Args:
        delta: the δ at which the bound will be taken.
    """
    risks = USUAL_RISKS if risk is None else np.array([risk], float)
    p = kl_inverse(risks, (kl + math.log(2 / delta)) / samples)
    with np.errstate(divide="ignore", invalid="ignore"):
        odds_ratios = np.where((risks > 0) & (p < 1), p * (1 - risks) / (risks * (1 - p)), np.inf)
    best = np.clip(np.log(odds_ratios), GRID.rates[0], GRID.rates[-1])
    log_weights = np.append(GRID.log_weights, np.full(len(best), -math.log(len(best))))
    return Mixture(np.append(GRID.rates, best), log_weights - math.log(2))


def psi(rate: Numeric, p: Numeric) -> Numeric:
    """ψ_η(p) = −ln(1 − (1 − e^−η) p)."""
    xp = namespace(rate, p)
    drop = -xp.expm1(-rate) * p
    small = drop < 0.5
    # Near 1, the rounding of `drop` would swamp e^−η.
    return -xp.where(small, xp.log1p(-xp.where(small, drop, 0)), xp.log(1 - p + xp.exp(-rate) * p))


@bound("all", evidence=Evidence.ROWS)
def anytime(
    empirical_risk: Numeric,
    kl: Numeric,
    samples: Numeric,
    tasks: Numeric = 1,
    *,
    delta: Numeric = 0.05,
    loss_range: Numeric = 1.0,
    mixture: Mixture = GRID,
) -> Numeric:
    """The largest L with Σ_j w_j exp(N [ψ_j(L) − η_j r]) ≤ e^KL / δ, scaled to the loss range.

    It bounds the true risk with tasks weighted by their sample sizes, for every T at once.

    Args:
        empirical_risk: r, the mean loss on the bound samples.
        kl: the KL in nats, summed over all tasks.
        samples: N, the bound examples of all tasks together.
        tasks: has no effect on the value.
        delta: δ, the chance that the bound is wrong.
        loss_range: K, where losses lie in [0, K].
        mixture: the rates η and their weights w, fixed in advance, as from `tuned_mixture`.

    >>> round(anytime(0.05, 0.0, samples=36 * 365), 4)
    0.0568
    """
    xp = namespace(empirical_risk)
    risk = empirical_risk / loss_range
    # The mixture runs along a new last axis.
    rates, log_weights = (xp.asarray(x, risk.dtype).reshape(*(1,) * risk.ndim, -1) for x in mixture)
    budget = kl - xp.log(delta)
    budget = round_up(budget) + margin(budget)

    def excess(p: Numeric) -> Numeric:
        gain = psi(rates, p[..., None]) - rates * risk[..., None]
        return log_sum_exp(log_weights + samples[..., None] * gain) - budget

    root = round_up(largest_root(excess, xp.ones_like(risk)))
    return loss_range * xp.where(root < 1, root, 1)
