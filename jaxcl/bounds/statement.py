"""A statement: what jaxcl proves of any true figure, and the one place that puts it in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxcl.bounds.premises import Premise
from jaxcl.bounds.rounding import (
    SHARE,
    format_confidence,
    format_estimate,
    format_lower,
    format_upper,
)


@dataclass(frozen=True, kw_only=True)
class Statement:
    """With probability 1 − δ, the true `quantity` over some tasks lies from `lower` to `upper`.

    That is so only if `certified` is true. `str` gives it in words, rounded outwards.

    >>> print(Statement(quantity="gain", unit="bits", first_task=1, last_task=9, lower=0.4178))
    With probability at least 95%, the true gain over tasks 1 to 9 is at least 0.417 bits.
    """

    quantity: str
    """In words, such as `error` or `recall of “fraud”`."""
    lower: float | None = None
    """`None` where nothing is claimed of this end. So it is with `upper`."""
    estimate: float | None = None
    upper: float | None = None
    first_task: int | str
    last_task: int | str
    unit: str = SHARE
    """`%` for a share, whose figures are fractions of 1. Otherwise a word, or nothing."""
    delta: float = 0.05
    """The chance that it is wrong, or that any statement that holds together with it is."""
    share: float = 1.0
    """The fraction of `delta` that is spent on this one."""
    premises: tuple[Premise, ...] = ()
    obstacle: str | None = None
    """Why nothing is proved, other than a failed premise."""
    over: str = "over {span}"
    """How the quantity is taken over its tasks, in words."""
    bound: str = ""
    """The name of the bound that proves it."""
    where: str = ""
    """A clause that says which predictor is meant."""
    caveats: tuple[str, ...] = ()
    """Sentences that limit it, and that go wherever it does."""

    @property
    def reasons(self) -> list[str]:
        """Why it does not hold. Empty if it does."""
        failed = (premise for premise in self.premises if premise.status == "failed")
        reasons = [f"premise {premise.number} fails: {premise.detail}" for premise in failed]
        return reasons if self.obstacle is None else [*reasons, self.obstacle]

    @property
    def certified(self) -> bool:
        return not self.reasons

    def proves_at_most(self, limit: float) -> bool:
        """Whether the true figure is proved not to pass `limit`."""
        return self.certified and self.upper is not None and self.upper <= limit

    def proves_below(self, limit: float) -> bool:
        """Whether the true figure is proved to be less than `limit`."""
        return self.certified and self.upper is not None and self.upper < limit

    def proves_above(self, limit: float) -> bool:
        """Whether the true figure is proved to be more than `limit`."""
        return self.certified and self.lower is not None and self.lower > limit

    def rounded(self) -> tuple[str, str, str]:
        """`lower`, `estimate` and `upper` for print, each empty if it is `None`."""
        return (
            "" if self.lower is None else format_lower(self.lower, self.unit),
            "" if self.estimate is None else format_estimate(self.estimate, self.unit),
            "" if self.upper is None else format_upper(self.upper, self.unit),
        )

    def __str__(self) -> str:
        return in_words([self])

    def as_dict(self) -> dict[str, Any]:
        """The fields that every statement has in JSON."""
        figures = "quantity", "lower", "estimate", "upper", "unit", "first_task", "last_task"
        standing = "bound", "delta", "share", "certified", "reasons"
        fields = {name: getattr(self, name) for name in (*figures, *standing)}
        return fields | {"statement": str(self)}


def in_words(together: Sequence[Statement]) -> str:
    """Statements that hold together, in one sentence, and then their caveats."""
    if reasons := dict.fromkeys(reason for each in together for reason in each.reasons):
        return f"Not a certificate: {'; '.join(reasons)}."
    claims, previous = [], None
    for each in together:
        subject = "that" if each.quantity == previous else f"the true {each.quantity}"
        claim = subject, span_of(each), "is", ends_of(each), each.bound and f"({each.bound} bound)"
        claims.append(" ".join(filter(None, claim)))
        previous = each.quantity
    said = ", and ".join(claims)
    where = " and ".join(dict.fromkeys(each.where for each in together if each.where))
    confidence = format_confidence(max(each.delta for each in together))
    sentence = f"With probability at least {confidence}, {said}{where and ', where '}{where}."
    return " ".join([sentence, *dict.fromkeys(c for each in together for c in each.caveats)])


def ends_of(statement: Statement) -> str:
    """Such as `at most 5.68%` or `between 4.34% and 5.72%`."""
    lower, _, upper = statement.rounded()
    if lower and upper:
        return f"between {lower} and {upper}"
    return f"at most {upper}" if upper else f"at least {lower}" if lower else "unknown"


def span_of(statement: Statement) -> str:
    """Such as `on task 3` or `averaged over tasks 1 to 5`."""
    first, last = statement.first_task, statement.last_task
    span = f"task {first}" if first == last else f"tasks {first} to {last}"
    return statement.over.replace("{span}", span)
