"""What a label is, in every reader: the text that was written.

Only an empty cell is missing, and any mark that the user names. A word that may be such a mark is
refused until the user has said which it is: as a class it would be learned, and counted right.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from jaxcl.errors import InputError

MISSING = (
    *("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "none", "nil", "missing"),
    *("?", "-", "--", "–", "—", ".", "#n/a", "#na", "<na>", "\\n"),
)
"""How people write an empty cell, in lower case."""

PLACEHOLDER = re.compile(
    r"[?.…_-]+|tb[acd]|to.?do|pending|awaiting.*|waiting|unsure|not.sure|unclear|unknown|skip(ped)?"
    r"|unlabell?ed|(no|not|not.yet).(label(l?ed)?|reviewed|checked)|\(?(blank|empty)\)?|#[a-z/0]+[!?]"
    r"|(in|under|needs|pending).review|(don.?t|do.not).know|can(.?t|not).tell"
    r"|to.be.(label(l?ed)?|reviewed|checked|confirmed|determined)"
)
RESTYLED_NUMBER = re.compile(r"'?(0|-?[1-9]\d*)([.,]00?)?", re.ASCII)
Doubted = Literal["nothing", "marks", "words"]
"""A model's column may hold the marks that programs write, and a person's placeholders too."""


class LabelRule(NamedTuple):
    """What the user has said of a column of labels, and what earlier ones have shown."""

    missing: Sequence[str] = ()
    """The marks that stand for no label, as `missing_marks` gives them."""
    known: Collection[str] = ()
    """The classes that have been accepted, about which nothing is asked again."""
    as_written: bool = False
    match_spellings: bool = False


def missing_marks(missing: Any) -> tuple[str, ...]:
    """The argument `missing`, which is one mark or several, as distinct texts in order."""
    is_list = isinstance(missing, Iterable) and not isinstance(missing, str | bytes)
    marks = missing if is_list else [missing]
    return tuple(sorted({text for text in map(label_text, marks) if text}))


def label_text(value: Any) -> str:
    """A value as its cell would read, which is empty for `None`, NaN and pandas' NA."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.replace("\u00a0", " ").strip())
    if isinstance(value, bytes):
        return label_text(value.decode(errors="replace"))
    # Only a missing value is not equal to itself.
    if value is None or str(value == value) != "True":
        return ""
    return plain_number(str(value))


def plain_number(text: str) -> str:
    """`1` for `1.0`, which is how pandas writes whole numbers when one of them is missing."""
    return match[1] if (match := RESTYLED_NUMBER.fullmatch(text)) else text


def marks_among(labels: Collection[str], missing: Collection[str]) -> set[str]:
    """Those that are empty, or that the user has named."""
    marks = {"", *missing} - _sign_among(labels)
    return {text for text in labels if text in marks or plain_number(text) in marks}


def doubtful_among(
    labels: Collection[str], rule: LabelRule, doubted: Doubted = "words"
) -> list[str]:
    """Those that may stand for no label."""
    if rule.as_written or doubted == "nothing":
        return []
    settled = {*rule.known, *_sign_among({*labels, *rule.known})}
    return [
        text
        for text in labels
        if text not in settled
        and (_is_mark(text) or (doubted == "words" and _is_placeholder(text)))
    ]


def _is_placeholder(text: str) -> bool:
    return bool(PLACEHOLDER.fullmatch(text.lower()))


def _is_mark(text: str) -> bool:
    """Python writes `None`, while `none` is a usual name for a class."""
    return text == "None" or (text.lower() in MISSING and text.lower() != "none")


def class_or_mark(text: str) -> str:
    """The two remedies for a doubtful word."""
    return (
        f"If it stands for no label, give `missing={text[:40]!r}`. If it is a class, give "
        "`as_written`."
    )


def why_doubtful(text: str) -> str:
    return f"{text[:40]!r} may be a class, or a mark for a missing one. {class_or_mark(text)}"


def why_alike(text: str, other: str) -> str:
    return (
        f"{text[:40]!r} looks like the class {other[:40]!r}. Spell them alike or, if they differ, "
        "give `as_written`."
    )


def refuse_doubtful(labels: Collection[str], rule: LabelRule, source: str) -> None:
    for text in doubtful_among(labels, rule):
        raise InputError(f"{source}: {why_doubtful(text)}")


def _sign_among(labels: Collection[str]) -> set[str]:
    """Beside a plus, a dash is a minus."""
    return {"-"} if "+" in labels else set()
