"""Each question's interval, as a pure function of the evidence. Batches are counted from 0."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxcl.audit.evidence import Evidence
from jaxcl.audit.quantities import BUCKET, Quantity, pairs_of, quantities
from jaxcl.audit.questions import Questions
from jaxcl.audit.totals import Interval, Totals, totals_of
from jaxcl.bounds.budget import ENDS
from jaxcl.bounds.stratified import over_windows, sum_bounds

ERROR, GAIN = Quantity("error"), Quantity("gain")
Sums = Mapping[Quantity, Interval]


class Readings(NamedTuple):
    """Every interval and alarm read from this, at any time, holds with probability 1 − δ."""

    questions: Questions
    shares: np.ndarray
    totals: Mapping[Quantity, Totals]
    rivals: np.ndarray = np.zeros((2, 0))
    """Each batch's `rival` and `unusual`."""

    @classmethod
    def of(cls, evidence: Evidence, questions: Questions) -> "Readings":
        sums = quantities(questions, evidence.levels, evidence.has_buckets)
        totals = {each: totals_of(evidence, questions, each) for each in sums}
        columns = (evidence.rows.get(name, evidence.chances) for name in ("rival", "unusual"))
        rivals = np.array([column[..., evidence.edges[:-1]] for column in columns])
        return cls(questions, evidence.shares, totals, rivals)

    @property
    def asked(self) -> list[Quantity]:
        """The questions that have answers. That of the mean grade is `ERROR`."""
        names = {"segment": [each for each in self.totals if each.is_segment], "grade": [ERROR]}
        own = (names.get(name, [Quantity(name)]) for name in self.questions.answered)
        return list(itertools.chain(*own)) if self.totals else []

    def sums_of(self, quantity: Quantity) -> list[Quantity]:
        """Those that its question rests on."""
        if quantity == GAIN:
            return [GAIN, ERROR, *(each for each in self.totals if each.question == BUCKET)]
        return list(itertools.chain(*pairs_of(quantity, self.questions))) or [quantity]

    def line_of(self, quantity: Quantity) -> tuple[float, int] | None:
        """If the answer is a + b · (its sum over its rows): a and b."""
        if len(self.sums_of(quantity)) > 1:
            return None
        is_reversed = self.questions.graded or quantity.question == "precision"
        return (self.questions.grades[1], -1) if is_reversed else (0.0, 1)

    def interval(
        self, quantity: Quantity, first: np.ndarray, last: np.ndarray, alone: bool = False
    ) -> Interval:
        """The answer to `quantity`'s question over each window, from `first` to `last`.

        With `alone`, each interval takes all of δ. It then holds only by itself, and only if its
        `first` was fixed in advance.
        """
        needed = self.sums_of(quantity)
        sums = {
            each: self._sum(each, first, last, len(needed) if alone else None) for each in needed
        }
        if line := self.line_of(quantity):
            *ends, size = sums[quantity]
            means = [line[0] + line[1] * end / np.where(size > 0, size, np.nan) for end in ends]
            figures = means[:: line[1]]
        elif quantity == GAIN:
            size = sums[GAIN].size
            figures = [each / size for each in _gain(sums, *over_windows(self.rivals, first, last))]
        else:
            pairs = [(sums[one], sums[other]) for one, other in pairs_of(quantity, self.questions)]
            each = np.array(
                [_of_a_class(*pair, quantity.question.endswith("f1")) for pair in pairs]
            )
            known, size = (~np.isnan(each)).sum(0), pairs[0][0].size + pairs[0][1].size
            figures = list(np.nansum(each, 0) / np.where(known > 0, known, np.nan))
        lower, estimate, upper = np.clip(figures, *self.questions.range_of(quantity.question))
        return Interval(lower, estimate.clip(lower, upper), upper, size)

    def share(self, quantity: Quantity, first: int, alone: bool = False) -> float:
        """The fraction of δ that such an `interval` spends."""
        own = (
            sum(each.share(self.questions) for each in self.sums_of(quantity)) * self.shares[first]
        )
        return float(1 if alone else own) / self.questions.configurations

    def each_end(self, quantity: Quantity) -> float:
        """The δ of one end of a sum, for all its windows together."""
        budget = self.questions.budget.take("questions", quantity.share(self.questions))
        return budget.split(ENDS, 2).delta

    def _sum(
        self, quantity: Quantity, first: np.ndarray, last: np.ndarray, ways: int | None
    ) -> Interval:
        """`ways` sums share all of δ; or, without it, this one takes its own share."""
        evidence, certain, look = self.totals[quantity]
        delta = self.each_end(quantity) * self.shares[first]
        if ways is not None:
            delta = np.full(len(first), self.questions.budget.split(ENDS, 2 * ways).delta)
        least, estimate, most, size = (over_windows(each, first, last) for each in certain)
        # A tie between two models, or a count that is known to be 0, was not rounded.
        is_count = not self.questions.is_regression and quantity.question != "cost"
        is_zero = (least == 0) & (most == 0) & (is_count or quantity.question == "challenger")
        rounding = np.where(is_zero, 0, evidence.rounding[..., last])
        least, most = least - rounding, most + rounding
        if look is None:
            ends = sum_bounds(evidence, first, last, delta)
        else:
            lower, upper = look(float(delta[0]))
            ends = lower - rounding, upper + rounding
        lower, upper = (end.clip(least, most) for end in ends)
        lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
        return Interval(lower, estimate.clip(lower, upper), upper, size)


def _of_a_class(wrong: Interval, missed: Interval, is_f1: bool) -> list[np.ndarray]:
    """Its recall or its F1, each of which falls with its false positives and with its misses."""
    figures, flagged = [], wrong.size
    for false, misses, if_none in zip(wrong[2::-1], missed[2::-1], (0, np.nan, 1), strict=True):
        found = flagged - false.clip(0, flagged)
        positives = found + misses.clip(0, None)
        among = (positives + flagged) / 2 if is_f1 else positives
        figures.append(np.where(among > 0, found / np.maximum(among, 1e-300), if_none))
    return figures


def _gain(sums: Sums, rival: np.ndarray, unusual: np.ndarray) -> list[np.ndarray]:
    """In rows: the least, over all classes, of the right predictions less that class's labels."""
    usual, errors = sums[GAIN], sums[ERROR]
    # Another class has at most the errors and its own predictions, or all that the usual leaves.
    most = errors.upper + np.minimum(rival, usual.upper)
    if buckets := [each.upper for quantity, each in sums.items() if quantity.question == BUCKET]:
        most = np.minimum(most, np.max(buckets, 0))
    likely = (errors.estimate + usual.estimate) * np.where(unusual, rival / unusual.clip(1), 1)
    lower, estimate = usual.size - errors.upper - most, usual.size - errors.estimate - likely
    return [np.minimum(usual.lower, lower), np.minimum(usual.estimate, estimate), usual.upper]
