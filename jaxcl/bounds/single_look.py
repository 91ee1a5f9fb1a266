"""Bounds on a sum over one batch, from a number of labels that was fixed in advance.

Rows are drawn one after another, without replacement. `docs/theorems.md` has the proofs. Every
array may have leading axes, for independent audits.
"""

import bisect
import math
import statistics
from typing import NamedTuple

import numpy as np

from jaxcl.bounds.stratified import LARGEST_STAKE

MOST_BETS = 500
POINTS_A_DEVIATION = 64
"""The grid of sums that are tested, against the largest deviation that a plain sample can have."""
PRIOR_LABELS = 3
ROUNDING = 1e-7

# For a wealth that is the share p of its target, a normal walk's best stake is φ(Φ⁻¹(p)) / p.
_NORMAL, _SCORES = statistics.NormalDist(), np.linspace(-7, 4, 221).tolist()
_LOG_SHARES = np.log([_NORMAL.cdf(score) for score in _SCORES])
_STAKES = np.array([_NORMAL.pdf(score) / _NORMAL.cdf(score) for score in _SCORES])


class Estimates(NamedTuple):
    """For each draw, an estimate of the whole sum that is unbiased given the draws before it."""

    values: np.ndarray
    bottom: np.ndarray
    top: np.ndarray
    """The extremes that it could have had, given those draws."""


def before_each(values: np.ndarray) -> np.ndarray:
    """For each draw, the sum over those before it."""
    return np.cumulative_sum(values, axis=-1, include_initial=True)[..., :-1]


def learning_estimates(
    places: np.ndarray,
    hints: np.ndarray,
    widths: np.ndarray,
    chances: np.ndarray,
    totals: tuple[np.ndarray, np.ndarray],
    reach: np.ndarray,
) -> Estimates:
    """Of Σ width · place. Each draw's guess is a line in the hint, fitted to the draws before it.

    Args:
        places, hints: each drawn row's true and guessed place in its range, from 0 to 1.
        widths, chances: its range, and its chance in the first draw.
        totals: over the whole batch, Σ width and Σ width · hint.
        reach: the largest width / chance in the batch.
    """

    def total(terms: np.ndarray, of_prior: float) -> np.ndarray:
        return before_each(terms * (widths > 0)) + PRIOR_LABELS * of_prior

    count, sum_x, sum_y = total(np.ones_like(hints), 1), total(hints, 0.5), total(places, 0.5)
    slope = (count * total(hints * places, 0.5) - sum_x * sum_y) / (
        count * total(hints**2, 0.5) - sum_x**2
    )
    level = (sum_y - slope * sum_x) / count
    start, end = level.clip(0, 1), (level + slope).clip(0, 1)
    left, hinted = totals[0] - before_each(widths), totals[1] - before_each(widths * hints)
    centre = before_each(widths * places) + start * left + (end - start) * hinted
    rest = 1 - before_each(chances)
    surprise = widths * (places - start - (end - start) * hints) * rest / chances
    down, up = np.maximum(start, end), 1 - np.minimum(start, end)
    return Estimates(centre + surprise, centre - reach * rest * down, centre + reach * rest * up)


def by_betting(
    estimates: Estimates, most: np.ndarray, within: tuple[np.ndarray, np.ndarray], delta: float
) -> tuple[np.ndarray, np.ndarray]:
    """Both ends for a sum from 0 to `most`, each at `delta`, inside an interval that holds too."""
    values, bottom, top = estimates
    mirrored = Estimates(most - values, most - top, most - bottom)
    lower = most - _upper_end(mirrored, most, most - within[1], most - within[0], delta)
    return lower, _upper_end(estimates, most, *within, delta)


def _upper_end(
    estimates: Estimates, most: np.ndarray, lowest: np.ndarray, highest: np.ndarray, delta: float
) -> np.ndarray:
    """For each sum on a fixed grid, bets that the true one is less, to reach 1/δ by the end."""
    values, _, top = estimates
    count, most = values.shape[-1], np.where(most > 0, most, 1)
    step = most / (2 * POINTS_A_DEVIATION * math.sqrt(count))
    first = np.floor(lowest / step)
    sums = step * (first + np.arange((np.floor(highest / step) - first).max() + 1))
    seen = np.arange(count) + 1
    means = (before_each(values) + most / 2) / seen
    variances = (before_each((values - means) ** 2) + most**2 / 16) / seen
    log_shares = np.full(sums.shape, math.log(delta) - ROUNDING)
    for start in range(0, count, size := -(-count // MOST_BETS)):
        now = np.s_[..., start : start + 1]
        deviations = np.sqrt((count - start) * (variances[now] + (sums - means[now]) ** 2))
        stakes = np.interp(log_shares, _LOG_SHARES, _STAKES) / deviations * (log_shares < 0)
        later = np.s_[..., None, start : start + size]
        room = np.maximum(top[later] - sums[..., None], step[..., None])
        stakes = np.minimum(stakes[..., None], LARGEST_STAKE / room)
        log_shares += np.log1p(stakes * (sums[..., None] - values[later])).sum(-1)
    standing = np.where(log_shares < 0, sums, lowest - step).max(-1, keepdims=True)
    return np.minimum(standing + step * (1 + ROUNDING), highest)


def most_ones(ones: int, drawn: int, rows: int, delta: float) -> int:
    """The largest count among `rows` at which `drawn` of them hold at most `ones` with chance > δ.

    >>> most_ones(0, 1, 100, 0.025)
    97
    """

    def is_too_many(total: int) -> bool:
        # The hypergeometric law, from the ratio of each chance to the one before.
        counts = np.arange(max(drawn - rows + total, 0), min(drawn, total) + 1.0)
        ratios = (
            (total - counts) * (drawn - counts) / (counts + 1) / (rows - total - drawn + counts + 1)
        )
        logs = np.cumulative_sum(np.log(ratios[:-1]), include_initial=True)
        chances = np.exp(logs - logs.max())
        return bool(chances[counts <= ones].sum() < delta * (1 - ROUNDING) * chances.sum())

    possible = range(ones, rows - drawn + ones + 1)
    return possible[bisect.bisect_left(possible, True, key=is_too_many) - 1]
