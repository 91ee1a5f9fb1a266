"""Numbers the classes that an audit meets, whichever file spells them, and finds slips."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from jaxcl.audit.mistaken_scores import score_among
from jaxcl.errors import InputError
from jaxcl.tables.class_spellings import CHOICE, common_forms, is_code, loose_forms, number_in
from jaxcl.tables.columns import Categories
from jaxcl.tables.labels import LabelRule, class_or_mark, doubtful_among

Pair = tuple[str | None, str | None]
"""A prediction and its label."""
AS_WRITTEN = LabelRule(as_written=True)
MOST_CLASSES = 100_000
FEWEST_RENAMED = 5
MOST_NAMED = 5


def coded(
    column: Categories, classes: Sequence[str], rule: LabelRule, role: str
) -> tuple[np.ndarray, list[str]]:
    """Each row's place among the classes, or NaN; and the classes, with the new ones last.

    A near miss of a known class is refused: taken for another class, it could hide a missed
    positive as well as add an error.
    """
    classes, places = list(classes), {text: place for place, text in enumerate(classes)}
    new = [text for text in column.values if text not in places]
    spellings = [*classes, *new] if new else []
    forms = common_forms(spellings, rule.match_spellings, rule.as_written)
    loose = forms if rule.as_written else loose_forms(spellings)
    known = spellings[: len(classes)]
    by_form = {forms[text]: places[text] for text in reversed(known)}
    near = {loose[text]: text for text in known}
    for text in new:
        if forms[text] not in by_form:
            other = near.get(loose[text])
            if other and not (role != "label" and is_code(text, other) and other in column.values):
                raise InputError(
                    f"the {role} {text!r} is spelled unlike the class {other!r}. {CHOICE}"
                )
            by_form[forms[text]] = len(classes)
            classes.append(text)
            near[loose[text]] = text
        places[text] = by_form[forms[text]]
    # The code of a missing value, −1, picks the NaN at the end.
    return np.array([*(places[text] for text in column.values), np.nan])[column.codes], classes


def respelled(pairs: Sequence[Pair], classes: Collection[str], rule: LabelRule) -> list[Pair]:
    """Each right label in its prediction's spelling: a model may spell a class in two ways."""
    texts = {*classes, *(text for pair in pairs for text in pair if text is not None)}
    forms = common_forms(texts, rule.match_spellings, rule.as_written)
    return [(p, p if p and label and forms[p] == forms[label] else label) for p, label in pairs]


def slips(pairs: Sequence[Pair], classes: Collection[str], may_be_scores: bool) -> Iterator[str]:
    """Why errors among `pairs` may be no errors.

    `classes` are all that have been predicted, or accepted as labels.
    """
    known = [(p, label) for p, label in pairs if p is not None and label is not None]
    labels = {label for _, label in known}
    errors = Counter(pair for pair in known if pair[0] != pair[1])
    strays = Counter(label for _, label in errors.elements() if label not in classes)
    for label in doubtful_among(strays, LabelRule(known=classes)):
        yield _why_unknown(label)
    loose = loose_forms({*classes, *(text for pair in known for text in pair)})
    for prediction, label in errors:
        are_codes = label in classes and is_code(label, prediction)
        if loose[prediction] == loose[label] and not are_codes:
            yield f"the label {label!r} is spelled unlike the prediction {prediction!r}. {CHOICE}"
    if may_be_scores and (score := score_among([p for p, _ in known], labels)):
        yield (
            f"beside these labels, the prediction {score!r} looks like a score, not a class. If "
            "it is one, sample the predicted labels in a new folder. If it is a class, give "
            "`as_written`. Nothing was changed."
        )
    are_names = all(number_in(text) is None for text in classes)
    for (prediction, label), count in errors.most_common():
        is_renamed = count >= FEWEST_RENAMED and prediction not in labels
        if label not in classes and (is_renamed or (are_names and number_in(label) is not None)):
            yield (
                f"the label {label!r} is spelled unlike every prediction, and may stand for "
                f"{prediction!r}. Write it as the model does or, if it is another class, give "
                "`as_written`. If it stands for no label, name it in `missing`. Nothing was "
                "changed."
            )
    # If no label is a class, the whole column is in doubt, which the callers say.
    if not labels.isdisjoint(classes):
        yield from unknown_labels([label for label, _ in strays.most_common()], classes)


def unknown_labels(new: Sequence[str], classes: Collection[str]) -> Iterator[str]:
    """Any `new` word may be a placeholder, which as an error would raise the lower end too."""
    return (_why_unknown(label) for label in new if not _is_foreseeable(label, classes, len(new)))


def _why_unknown(label: str) -> str:
    return (
        f"the label {label[:40]!r} is no class that was predicted, or given before. "
        f"{class_or_mark(label)} Nothing was changed."
    )


def _is_foreseeable(label: str, classes: Collection[str], strays: int) -> bool:
    """Whether the classes call for this one: as the other of two, or as a gap in their numbers."""
    if all(text.isdecimal() and len(text) < 10 for text in (label, *classes)):
        numbers = [int(text) for text in classes] or [0]
        # Below several classes, as 0 is below ratings, a number is a usual mark for no label.
        return (min(numbers) if len(numbers) > 1 else 0) <= int(label) <= max(numbers) + 1
    return len(classes) + strays <= 2


def never_predicted(pairs: Sequence[Pair], classes: Collection[str]) -> list[str]:
    """A warning for the new classes that `slips` lets through, or that were taken as written."""
    strays = sorted({label for _, label in pairs if label is not None}.difference(classes))
    named = ", ".join(map(repr, strays[:MOST_NAMED]))
    return [f"labels that no row was predicted to have count as errors: {named}."] * bool(strays)
