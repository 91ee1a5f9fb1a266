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
"""Below 1, so that the factor 1 − λX stays positive."""


class Interval(NamedTuple):
    lower: float
    estimate: float
    upper: float


def paired_difference(
    first: Numeric, second: Numeric, *, delta: float = 0.05, loss_range: float = 1.0
) -> Interval:
    """Bounds the first predictor's true risk less the second's, from their losses on each example.

    Both ends hold together with probability 1 − δ, for a number of examples fixed in advance.
    Neither predictor may have seen an example before both were scored on it. Give a matrix with a
    row for each seed to bound the mean over those seeds, which may share their examples. NaN marks
    an example with no label, which counts against each end.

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
    values = (first - second) / loss_range
    below, above = (_upper_end(np.nan_to_num(x, nan=1), each_end.delta) for x in (-values, values))
    ends = -below, np.nan_to_num(values).mean(), above
    return Interval(*(loss_range * float(end) for end in ends))


def _upper_end(values: np.ndarray, delta: float) -> float:
    """The largest D with mean_j exp(λ_j N D + Σ ln(1 − λ_j X)) ≤ 1/δ. Seeds average the Σ."""
    seeds, examples = values.shape
    # The best rate is about √(2 ln(1/δ) / (N E X²)), and E X² is at most 1.
    rates = np.geomspace(min(examples**-0.5, HIGHEST_RATE), HIGHEST_RATE, RATES)
    distinct, counts = np.unique(values, return_counts=True)
    logs = np.array([(np.log1p(-rate * distinct) * counts).sum() for rate in rates]) / seeds

    def excess(above_least: np.ndarray) -> np.ndarray:
        exponents = rates * examples * (above_least - 1) + logs
        return np.logaddexp.reduce(exponents) - math.log(RATES / delta)

    root = largest_root(excess, np.array(2.0))
    return min(float(root) - 1 + 4 * margin(root), 1.0)
