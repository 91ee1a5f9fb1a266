"""What an audit asks. It is declared before the first draw, and fixed from then on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from jaxcl.audit.requirements import Requirement, as_texts
from jaxcl.bounds.budget import CONFIGURATIONS, Budget
from jaxcl.bounds.named_losses import POWERS, check_loss, loss_name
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
MOST_SEGMENT_COLUMNS, MOST_DECLARED_CLASSES = 4, 100
COUNTS = {"error": 2, "gain": 0.5, "f1": 0}
"""How much these count in the sharing, where any other question counts 1."""
OF_CLASSES = ("balanced_accuracy", "macro_f1")
RESTS_ON: dict[str, tuple[str, ...]] = dict.fromkeys(["recall", "f1"], ("precision", "recall"))
RESTS_ON |= dict.fromkeys(OF_CLASSES, ("classes",)) | {"grade": ("error",)}
"""The sums behind a question, if they are not just its own."""
ASKED_BY = dict.fromkeys(["precision", "recall", "f1"], "positive") | {"grade": "graded"}
ASKED_BY |= dict.fromkeys(OF_CLASSES, "classes") | {"cost": "cost", "challenger": "challenger"}
MOST_HORIZON = 10**9


@dataclass(frozen=True, kw_only=True)
class Questions:
    """The error is always asked for, and for classes, the gain over the best constant prediction.

    Each other question takes a part of the labels and of δ.
    """

    loss: str = "0-1"
    """0-1 or, for regression, absolute or squared."""
    loss_range: float | None = None
    """For regression: the value at which each row's loss is clipped."""
    challenger: str | None = None
    """A column with a second model's predictions, to be compared with the first's."""
    positive: str | int | None = None
    """The class whose precision, recall and F1 are asked for."""
    classes: Sequence[str | int] = ()
    """All the classes, to ask for the balanced accuracy and the macro F1."""
    graded: bool = False
    """The predictions are any texts, and each label is a grade: 0 or 1, unless `grade_range`."""
    grade_range: Sequence[float] | None = None
    """The lowest grade and the highest, such as 1,5."""
    judge: str | None = None
    """A column with an automatic judge's score for each text. It saves grades."""
    segment: str | Sequence[str] = ()
    """A column, or several, each value of which gets an error of its own."""
    cost: str | Mapping[str, float | str] | None = None
    """A column with what a mistake on each row costs, or a number or a column for each of
    false_positive and false_negative."""
    require: str | Sequence[str] = ()
    """What the model must meet, such as "recall>=60%". Repeat it for more. The verdict, the exit
    status and the alarm follow them all."""
    alarm_above: float | None = None
    """Raises an alarm once the error is proved to be above this."""
    focus: str | None = None
    """The question that takes most of the labels. By default the challenger, if there is one."""
    single_look: bool = False
    """The folder takes one batch and no other, and its intervals are narrower."""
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
    _weights: Mapping[str, float] | None = None
    """A folder's `weights`, which stay as they were when it was made."""

    def __post_init__(self) -> None:
        columns = [self.segment] if isinstance(self.segment, str) else self.segment
        object.__setattr__(self, "segment", tuple(dict.fromkeys(columns)))
        object.__setattr__(self, "require", as_texts(self.require))
        object.__setattr__(
            self, "classes", tuple(dict.fromkeys(map(_as_class, as_texts(self.classes))))
        )
        if self.positive is not None:
            object.__setattr__(self, "positive", _as_class(self.positive))
        self._check_grades()
        check_loss(self.loss, self.loss_range)
        Settings(delta=self.delta, configurations=self.configurations)
        require_count("recent", self.recent)
        require_count("horizon", self.horizon, maximum=MOST_HORIZON)
        self._check_columns()
        self._check_classes()
        if self.focus is not None:
            require_choice("focus", self.focus, [*self.answered, "none"])
        self.requirements()
        if self.alarm_above is not None:
            self.require_risk("`alarm_above`", self.alarm_above)

    def _check_columns(self) -> None:
        if len(self.segment) > MOST_SEGMENT_COLUMNS:
            raise InputError(f"an audit takes at most {MOST_SEGMENT_COLUMNS} segment columns.")
        for name in (self.challenger, self.judge, *self.segment):
            if not (name is None or (isinstance(name, str) and name.strip())):
                raise InputError(
                    f"challenger, judge and segment name columns, and {name!r} names none."
                )

    def _check_grades(self) -> None:
        if not self.graded:
            if (self.judge, self.grade_range) != (None, None):
                raise InputError("`judge` and `grade_range` are for graded texts: give `graded`.")
            return
        others = "loss_range", "challenger", "positive", "cost", "alarm_above"
        if strays := [name for name in others if getattr(self, name) is not None]:
            raise InputError(
                f'`{strays[0]}` is not for grades. Drop it. A limit is written like "grade>=0.8", '
                "in `require`."
            )
        if self.grade_range is not None:
            ends = self.grade_range if isinstance(self.grade_range, Sequence) else ()
            is_pair = len(ends) == 2 and all(isinstance(end, Real) for end in ends)
            if not (is_pair and -LARGEST_VALUE < ends[0] < ends[1] < LARGEST_VALUE):
                raise InputError("`grade_range` is the lowest grade and the highest, such as 1,5.")
            object.__setattr__(self, "grade_range", tuple(map(float, ends)))

    def _check_classes(self) -> None:
        count = len(self.classes)
        if count and (
            self.is_regression or not all(self.classes) or not 1 < count <= MOST_DECLARED_CLASSES
        ):
            raise InputError(
                f"`classes` lists from 2 to {MOST_DECLARED_CLASSES} of them, for the 0-1 loss only."
            )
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

    def requirements(self, more: str | Sequence[str] = ()) -> list[Requirement]:
        """The folder's own and some `more`, checked."""
        return list(dict.fromkeys(map(self._checked, (*self.require, *as_texts(more)))))

    def _checked(self, text: str) -> Requirement:
        question, sign, limit = Requirement.of(text)
        column, has_value, value = map(str.strip, question.partition("="))
        if column in self.segment and (has_value or column not in self.answered):
            question = column + f"={label_text(value)}" * bool(has_value)
        else:
            question = "_".join(question.lower().replace("-", " ").split())
            if question not in self.answered and (
                option := ASKED_BY.get(question, has_value and "segment")
            ):
                raise InputError(f"the requirement {text!r} needs an audit made with `{option}`.")
            require_choice("question", question, [*self.answered, *self.segment])
        low, high = self.range_of(question)
        if not low <= limit <= high:
            advice = " Write 5% as 5% or 0.05." * (self.unit_of(question) == SHARE)
            raise InputError(f"the limit in {text!r} is outside [{low:g}, {high:g}].{advice}")
        return Requirement(question, sign, limit)

    def range_of(self, question: str) -> tuple[float, float]:
        if self.graded:
            return self.grades
        largest = math.inf if question == "cost" else self.largest
        return -largest if question in ("challenger", "gain") else 0.0, largest

    def unit_of(self, question: str) -> str:
        is_number = self.grade_range if self.graded else self.is_regression or question == "cost"
        return "" if is_number else SHARE

    def require_risk(self, name: str, value: object) -> None:
        if self.graded:
            middle = sum(self.grades) / 2
            raise InputError(f'{name} is not for grades: give `require` "grade>={middle:g}", say.')
        if isinstance(value, str) and {"<", ">"} & set(value):
            raise InputError(f"{name} is a number. Give {value!r:.40} as `require`.")
        if not (isinstance(value, Real) and 0 <= float(value) <= self.largest):
            raise InputError(
                f"{name} {value!r} is no number in [0, {self.largest:g}]. Write 5% as 0.05."
            )

    def in_words(self, question: str) -> str:
        """What an answer to it is of. A segment is `column=value`."""
        error = "mean grade" if self.graded else "loss" if self.is_regression else "error"
        capped = f"mean {self.loss} error (capped at {self.largest:g})"
        titles = {
            "error": capped if self.is_regression else "error rate",
            "cost": "cost of mistakes, per row",
            "precision": f"precision of “{self.positive}”",
            "recall": f"recall of “{self.positive}”",
            "f1": f"F1 of “{self.positive}”",
            "balanced_accuracy": "balanced accuracy",
            "macro_f1": "macro F1",
            "gain": "gain in accuracy over the best constant prediction",
            "grade": error,
            "challenger": f"challenger's {error} less the model's",
        }
        column, _, value = question.partition("=")
        return titles.get(question, f"{error} where {column} is “{value}”")

    @property
    def is_regression(self) -> bool:
        """Whether labels are numbers. A grade's loss is its distance from the highest."""
        return self.graded or self.loss in POWERS

    @property
    def power(self) -> int:
        return POWERS.get(self.loss, 1)

    @property
    def grades(self) -> tuple[float, float]:
        low, high = self.grade_range or (0.0, 1.0)
        return low, high

    @property
    def main(self) -> str:
        """The question that is always asked."""
        return "grade" if self.graded else "error"

    @property
    def loss_name(self) -> str:
        return (
            "shortfall from the top grade" if self.graded else loss_name(self.loss, self.loss_range)
        )

    @property
    def first_classes(self) -> list[str]:
        """Those that are declared, in the order of their codes."""
        return [
            str(each) for each in dict.fromkeys([self.positive, *self.classes]) if each is not None
        ]

    @property
    def largest(self) -> float:
        return float(self.loss_range or self.grades[1] - self.grades[0])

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
    def answered(self) -> list[str]:
        """The questions, with all segments as one."""
        names = {"error": [self.main], "classes": OF_CLASSES}
        return [name for own in self._weights or self._counts for name in names.get(own, [own])]

    @property
    def _counts(self) -> dict[str, float]:
        is_asked = {
            "error": True,
            "cost": self.cost is not None,
            **dict.fromkeys(["precision", "recall", "f1"], self.positive is not None),
            "classes": bool(self.classes),
            "segment": bool(self.segment),
            "challenger": self.challenger is not None,
            "gain": not self.is_regression,
        }
        return {name: COUNTS.get(name, 1) for name in is_asked if is_asked[name]}

    @property
    def weights(self) -> Mapping[str, float]:
        """The share of the labels and of δ that each question's own sums take."""
        if self._weights:
            return self._weights
        counts, focus = self._counts, self.focus or "challenger"
        favoured = RESTS_ON.get(focus, (focus,)) if focus in self.answered else ()
        rest = sum(count for name, count in counts.items() if name not in favoured)
        own = FOCUS * bool(favoured) if rest else 1
        return {
            name: own / len(favoured) if name in favoured else (1 - own) * count / rest
            for name, count in counts.items()
        }


def _as_class(value: object) -> str:
    text = label_text(value)
    return text.lower() if text.lower() in ("true", "false") else text
