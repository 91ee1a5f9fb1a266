"""What a model must meet, such as `recall>=60%`."""

import operator
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from jaxcl.bounds.statement import Statement
from jaxcl.errors import InputError

NUMBER = r"[-+−]?(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:e[-+]?\d\d?)?"
WRITTEN = re.compile(rf"(?s)\s*(\S.*?)\s*([<>]=?|≤|≥)\s*({NUMBER})\s*(%?)\s*")
SIGNS = {"≤": "<=", "≥": ">="}
COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}
IN_WORDS = {"<=": "at most", "<": "below", ">=": "at least", ">": "above"}


class Requirement(NamedTuple):
    question: str
    """As in `Answer`. A segment's column alone stands for each of its values."""
    sign: str
    limit: float

    @classmethod
    def of(cls, text: str) -> "Requirement":
        """From a question, a sign and a number, which may be a percentage.

        >>> Requirement.of("recall ≥ 60%")
        Requirement(question='recall', sign='>=', limit=0.6)
        """
        if not (found := isinstance(text, str) and len(text) < 1000 and WRITTEN.fullmatch(text)):
            raise InputError(
                f'{text!r:.60} is no requirement. Write it like "recall>=60%", and in a shell, '
                "in quotes."
            )
        question, sign, number, percent = found.groups()
        if re.match(rf"[^=]*[<>≤≥]=?\s*{NUMBER}", question):
            raise InputError(
                f"{text!r:.60} has several limits. Give each as a requirement of its own."
            )
        limit = Decimal(number.replace("−", "-")).scaleb(-2 * len(percent))
        return cls(question, SIGNS.get(sign, sign), float(limit))

    @property
    def is_ceiling(self) -> bool:
        return self.sign.startswith("<")

    def is_met(self, answer: Statement) -> bool:
        """Whether that is proved."""
        return self.allows(answer.upper if self.is_ceiling else answer.lower)

    def is_broken(self, answer: Statement) -> bool:
        """Whether that is proved."""
        return not self.allows(answer.lower if self.is_ceiling else answer.upper)

    def allows(self, value: Any) -> Any:
        """For a figure, or an array of them."""
        return COMPARISONS[self.sign](value, self.limit)

    def __str__(self) -> str:
        return f"{self.question}{self.sign}{self.limit:.10g}"


def as_texts(given: str | Sequence[Any]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
