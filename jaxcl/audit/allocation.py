"""How a batch's labels are shared among its rows. None of this affects validity."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcl.audit.guesses import Calibration
from jaxcl.audit.quantities import BUCKET, OF_A_CLASS, Quantity, Rows, Span, pairs_of
from jaxcl.audit.questions import Questions

EVEN_MASS = 0.4
"""The part of a question's labels that ignores the guesses, since sure rows can be wrong too."""
SPLITS = np.linspace(0.4, 0.9, 21)
"""Flagged rows never get less than without a focus, since the guesses may be far off."""
USUAL_NATS = 6
"""About ln(1/δ) for one end of a sum, with the cost of its mixture."""

Guessed = tuple[Span, np.ndarray]
"""Each row's range, and its guessed place in that."""


def mass_of(
    questions: Questions,
    rows: Rows,
    calibrations: Mapping[Quantity, Calibration],
    earlier: Mapping[str, Any],
    labelled: int,
) -> np.ndarray:
    """Each row's share of the labels. `earlier` has each sum's `SumDesign`."""
    segments = sum(each.is_segment for each in calibrations)

    def guessed(quantity: Quantity) -> Guessed:
        return quantity.span(questions, rows), calibrations[quantity](rows["doubt"])

    def weight(quantity: Quantity) -> Any:
        if quantity.question in OF_A_CLASS:
            return quantity.share(questions)
        return questions.weights[quantity.question] / (segments if quantity.is_segment else 1)

    weights = {each: weight(each) for each in calibrations if each.question != BUCKET}
    focus = Quantity(str(questions.focus))
    for wrong, missed in pairs_of(focus, questions) if focus.question in ("recall", "f1") else ():
        both, pair = weights[wrong] + weights[missed], (wrong, missed)
        sums = [(guessed(each), earlier.get(each.name)) for each in pair]
        split = _narrowest_split(sums, both * labelled, focus.question == "f1")
        weights |= {wrong: both * split, missed: both * (1 - split)}
    return sum((weights[each] * _need(*guessed(each)) for each in weights), np.zeros(()))


def _need(span: Span, places: np.ndarray) -> np.ndarray:
    """Each row's share of one sum's labels."""

    def shares(values: np.ndarray) -> np.ndarray:
        total = values.sum(-1, keepdims=True)
        return values / np.where(total > 0, total, 1)

    widths = span.high - span.low
    deviations = widths * np.sqrt(places * (1 - places))
    return EVEN_MASS * shares(widths) + (1 - EVEN_MASS) * shares(deviations)


def _narrowest_split(sums: list[tuple[Guessed, Any]], labelled: float, is_f1: bool) -> np.ndarray:
    """The share of the labels for flagged rows at which a recall, or an F1, should be narrowest."""

    def foreseen(guessed: Guessed, before: Any, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        """A sum's two ends over all batches, if those were labelled like this one, and its rows."""
        (_, inside, _), places = guessed
        rows, guess, noise = (
            (inside * each).sum(-1, keepdims=True)
            for each in (1, places, np.sqrt(places * (1 - places)))
        )
        batches = 1 if before is None else 1 + before.size.shape[-1]
        slack = noise * np.sqrt(2 * USUAL_NATS * batches / labels) + USUAL_NATS * rows / labels
        slack = np.minimum(slack, batches * (rows - labels).clip(0))
        if before is not None:
            rows, guess = (
                rows + before.size.sum(-1, keepdims=True),
                guess + before.guess.sum(-1, keepdims=True),
            )
        return (guess - slack).clip(0, rows), (guess + slack).clip(0, rows), rows

    *wrong, flagged = foreseen(*sums[0], labelled * SPLITS)
    *missed, _ = foreseen(*sums[1], labelled * (1 - SPLITS))
    upper, lower = (
        (flagged - false) / (1 + flagged - false + misses + is_f1 * flagged)
        for false, misses in zip(wrong, missed, strict=True)
    )
    return SPLITS[(upper - lower).argmin(-1, keepdims=True)]
