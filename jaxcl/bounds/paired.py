"""Bounds on the difference between two fixed predictors that were scored on the same examples."""

import math
from typing import NamedTuple

import numpy as np

from jaxcl.bounds.budget import ENDS, Budget
from jaxcl.bounds.numerics import largest_root, margin
from jaxcl.errors import InputError, require_positive
from jaxcl.types import Numeric

RATES = 24
HIGHEST_RATE = 0.95
"""Below 1, so that every factor stays positive."""


class Interval(NamedTuple):
    lower: float
    estimate: float
    upper: float


def paired_difference(
    first: Numeric,
    second: Numeric,
    *,
    weights: Numeric | None = None,
    delta: float = 0.05,
    loss_range: float = 1.0,
) -> Interval:
    """Bounds the first predictor's true risk less the second's, from their losses on each example.

    Both ends hold together with probability 1 − δ, for a number of examples fixed in advance.
    Neither predictor may have seen an example before both were scored on it.

    Args:
        first, second: the losses. A matrix with a row for each seed bounds the mean over those
            seeds, which may share their examples. NaN marks an example with no label, which
            counts against each end.
        weights: how much each example counts: its task's weight over that task's sample size.
            They must be fixed before any loss is seen.
        delta: the chance that either end is wrong.
        loss_range: K, where losses lie in [0, K].

    >>> first, second = np.zeros((2, 1000))
    >>> first[:40], second[:70] = 1, 1
    >>> [round(end, 4) for end in paired_difference(first, second)]
    [-0.0514, -0.03, -0.0156]
    """
    require_positive("loss_range", loss_range)
    each_end = Budget(delta).split(ENDS, 2)
    each_end.require_enough()
    first, second = (np.atleast_2d(np.asarray(losses, float)) for losses in (first, second))
    if first.shape != second.shape or first.ndim != 2 or first.size == 0:
        raise InputError(
            f"the losses have the shapes {first.shape} and {second.shape}. Give each predictor's "
            "on the same examples, in the same order."
        )
    if any(((losses < 0) | (losses > loss_range)).any() for losses in (first, second)):
        raise InputError(f"every loss must lie in [0, {loss_range:g}]. Clip it, or set loss_range.")
    values, weights = (first - second) / loss_range, _with_mean_one(weights, first.shape)
    below, above = (
        _upper_end(np.nan_to_num(x, nan=1), weights, each_end.delta) for x in (-values, values)
    )
    ends = -below, (weights * np.nan_to_num(values)).mean(), above
    return Interval(*(loss_range * float(end) for end in ends))


def _with_mean_one(weights: Numeric | None, shape: tuple[int, ...]) -> np.ndarray:
    given = np.ones(shape) if weights is None else np.atleast_2d(np.asarray(weights, float))
    if given.shape not in (shape, (1, shape[1])):
        raise InputError(f"weights has the shape {given.shape}. Give one for each example.")
    if not (np.isfinite(given).all() and (given >= 0).all() and given.any(1).all()):
        raise InputError("weights must be finite, at least 0, and not all 0.")
    given = given / given.max(1, keepdims=True)
    return np.broadcast_to(given / given.mean(1, keepdims=True), shape)


def _upper_end(values: np.ndarray, weights: np.ndarray, delta: float) -> float:
    """The largest D with mean_j exp(λ_j N D + Σ ln F(λ_j)) ≤ 1/δ. Seeds average the Σ.

    F(λ) = exp(−λc) (1 − λ (wX − c)), where the centre c is 0 unless w is too large for that.
    """
    seeds, examples = values.shape
    # The best rate is about √(2 ln(1/δ) / Σ w² E X²), and E X² is at most 1.
    lowest = ((weights**2).sum() / seeds) ** -0.5
    rates = np.geomspace(min(lowest, HIGHEST_RATE), HIGHEST_RATE, RATES)

    def log_product(rate: float) -> float:
        shift = np.maximum(rate * weights - HIGHEST_RATE, 0)  # λc
        return (np.log1p(shift - rate * weights * values) - shift).sum() / seeds

    logs = np.array([log_product(rate) for rate in rates])

    def excess(above_least: np.ndarray) -> np.ndarray:
        exponents = rates * examples * (above_least - 1) + logs
        return np.logaddexp.reduce(exponents) - math.log(RATES / delta)

    root = largest_root(excess, np.array(2.0))
    return min(float(root) - 1 + 4 * margin(root), 1.0)
