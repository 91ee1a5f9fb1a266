"""Each question as a sum over rows: every row's range before its label, and its value after.

Rows are columns of numbers, by name. Classes are codes, the positive one is 0, and NaN is missing.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcl.audit.questions import OF_CLASSES, Questions
from jaxcl.bounds.budget import kth_share

Rows = Mapping[str, np.ndarray]
"""`prediction` and `doubt`; and as asked `challenger`, `cost`, `missed_cost` and `segment 0`, …"""
POSITIVE = 0
USUAL_SEGMENTS = 4
FALSE_ALARMS, MISSES = OF_A_CLASS = "false alarms", "misses"
BUCKET, BUCKETS, FOR_BUCKETS = "bucket", 8, 0.1
"""Many classes are dealt into buckets, whose shares of the labels bound any one's."""


class Span(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    counted: np.ndarray
    """Whether the row is in the denominator."""


class Quantity(NamedTuple):
    """A question, or a sum that one rests on.

    The sum of `precision` counts false positives, and that of `recall` false negatives. That of
    `gain` is over the constant prediction in the column `usual`.
    """

    question: str
    column: int = 0
    level: int = 0
    """For a segment: which of its column's values, by first appearance. Or a class's code."""

    @property
    def name(self) -> str:
        if self.is_segment:
            return f"segment {self.column} {self.level}"
        return (
            f"{self.question} {self.level}"
            if self.question in (*OF_A_CLASS, BUCKET)
            else self.question
        )

    @property
    def is_segment(self) -> bool:
        return self.question == "segment"

    def share(self, questions: Questions) -> float:
        """Of δ. A segment's is reserved, since values may first appear at any time."""
        weights = questions.weights
        if self.is_segment:
            return (
                weights["segment"]
                / len(questions.segment)
                * kth_share(self.level + 1, USUAL_SEGMENTS)
            )
        if self.question in OF_A_CLASS:
            return weights["classes"] / (2 * len(questions.classes))
        if self.question == BUCKET:
            return weights["gain"] * FOR_BUCKETS / BUCKETS
        return weights[self.question] * (1 - FOR_BUCKETS * (self.question == "gain"))

    def span(self, questions: Questions, rows: Rows) -> Span:
        prediction, largest = rows["prediction"], questions.largest
        everyone, nothing = np.ones(prediction.shape, bool), np.zeros(prediction.shape)
        if self.question == "challenger":
            reach = _largest_difference(questions, prediction, rows["challenger"])
            return Span(-reach, reach, everyone)
        if self.question == "cost":
            dearest = np.maximum(rows["cost"], rows.get("missed_cost", 0))
            return Span(nothing, largest * dearest, everyone)
        if self.question == "gain":
            differs = prediction != rows["usual"]
            return Span(-1.0 * differs, 1.0 * (differs & ~np.isnan(prediction)), everyone)
        if self.question == BUCKET:
            return Span(nothing, nothing + 1, everyone)
        if self.question in ("precision", "recall", *OF_A_CLASS):
            inside = (prediction == self.level) == (self.question in ("precision", FALSE_ALARMS))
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
        elif self.question == "gain":
            values = (labels != rows["usual"]) - losses
        elif self.question == BUCKET:
            # A class that had no code before the draw might get any, so it counts in every bucket.
            values = 1.0 * ((labels % BUCKETS == self.level) | (labels >= rows["known"]))
        elif self.question in ("recall", MISSES):
            values = span.counted * (labels == self.level)
        else:
            values = span.counted * losses
        return np.where(span.low == span.high, span.low, np.where(np.isnan(labels), np.nan, values))


def quantities(
    questions: Questions, levels: Sequence[int], has_buckets: bool = False
) -> Iterator[Quantity]:
    """The sums. `levels` is how many values each segment column has had."""
    for question in questions.weights:
        if question == "segment":
            for column, count in enumerate(levels):
                yield from (Quantity(question, column, level) for level in range(count))
        elif question == "classes":
            yield from itertools.chain(*pairs_of(Quantity(OF_CLASSES[0]), questions))
        elif question != "f1":
            yield Quantity(question)
    yield from (Quantity(BUCKET, 0, level) for level in range(BUCKETS * has_buckets))


def pairs_of(quantity: Quantity, questions: Questions) -> list[tuple[Quantity, Quantity]]:
    """For each class in a recall or an F1: the sums of its false positives and of its misses."""
    if quantity.question not in OF_CLASSES:
        return [(Quantity("precision"), Quantity("recall"))] * (
            quantity.question in ("recall", "f1")
        )
    codes = (questions.first_classes.index(str(name)) for name in questions.classes)
    return [(Quantity(FALSE_ALARMS, 0, code), Quantity(MISSES, 0, code)) for code in codes]


def loss_of(questions: Questions, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A missing prediction is a full loss."""
    if not questions.is_regression:
        return (predictions != labels).astype(float)
    with np.errstate(over="ignore"):
        return np.fmin(abs(predictions - labels) ** questions.power, questions.largest)


def _largest_difference(questions: Questions, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between two predictions' losses, over every possible label."""
    differ = (first != second) & ~(np.isnan(first) & np.isnan(second))
    if not questions.is_regression:
        return differ.astype(float)
    power, largest = questions.power, questions.largest
    steepest = power * largest ** (1 - 1 / power)
    with np.errstate(over="ignore"):
        return differ * np.fmin(steepest * abs(first - second), largest)
