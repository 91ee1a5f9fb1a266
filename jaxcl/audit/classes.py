"""Numbers the classes that a stratified audit meets, whichever file spells them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcl.errors import InputError
from jaxcl.tables.class_spellings import CHOICE, common_forms, is_code, loose_forms
from jaxcl.tables.columns import Categories

MOST_CLASSES = 100_000


class Spelling(NamedTuple):
    """What the user has said of classes such as `Spam` and `spam`."""

    match_spellings: bool = False
    as_written: bool = False


def coded(
    column: Categories, classes: Sequence[str], spelling: Spelling, role: str
) -> tuple[np.ndarray, list[str]]:
    """Each row's place among the classes, or NaN; and the classes, with the new ones last.

    A near miss of a known class is refused: taken for another class, it could hide a missed
    positive as well as add an error.
    """
    classes, places = list(classes), {text: place for place, text in enumerate(classes)}
    new = [text for text in column.values if text not in places]
    if len(classes) + len(new) > MOST_CLASSES:
        raise InputError(
            f"a stratified audit tells at most {MOST_CLASSES:,} classes apart. If these are "
            "numbers, start a folder with --loss absolute --loss-range K."
        )
    spellings = [*classes, *new] if new else []
    forms, loose = common_forms(spellings, *spelling), loose_forms(spellings)
    known = spellings[: len(classes)]
    by_form = {forms[text]: places[text] for text in reversed(known)}
    near = {loose[text]: text for text in known}
    for text in new:
        if forms[text] not in by_form:
            other = None if spelling.as_written else near.get(loose[text])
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
