"""Bounds on the difference between two fixed predictors that were scored on the same examples."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxcl.bounds.budget import ENDS, Budget
from jaxcl.bounds.numerics import largest_root, log_sum_exp, margin, namespace
from jaxcl.bounds.statement import Statement
from jaxcl.errors import InputError, require_positive
from jaxcl.types import Numeric

PAIRED = "paired"
VERDICTS = (
    *("first", "second", "obstacle", "proved", "better"),
    *("seeds_won", "seeds_lost", "wins_most", "better_over_seeds"),
)
RATES = 24
HIGHEST_RATE = 0.95
"""Below 1, so that every factor stays positive."""


class Interval(NamedTuple):
    lower: Numeric
    estimate: Numeric
    upper: Numeric


@dataclass(frozen=True, kw_only=True)
class Difference(Statement):
    """The true risk of `first` less that of `second`. With an `obstacle`, it has no figures.

    In a comparison it is a mean over the seeds, and over tasks weighted as in the certificates.
    """

    first: str
    second: str
    risk: str = "risk"
    """What is compared, in words."""
    seeds_won: int = 0
    """In a comparison: on how many seeds `first` had the lower empirical risk."""
    seeds_lost: int = 0
    wins_most: str | None = None
    """The one that is proved to win on most of all possible seeds, on these examples."""
    quantity: str = field(init=False)

    def __post_init__(self) -> None:
        vars(self)["quantity"] = f"{self.risk} of {self.first} less that of {self.second}"

    @property
    def better(self) -> str | None:
        """The one that is proved to have the lower risk, if either is."""
        return self.first if self.proves_below(0) else self.second if self.proves_above(0) else None

    @property
    def better_over_seeds(self) -> str | None:
        """The one that is `better` on the seeds that were run, if it also `wins_most`."""
        return self.better if self.better == self.wins_most else None

    @property
    def proved(self) -> bool:
        return self.better is not None

    def reversed(self) -> "Difference":
        figures = self.lower, self.estimate, self.upper
        upper, estimate, lower = (None if figure is None else -figure for figure in figures)
        swapped: dict[str, Any] = {"first": self.second, "second": self.first}
        swapped |= {"seeds_won": self.seeds_lost, "seeds_lost": self.seeds_won}
        return replace(self, lower=lower, estimate=estimate, upper=upper, **swapped)

    def as_dict(self) -> dict[str, Any]:
        """Its fields in `jaxcl compare --json`."""
        return {name: getattr(self, name) for name in VERDICTS} | super().as_dict()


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
    ends = interval_of(values, weights, each_end.delta)
    return Interval(*(loss_range * float(end) for end in ends))


def interval_of(values: Numeric, weights: Numeric, each_end: Numeric) -> Interval:
    """Traceable: for differences in [−1, 1], with a row for each seed, and weights of mean 1."""
    xp = namespace(values, weights, each_end)
    below, above = (
        _upper_end(xp.nan_to_num(x, nan=1), weights, each_end) for x in (-values, values)
    )
    return Interval(-below, (weights * xp.nan_to_num(values)).mean(), above)


def _with_mean_one(weights: Numeric | None, shape: tuple[int, ...]) -> np.ndarray:
    given = np.ones(shape) if weights is None else np.atleast_2d(np.asarray(weights, float))
    if given.shape not in (shape, (1, shape[1])):
        raise InputError(f"weights has the shape {given.shape}. Give one for each example.")
    if not (np.isfinite(given).all() and (given >= 0).all() and given.any(1).all()):
        raise InputError("weights must be finite, at least 0, and not all 0.")
    given = given / given.max(1, keepdims=True)
    return np.broadcast_to(given / given.mean(1, keepdims=True), shape)


def _upper_end(values: Numeric, weights: Numeric, delta: Numeric) -> Numeric:
    """The largest D with mean_j exp(λ_j N D + Σ ln F(λ_j)) ≤ 1/δ. Seeds average the Σ.

    F(λ) = exp(−λc) (1 − λ (wX − c)), where the centre c is 0 unless w is too large for that.
    """
    xp, (seeds, examples) = namespace(values, weights, delta), values.shape
    # The best rate is about √(2 ln(1/δ) / Σ w² E X²), and E X² is at most 1.
    lowest = ((weights**2).sum() / seeds) ** -0.5
    rates = xp.geomspace(xp.minimum(lowest, HIGHEST_RATE), HIGHEST_RATE, RATES)

    def log_product(rate: Numeric) -> Numeric:
        shift = xp.maximum(rate * weights - HIGHEST_RATE, 0)  # λc
        return (xp.log1p(shift - rate * weights * values) - shift).sum() / seeds

    # On the host, one rate at a time, which bounds the memory.
    logs = np.array([*map(log_product, rates)]) if xp is np else xp.vectorize(log_product)(rates)

    def excess(above_least: Numeric) -> Numeric:
        return log_sum_exp(rates * examples * (above_least - 1) + logs) + xp.log(delta / RATES)

    root = largest_root(excess, 2 + 0 * xp.asarray(logs.sum()))
    return xp.minimum(root - 1 + 4 * margin(root), 1.0)
