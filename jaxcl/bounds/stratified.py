"""Bounds on a sum over fixed rows, from one random row of each stratum.

`docs/theorems.md` has the proofs. Every array may have leading axes, for independent audits.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxcl.bounds.budget import kth_share
from jaxcl.bounds.numerics import round_up
from jaxcl.errors import InputError

# Stored audits rest on these constants: other values would be another bound, chosen afterwards.
_LOG_STEPS = np.arange(-23, 17) * math.log(1.5)
_DENSITY = 1 / (1 + (_LOG_STEPS / 0.8) ** 2)
RATES = 0.25 * np.exp(_LOG_STEPS)
"""In units of 1 / scale, where the scale is how far one label typically can move the sum."""
LOG_WEIGHTS = np.log(_DENSITY / _DENSITY.sum())
"""Most is on the rates that usually win, and the long tails forgive an untypical first batch."""
LARGEST_STAKE = 0.95
FIRST, VERSIONS, ANY = 0.5, 0.1, 0.4
"""Shares of δ: for the window of all batches, those that start with a new model, and any."""
WITHIN_HORIZON = 0.9
USUAL_VERSIONS = 4

NEWTON_STEPS = 5
ROUNDING = 1e-10
"""Results move outwards by this share of the magnitudes that were summed."""


class Draws(NamedTuple):
    """What each stratum's label says of that stratum's sum. The last axis runs over strata."""

    low: np.ndarray
    """The unbiased estimate X, where a label that has not come counts as low as it could."""
    high: np.ndarray
    """The same, where it counts as high as it could."""
    guess: np.ndarray
    """The guess of the sum. This, `bottom` and `top` were fixed before the draw."""
    bottom: np.ndarray
    top: np.ndarray
    """X cannot pass these, whichever row is drawn and whatever its label."""
    is_exact: np.ndarray
    """Whether it has one row, whose label is in. Its sum is then known, and nothing is staked."""


class Wealth(NamedTuple):
    """For each batch, the logs of its product of factors at each rate: (..., batches, rates)."""

    rates: np.ndarray
    above: np.ndarray
    """For upper bounds."""
    below: np.ndarray
    """For lower bounds and alarms: the factors of the negated values."""
    rounding: np.ndarray
    """An allowance for the rounding of any sum of batches that ends with this one."""


def window_share(start: int, horizon: int, change: int | None = None) -> float:
    """The share of δ for windows from batch `start`, from 1, with the `change`-th new model.

    It is known before that batch is drawn, and is as large at the horizon as on the second day.
    """
    spread = WITHIN_HORIZON / horizon
    if start > horizon:
        spread = (1 - WITHIN_HORIZON) * kth_share(start - horizon, horizon)
    new_model = 0 if change is None else kth_share(change, USUAL_VERSIONS)
    return FIRST * (start == 1) + VERSIONS * new_model + ANY * spread


def wealth(draws: Draws, starts: np.ndarray, scale: np.ndarray) -> Wealth:
    """`starts` holds each batch's first stratum. `scale` was fixed before any draw was staked."""
    low, high, guess, bottom, top, is_exact = draws
    if not ((bottom <= low) & (high <= top) & np.isfinite(guess + top - bottom)).all():
        raise InputError("a value lies outside the range that was fixed before its draw.")
    rates = RATES / np.asarray(scale)[..., None]
    magnitudes = np.add.reduceat(abs(top) + abs(bottom), starts, -1)
    guess, bottom, top = (np.where(is_exact, low, each) for each in (guess, bottom, top))
    return Wealth(
        rates,
        _log_factors(high, guess, top, rates, starts),
        _log_factors(-low, -guess, -bottom, rates, starts),
        ROUNDING * magnitudes.cumsum(-1),
    )


def _log_factors(
    estimate: np.ndarray, guess: np.ndarray, top: np.ndarray, rates: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Σ ln F over each batch, with F = exp(−λc) (1 − λ (X − c))."""
    top, sums = round_up(top), []
    for rate in np.moveaxis(rates, -1, 0)[..., None]:
        centre = np.maximum(guess, top - LARGEST_STAKE / rate)
        logs = np.log1p(rate * (centre - estimate)) - rate * centre
        sums.append(np.add.reduceat(logs, starts, -1))
    return np.stack(sums, -1)


def over_windows(values: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Sums along the last axis from each `first` to each `last`, both included."""
    running = np.cumulative_sum(values, axis=-1, include_initial=True)
    return running[..., last + 1] - running[..., first]


def sum_bounds(
    evidence: Wealth, first: np.ndarray, last: np.ndarray, delta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper bound on the sum over each window of batches.

    Each end of each window has the chance `delta`, which holds for every `last` at once.
    """
    rates = evidence.rates[..., None]
    below, above = (
        _largest_sum(over_windows(logs.swapaxes(-1, -2), first, last), rates, delta)
        + evidence.rounding[..., last]
        for logs in (evidence.below, evidence.above)
    )
    return -below, above


def _largest_sum(logs: np.ndarray, rates: np.ndarray, delta: np.ndarray) -> np.ndarray:
    """The largest S with Σ_j w_j exp(λ_j S + logs_j) ≤ 1/δ. Rates run along axis −2.

    The log of the left side is convex and rising, so Newton's steps stay above the root.
    """
    offsets = logs + LOG_WEIGHTS[:, None]
    offsets = offsets + np.broadcast_to(np.log(delta), offsets.shape)
    root = (-offsets / rates).min(-2, keepdims=True)
    for _ in range(NEWTON_STEPS):
        terms = np.exp(np.clip(rates * root + offsets, -700, 1))
        total = terms.sum(-2, keepdims=True)
        step = np.log(total) * total / (rates * terms).sum(-2, keepdims=True)
        root = root - np.maximum(step, 0)
    return round_up(root[..., 0, :])


def alarm_levels(evidence: Wealth, allowed: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """ln Σ_j w_j R_t(λ_j) after each batch t. At ln(1/δ) the alarm is raised.

    Some window that ends at t then has a sum above that of `allowed`. A start with no share is
    left out.
    """
    gains = _running_gains(evidence, allowed)
    with np.errstate(divide="ignore"):
        entered = np.logaddexp.accumulate(np.log(shares)[:, None] - gains[..., :-1, :], axis=-2)
    return np.logaddexp.reduce(LOG_WEIGHTS + entered + gains[..., 1:, :], axis=-1)


def strongest_start(evidence: Wealth, allowed: np.ndarray, shares: np.ndarray, last: int) -> int:
    """Of one audit's windows that end with `last`, the start that adds most to the alarm."""
    gains = _running_gains(evidence, allowed)
    levels = np.logaddexp.reduce(LOG_WEIGHTS + gains[last + 1] - gains[: last + 1], axis=-1)
    with np.errstate(divide="ignore"):
        return int((levels + np.log(shares[: last + 1])).argmax())


def _running_gains(evidence: Wealth, allowed: np.ndarray) -> np.ndarray:
    charged = (round_up(allowed) + evidence.rounding)[..., None] * evidence.rates[..., None, :]
    return np.cumulative_sum(evidence.below - charged, axis=-2, include_initial=True)
