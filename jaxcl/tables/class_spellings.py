"""Classes that are spelled in two ways, such as `Spam` and `spam`.

Matching two classes that really differ would lower the error, and keeping one class apart from
itself would raise it for good. So only what is certain is matched, and the user settles the rest.
"""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal

from jaxcl.errors import InputError

NUMBER = re.compile(r"[+-]?(\d{1,40}([.,]\d{0,40})?|[.,]\d{1,40})(e[+-]?\d{1,3})?", re.ASCII | re.I)
# 1.000 may be a thousand, and 007 a code.
UNCERTAIN = re.compile(r"[+-]?0\d.*|.*[.,]\d{3}|\d+[eE]\d+")
LEADING_ZERO = re.compile(r"0\d")
TRUTH = {"true": "1", "false": "0"}
TRUTH_WORDS = TRUTH | {"yes": "1", "no": "0"}
TRUTH_LETTERS = {word[0]: value for word, value in TRUTH_WORDS.items()}
CHOICE = (
    "If they are one class, mend the file or give `match_spellings`. If they really differ, give "
    "`as_written`. Nothing was changed."
)


def number_in(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def loose_forms(classes: Collection[str]) -> dict[str, str]:
    """Each without its case, spacing and quotes, and its style as a number or a truth value."""
    forms = {text: _loose_form(text) for text in classes}
    # Among other numbers or letters, `no` need not be 0, nor `y` be `t`.
    if all(number_in(form) in (None, 0, 1) for form in forms.values()):
        forms = {text: TRUTH_WORDS.get(form, form) for text, form in forms.items()}
    truths = {text: TRUTH_LETTERS.get(form, form) for text, form in forms.items()}
    return truths if set(truths.values()) == {"0", "1"} else forms


def _loose_form(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold()
    text = "".join(c for c in text if unicodedata.category(c) != "Cf").strip(" '\"")
    if (number := number_in(text)) is not None:
        return f"{number.normalize():f}" if len(text) < 28 else text
    return re.sub(r"[\s_]|(?<=\w)-(?=[^\W\d])", "", text).rstrip(".") or text


def common_forms(
    classes: Collection[str], match_spellings: bool, as_written: bool
) -> dict[str, str]:
    """For each spelling, a form that it shares with those taken to be the same class."""
    if match_spellings and as_written:
        raise InputError("give either `match_spellings` or `as_written`, not both.")
    if match_spellings or as_written:
        return loose_forms(classes) if match_spellings else {text: text for text in classes}
    forms = {text: _whole_number(text) for text in classes}
    if {TRUTH.get(form, form) for form in forms.values()} <= {"0", "1"}:
        return {text: TRUTH.get(form, form) for text, form in forms.items()}
    return forms


def _whole_number(text: str) -> str:
    number = number_in(text)
    is_certain = number is not None and not UNCERTAIN.fullmatch(text)
    return str(int(number)) if number is not None and is_certain and number == int(number) else text


def is_fraction(text: str) -> bool:
    return (number := number_in(text)) is not None and number != int(number)


def is_code(text: str, other: str) -> bool:
    """Whether two numbers that one model or column has are surely two classes, as 1.1 and 1.10."""
    are_numbers = number_in(text) is not None and number_in(other) is not None
    return are_numbers and (is_fraction(text) or any(map(LEADING_ZERO.match, (text, other))))
