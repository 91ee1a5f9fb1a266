"""Notices scores given as predicted classes. They equal no label, so each would be an error."""

import re
from collections.abc import Collection, Sequence

from jaxcl.audit.answers import Answers
from jaxcl.tables.class_spellings import is_fraction, loose_forms, number_in
from jaxcl.tables.columns import Categories

MOST_VALUES_READ = 10_000
MOST_RATINGS = 21
SCORE_HEADING = re.compile(r"(?i)prob(a|s?$|_)|logit|confidence|percent|pct|%")
LONG_FRACTION = re.compile(r".*[.,]\d{3,}[1-9].*")


def refuse_scores(predictions: Answers) -> None:
    """For scores that show in the predictions alone."""
    table, column, values = predictions.table, predictions.column, predictions.values
    if not isinstance(values, Categories):
        return
    score = _a_score(values.values[:MOST_VALUES_READ], table.names[column], len(table))
    if score is not None:
        raise table.error(
            int((values.codes == values.values.index(score)).argmax()),
            column,
            f"{score[:40]!r} looks like a score, not a class. Give the predicted labels or, for "
            "regression, a `loss` and a `loss_range`. If it is a class, give `as_written`.",
        )


def _a_score(classes: Sequence[str], heading: str, rows: int) -> str | None:
    read = {text: number_in(text.removesuffix("%").strip()) for text in classes}
    numbers = {text: float(number) for text, number in read.items() if number is not None}
    if 2 * len(numbers) <= len(classes):
        return None
    if percentage := next((text for text in numbers if text.endswith("%")), None):
        return percentage
    low, high = min(numbers.values()), max(numbers.values())
    if SCORE_HEADING.search(heading) and not set(numbers.values()) <= {0, 1}:
        return next(text for text, number in numbers.items() if number not in (0, 1))
    if not (fractions := list(filter(is_fraction, numbers))):
        return None
    in_halves = all((2 * numbers[text]).is_integer() for text in fractions)
    are_ratings = in_halves and low >= 0 and 1 < high <= 10
    signs = (
        high <= 1,
        low < 0,
        low < 50 < high <= 100,
        len(numbers) > max(MOST_RATINGS, rows / 2),
        any(map(LONG_FRACTION.fullmatch, fractions)),
    )
    return fractions[0] if any(signs) and not are_ratings else None


def score_among(predicted: Sequence[str], labels: Collection[str]) -> str | None:
    """A prediction that the labels show to be a score, such as 87 where they are all 0 or 1."""
    classes, loose = set(loose_forms(labels).values()), loose_forms(predicted)
    strays = [p for p in predicted if number_in(p) is not None and loose[p] not in classes]
    if not any(map(is_fraction, labels)) and (score := next(filter(is_fraction, strays), None)):
        return score
    far = [text for text in strays if not 0 <= (number_in(text) or 0) < 10]
    is_binary = classes in ({"0", "1"}, {"-1", "1"})
    return far[0] if is_binary and len(set(far)) > 1 else None
