"""Each question as a sum over rows: every row's range before its label, and its value after.

Rows are columns of numbers, by name. Classes are codes, the positive one is 0, and NaN is missing.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcl.audit.questions import Questions
from jaxcl.bounds.budget import kth_share
from jaxcl.bounds.named_losses import POWERS

Rows = Mapping[str, np.ndarray]
"""`prediction` and `doubt`; and as asked `challenger`, `cost`, `missed_cost` and `segment 0`, …"""
POSITIVE = 0
USUAL_SEGMENTS = 4


class Span(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    counted: np.ndarray
    """Whether the row is in the denominator."""


class Quantity(NamedTuple):
    """One sum. That of `precision` counts false positives, and that of `recall` false negatives."""

    question: str
    column: int = 0
    level: int = 0
    """For a segment: which of its column's values, in order of first appearance."""

    @property
    def name(self) -> str:
        return f"segment {self.column} {self.level}" if self.is_segment else self.question

    @property
    def is_segment(self) -> bool:
        return self.question == "segment"

    def share(self, questions: Questions) -> float:
        """Of δ. A segment's is reserved, since values may first appear at any time."""
        weight = questions.weights[self.question]
        if not self.is_segment:
            return weight
        return weight / len(questions.segment) * kth_share(self.level + 1, USUAL_SEGMENTS)

    def span(self, questions: Questions, rows: Rows) -> Span:
        prediction, largest = rows["prediction"], questions.largest
        everyone, nothing = np.ones(prediction.shape, bool), np.zeros(prediction.shape)
        if self.question == "challenger":
            reach = _largest_difference(questions, prediction, rows["challenger"])
            return Span(-reach, reach, everyone)
        if self.question == "cost":
            dearest = np.maximum(rows["cost"], rows.get("missed_cost", 0))
            return Span(nothing, largest * dearest, everyone)
        if self.question in ("precision", "recall"):
            inside = (prediction == POSITIVE) == (self.question == "precision")
            return Span(nothing, inside.astype(float), inside)
        inside = rows[f"segment {self.column}"] == self.level if self.is_segment else everyone
        return Span(largest * (inside & np.isnan(prediction)), largest * inside, inside)

    def values(self, questions: Questions, rows: Rows, labels: np.ndarray) -> np.ndarray:
        """NaN where the label has not come, unless it could change nothing."""
        span, losses = self.span(questions, rows), loss_of(questions, rows["prediction"], labels)
        if self.question == "challenger":
            # The clip undoes only rounding, in the difference of two nearly equal losses.
            difference = loss_of(questions, rows["challenger"], labels) - losses
            values = difference.clip(span.low, span.high)
        elif self.question == "cost":
            missed = rows.get("missed_cost", rows["cost"])
            values = losses * np.where(labels == POSITIVE, missed, rows["cost"])
        else:
            values = span.counted * (labels == POSITIVE if self.question == "recall" else losses)
        return np.where(span.low == span.high, span.low, np.where(np.isnan(labels), np.nan, values))


def quantities(questions: Questions, levels: Sequence[int]) -> Iterator[Quantity]:
    """`levels` is how many values each segment column has had."""
    for question in questions.weights:
        if question != "segment":
            yield Quantity(question)
            continue
        for column, count in enumerate(levels):
            yield from (Quantity(question, column, level) for level in range(count))


def loss_of(questions: Questions, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A missing prediction is a full loss."""
    if not questions.is_regression:
        return (predictions != labels).astype(float)
    with np.errstate(over="ignore"):
        return np.fmin(abs(predictions - labels) ** POWERS[questions.loss], questions.largest)


def _largest_difference(questions: Questions, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between two predictions' losses, over every possible label."""
    differ = (first != second) & ~(np.isnan(first) & np.isnan(second))
    if not questions.is_regression:
        return differ.astype(float)
    power, largest = POWERS[questions.loss], questions.largest
    steepest = power * largest ** (1 - 1 / power)
    with np.errstate(over="ignore"):
        return differ * np.fmin(steepest * abs(first - second), largest)
