"""What a stratified audit states: answers, an alarm and a verdict."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from jaxcl.bounds.certificate import Certificate
from jaxcl.bounds.premises import Premise
from jaxcl.bounds.statement import Statement

PREMISES = (
    Premise(
        1,
        "The rows to label were drawn at random, and every row that matters had a chance.",
        "checked",
        "Nothing is assumed of the rows: they may drift, and depend on one another.",
    ),
    Premise(
        2,
        "The questions, and each row's chance, were fixed before the draw.",
        "checked",
        "They are stored, and never computed again.",
    ),
    Premise(
        3,
        "The predictions were fixed before anyone could know which rows would be labelled.",
        "checked",
        "The draw used the system's entropy.",
    ),
    Premise(
        4,
        "The labels are true, and the predictions are those that the model made.",
        "declared",
        "The draw changed no row's outcome, and labels were not rechecked only where the model "
        "seemed wrong.",
    ),
    Premise(
        5,
        "Every batch was submitted.",
        "declared",
        "No batch or folder was dropped, or redone, because of its result.",
    ),
)
KNOWN_SEED = PREMISES[2]._replace(
    status="declared",
    detail="The seed could be known, so it is assumed that no batch was made to suit it.",
)


@dataclass(frozen=True, kw_only=True)
class StratifiedCertificate(Certificate):
    def as_dict(self) -> dict[str, Any]:
        settings = dataclasses.asdict(self.settings) | {"bound": "stratified"}
        return super().as_dict() | {"bound": "stratified", "settings": settings}


@dataclass(frozen=True, kw_only=True)
class Answer(Statement):
    """One question's true value over some tasks lies from `lower` to `upper`.

    Its `estimate` is `None` without any label, or for a recall when no positive has been seen.
    """

    question: str
    """Such as `error`, `gain`, `recall` or `grade`, or a segment as `column=value`."""
    lower: float = field()
    upper: float = field()
    first_task: int
    last_task: int
    rows: int
    """How many rows the figure is over."""
    model_id: str | None = None
    """If all these tasks had the same."""

    def as_dict(self) -> dict[str, Any]:
        """The fields of every statement, and this one's own."""
        own = {"question": self.question, "rows": self.rows, "model_id": self.model_id}
        return super().as_dict() | own


class Alarm(NamedTuple):
    """Whether a figure, from some task to the latest, is proved to be past `threshold`."""

    threshold: float
    """The audit's `alarm_above`, or a requirement's limit."""
    raised: bool
    """Whether it stands at the end of the evidence, or later."""
    since: int | None
    """If so, the task from which the evidence is strongest. That start is itself no proof."""
    tasks: list[int]
    """Every task after which it stands, given the labels now in hand."""
    question: str
    sign: str
    """How the figure should compare with the threshold, such as `<=`."""
    reach: dict[int, float | None]
    """If it is silent: the figure that would probably have raised it, had it held over so many of
    the latest tasks. `None` if no figure would have. It is an estimate, and no proof."""

    def __bool__(self) -> bool:
        return self.raised


class Check(NamedTuple):
    """One requirement's part in a verdict."""

    question: str
    sign: str
    limit: float
    outcome: Literal["good", "bad", "undecided"]
    labels_needed: int | None = None


class Verdict(NamedTuple):
    """Whether the recent tasks are proved `good` or `bad` by the requirements, or `undecided`."""

    outcome: Literal["good", "bad", "undecided"]
    max_risk: float | None
    """The limit on the error that was given apart, if any was."""
    labels_needed: int | None = None
    """If undecided: roughly how many more would settle it, where that can be said."""
    stale: bool = False
    """Whether it is undecided for want of recent evidence. Then those labels wait already."""
    checks: tuple[Check, ...] = ()

    def __bool__(self) -> bool:
        """True only if `good`. As a tuple, a bad verdict would pass an `if`."""
        return self.outcome == "good"


class LabelCounts(NamedTuple):
    """The rows that were drawn are `received`, `waiting` or `given_up`."""

    drawn: int
    received: int
    waiting: int
    given_up: int
    corrected: int
    ignored: int
    """Rows of the label files taken that had not been drawn."""
