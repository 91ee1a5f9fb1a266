"""What an audit asks. It is declared before the first draw, and fixed from then on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from jaxcl.bounds.budget import CONFIGURATIONS, Budget
from jaxcl.bounds.named_losses import POWERS, check_loss
from jaxcl.bounds.rounding import SHARE
from jaxcl.bounds.settings import Settings
from jaxcl.errors import InputError, require_choice, require_count, require_positive
from jaxcl.tables.labels import label_text

FALSE_POSITIVE, FALSE_NEGATIVE, OTHER = KINDS_OF_MISTAKE = (
    "false_positive",
    "false_negative",
    "other",
)
FOCUS = 0.85
"""The share of the labels, and of δ, that goes to the question in focus."""
LARGEST_VALUE = 1e15
MOST_SEGMENT_COLUMNS = 4
MOST_HORIZON = 10**9


@dataclass(frozen=True, kw_only=True)
class Questions:
    """The error is always asked for. Each other question takes a part of the labels and of δ."""

    loss: str = "0-1"
    """0-1 or, for regression, absolute or squared."""
    loss_range: float | None = None
    """For regression: the value at which each row's loss is clipped."""
    challenger: str | None = None
    """A column with a second model's predictions, to be compared with the first's."""
    positive: str | int | None = None
    """The class whose precision and recall are asked for."""
    segment: str | Sequence[str] = ()
    """A column, or several, each value of which gets an error of its own."""
    cost: str | Mapping[str, float | str] | None = None
    """A column with what a mistake on each row costs, or a number or a column for each of
    false_positive and false_negative."""
    alarm_above: float | None = None
    """Raises an alarm once the error is proved to be above this."""
    focus: str | None = None
    """The question that takes most of the labels. By default the challenger, if there is one."""
    delta: float = 0.05
    """The probability that anything the folder ever states is wrong."""
    configurations: int = 1
    """How many folders are tried on the same labels. They share delta."""
    recent: int = 30
    """How many tasks the recent window has."""
    horizon: int = 1000
    """How many batches are planned. Until then, recent windows and the alarm stay sharp."""
    bound: str | None = None
    """For a uniform audit: anytime (the default) or, if every row is labelled, eq1 or hoeffding."""
    lam: float | None = None
    """For the bounds eq1 and hoeffding: the paper's lambda."""

    def __post_init__(self) -> None:
        columns = [self.segment] if isinstance(self.segment, str) else self.segment
        object.__setattr__(self, "segment", tuple(dict.fromkeys(columns)))
        if self.positive is not None:
            text = label_text(self.positive)
            is_truth = text.lower() in ("true", "false")
            object.__setattr__(self, "positive", text.lower() if is_truth else text)
        check_loss(self.loss, self.loss_range)
        Settings(delta=self.delta, configurations=self.configurations)
        require_count("recent", self.recent)
        require_count("horizon", self.horizon, maximum=MOST_HORIZON)
        self._check_columns()
        self._check_classes()
        if self.focus is not None:
            require_choice("focus", self.focus, [*self._asked, "none"])
        if self.alarm_above is not None:
            self.require_risk("`alarm_above`", self.alarm_above)

    def _check_columns(self) -> None:
        if len(self.segment) > MOST_SEGMENT_COLUMNS:
            raise InputError(f"an audit takes at most {MOST_SEGMENT_COLUMNS} segment columns.")
        for name in (self.challenger, *self.segment):
            if not (name is None or (isinstance(name, str) and name.strip())):
                raise InputError(f"challenger and segment name columns, and {name!r} names none.")

    def _check_classes(self) -> None:
        if self.positive is not None and (self.is_regression or not self.positive):
            raise InputError("`positive` names a class, and is for the 0-1 loss only.")
        if self.cost is None or isinstance(self.cost, str):
            return
        if not isinstance(self.cost, Mapping) or self.positive is None:
            raise InputError(
                "a cost is a column's name or, with `positive`, a cost for each of "
                f"{FALSE_POSITIVE} and {FALSE_NEGATIVE}."
            )
        for kind, cost in self.cost.items():
            require_choice("kind of mistake", kind, KINDS_OF_MISTAKE)
            if not isinstance(cost, str):
                require_positive(kind, cost, or_zero=True)
                if cost > LARGEST_VALUE:
                    raise InputError(f"{kind} is above {LARGEST_VALUE:g}. Use a larger unit.")
        if not self.cost.keys() >= {FALSE_POSITIVE, FALSE_NEGATIVE}:
            raise InputError(f"give a cost for both {FALSE_POSITIVE} and {FALSE_NEGATIVE}.")

    def require_risk(self, name: str, value: object) -> None:
        if not (isinstance(value, Real) and 0 <= float(value) <= self.largest):
            raise InputError(
                f"{name} {value!r} is no number in [0, {self.largest:g}]. Write 5% as 0.05."
            )

    def in_words(self, question: str) -> str:
        """What an answer to it is of. A segment is `column=value`."""
        error = "loss" if self.is_regression else "error"
        capped = f"mean {self.loss} error (capped at {self.largest:g})"
        titles = {
            "error": capped if self.is_regression else "error rate",
            "cost": "cost of mistakes, per row",
            "precision": f"precision of “{self.positive}”",
            "recall": f"recall of “{self.positive}”",
            "challenger": f"challenger's {error} less the model's",
        }
        column, _, value = question.partition("=")
        return titles.get(question, f"{error} where {column} is “{value}”")

    @property
    def is_regression(self) -> bool:
        return self.loss in POWERS

    @property
    def largest(self) -> float:
        return float(self.loss_range or 1)

    @property
    def budget(self) -> Budget:
        return Budget(self.delta).split(CONFIGURATIONS, self.configurations)

    @property
    def ledger_settings(self) -> Settings:
        """The certificate over all tasks and the recent one share δ."""
        shared = {name: getattr(self, name) for name in ("delta", "configurations", "lam")}
        settings = Settings(**shared, bound=self.bound or "anytime", loss_range=self.largest)
        return settings.asserting(2)

    @property
    def cost_columns(self) -> list[str]:
        costs = self.cost.values() if isinstance(self.cost, Mapping) else [self.cost]
        return [cost for cost in costs if isinstance(cost, str)]

    @property
    def _asked(self) -> list[str]:
        is_asked = {
            "error": True,
            "cost": self.cost is not None,
            "precision": self.positive is not None,
            "recall": self.positive is not None,
            "segment": bool(self.segment),
            "challenger": self.challenger is not None,
        }
        return [question for question in is_asked if is_asked[question]]

    @property
    def weights(self) -> dict[str, float]:
        """Each question's share of the labels and of δ. The error counts twice, for the gate."""
        counts = {question: 1 + (question == "error") for question in self._asked}
        focus = self.focus or "challenger"
        if focus not in counts or len(counts) == 1:
            return {question: count / sum(counts.values()) for question, count in counts.items()}
        rest = (1 - FOCUS) / (sum(counts.values()) - counts[focus])
        return {question: rest * count for question, count in counts.items()} | {focus: FOCUS}


def unit_of_question(question: str, is_regression: bool) -> str:
    return "" if is_regression or question == "cost" else SHARE
