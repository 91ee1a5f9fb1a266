"""Intervals and alarms, as pure functions of the evidence. Batches are counted from 0."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxcl.audit.evidence import Evidence
from jaxcl.audit.quantities import Quantity, quantities
from jaxcl.audit.questions import Questions
from jaxcl.bounds.budget import ENDS
from jaxcl.bounds.stratified import (
    Draws,
    Wealth,
    alarm_levels,
    over_windows,
    strongest_start,
    sum_bounds,
    wealth,
)

ERROR, FALSE_POSITIVES = Quantity("error"), Quantity("precision")


class Interval(NamedTuple):
    """For each window. All three figures are NaN if it has no row that the question counts."""

    lower: np.ndarray
    estimate: np.ndarray
    upper: np.ndarray
    size: np.ndarray


class Totals(NamedTuple):
    """One sum, batch by batch."""

    wealth: Wealth
    certain: Interval
    """What the ranges and the labels in hand show without any chance, around the estimate."""


def totals_of(evidence: Evidence, questions: Questions, quantity: Quantity) -> Totals:
    design, starts = evidence.designs[quantity.name], evidence.edges[:-1]
    span = quantity.span(questions, evidence.rows)
    values = quantity.values(questions, evidence.rows, evidence.labels)
    waits, is_alone = np.isnan(values), evidence.chances == 1
    lowest, highest, likely = (
        np.where(waits, stand_in, values) for stand_in in (span.low, span.high, design.drawn_guess)
    )
    low, high, estimate = (
        design.guess + (each - design.drawn_guess) / evidence.chances
        for each in (lowest, highest, likely)
    )
    draws = Draws(low, high, design.guess, design.bottom, design.top, is_alone & ~waits)

    def by_batch(each: np.ndarray) -> np.ndarray:
        return np.add.reduceat(each, starts, -1)

    least = design.least + by_batch(lowest - span.low)
    most = design.most - by_batch(span.high - highest)
    return Totals(
        wealth(draws, starts, np.where(design.scale > 0, design.scale, 1)),
        Interval(least, by_batch(estimate), most, design.size),
    )


class Readings(NamedTuple):
    """Every interval and alarm read from this, at any time, holds with probability 1 − δ."""

    questions: Questions
    shares: np.ndarray
    totals: Mapping[Quantity, Totals]

    @classmethod
    def of(cls, evidence: Evidence, questions: Questions) -> "Readings":
        sums = quantities(questions, evidence.levels)
        return cls(questions, evidence.shares, {q: totals_of(evidence, questions, q) for q in sums})

    def interval(
        self, quantity: Quantity, first: np.ndarray, last: np.ndarray, alone: bool = False
    ) -> Interval:
        """The answer to `quantity`'s question over each window, from `first` to `last`.

        With `alone`, each interval takes all of δ. It then holds only by itself, and only if its
        `first` was fixed in advance.
        """
        if quantity.question == "recall":
            return self._recall(quantity, first, last, alone)
        *sums, size = self._sum(quantity, first, last, 1 if alone else None)
        lower, estimate, upper = (each / np.where(size > 0, size, np.nan) for each in sums)
        if quantity.question == "precision":
            lower, estimate, upper = 1 - upper, 1 - estimate, 1 - lower
        largest = np.inf if quantity.question == "cost" else self.questions.largest
        smallest = -largest if quantity.question == "challenger" else 0
        return Interval._make(
            [*(x.clip(smallest, largest) for x in (lower, estimate, upper)), size]
        )

    def share(self, quantity: Quantity, first: int, alone: bool = False) -> float:
        """The fraction of δ that such an `interval` spends."""
        sums = [quantity, *[FALSE_POSITIVES] * (quantity.question == "recall")]
        own = sum(each.share(self.questions) for each in sums) * self.shares[first]
        return float(1 if alone else own) / self.questions.configurations

    def alarm(self, threshold: float, earliest: int = 0) -> np.ndarray:
        """For each batch: whether some window that ends there is proved above `threshold`.

        Only windows that start with `earliest` or later are looked at.
        """
        return alarm_levels(*self._against(threshold, earliest)) >= -np.log(self._each_end(ERROR))

    def alarm_since(self, threshold: float, last: int, earliest: int = 0) -> int:
        """The start of the window with the strongest evidence."""
        return strongest_start(*self._against(threshold, earliest), last)

    def _against(self, threshold: float, earliest: int) -> tuple[Wealth, np.ndarray, np.ndarray]:
        errors, is_open = self.totals[ERROR], np.arange(len(self.shares)) >= earliest
        return errors.wealth, threshold * errors.certain.size, self.shares * is_open

    def _each_end(self, quantity: Quantity) -> float:
        budget = self.questions.budget.take("questions", quantity.share(self.questions))
        return budget.split(ENDS, 2).delta

    def _sum(
        self, quantity: Quantity, first: np.ndarray, last: np.ndarray, ways: int | None
    ) -> Interval:
        """`ways` sums share all of δ; or, without it, this one takes its own share."""
        evidence, certain = self.totals[quantity]
        delta = self._each_end(quantity) * self.shares[first]
        if ways is not None:
            delta = np.full(len(first), self.questions.budget.split(ENDS, 2 * ways).delta)
        least, estimate, most, size = (over_windows(each, first, last) for each in certain)
        # A tie between two models, or a count that is known to be 0, was not rounded.
        is_count = not self.questions.is_regression and quantity.question != "cost"
        is_zero = (least == 0) & (most == 0) & (is_count or quantity.question == "challenger")
        rounding = np.where(is_zero, 0, evidence.rounding[..., last])
        least, most = least - rounding, most + rounding
        lower, upper = (end.clip(least, most) for end in sum_bounds(evidence, first, last, delta))
        lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
        return Interval(lower, estimate.clip(lower, upper), upper, size)

    def _recall(
        self, quantity: Quantity, first: np.ndarray, last: np.ndarray, alone: bool
    ) -> Interval:
        ways = 2 if alone else None
        *wrong, flagged = self._sum(FALSE_POSITIVES, first, last, ways)
        *missed, unflagged = self._sum(quantity, first, last, ways)
        figures = []
        for false, misses, if_none in zip(wrong[::-1], missed[::-1], (0, np.nan, 1), strict=True):
            found = flagged - false.clip(0, flagged)
            positives = found + misses.clip(0, None)
            figures.append(np.where(positives > 0, found / np.maximum(positives, 1e-300), if_none))
        return Interval._make([*figures, flagged + unflagged])
