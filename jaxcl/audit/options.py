"""What `sample` and `record` take, beside the `Questions` that a folder's first batch fixes."""

import dataclasses
import datetime
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxcl.errors import InputError
from jaxcl.tables.labels import LabelRule, missing_marks

FOR_STRATA = (
    *("challenger", "positive", "segment", "cost", "alarm_above", "focus", "horizon"),
    *("require", "classes", "graded", "judge", "grade_range", "single_look"),
    *("stratified", "confidence", "date"),
)
"""Any of these makes a stratified audit."""


@dataclass(frozen=True, kw_only=True)
class ClassOptions:
    """How the cells of predicted or true classes are read."""

    missing: str | float | Sequence[str | float] = ()
    """A mark that stands for no value, as an empty cell does. The folder remembers it."""
    as_written: bool = False
    """Takes NA, pending or 0.5 for a class, and Spam and spam for two."""
    match_spellings: bool = False
    """Takes classes such as Spam and spam for one."""

    def rule(self, marks: Sequence[str] = (), classes: Collection[str] = ()) -> LabelRule:
        """With the `marks` and the `classes` that a folder remembers."""
        marks = missing_marks([*marks, *missing_marks(self.missing)])
        switches = bool(self.as_written), bool(self.match_spellings)
        return LabelRule(marks, dict.fromkeys(classes), *switches)


@dataclass(frozen=True, kw_only=True)
class BatchOptions(ClassOptions):
    """How a table of predictions is read. Each column is by default that of the last batch."""

    id: str | None = None
    """The column that tells rows apart. By default id or row, or else the rows' numbers."""
    prediction: str | None = None
    """The column of predictions. By default prediction, or the only other column."""
    confidence: str | None = None
    """A column with the model's probability for its prediction, or for one of two classes."""

    def __post_init__(self) -> None:
        for name in ("id", "prediction", "confidence"):
            if not isinstance(getattr(self, name), str | None):
                raise InputError(f"`{name}` is the name of a column: put its values in the table.")


@dataclass(frozen=True, kw_only=True)
class SampleOptions(BatchOptions):
    model_id: str | None = None
    """The model's name or version. By default that of the last batch."""
    show: str | Sequence[str] | None = None
    """A column that labellers need to see on the form. Repeat it for more. Default: as before."""
    allow_repeats: bool = False
    """Without ids: declares that rows which equal earlier ones are new."""
    stratified: bool = False
    """Starts a stratified audit, where no other option does."""
    date: str | datetime.date | None = None
    """The batch's day or month, as in 2026-03-05 or 2026-03. By default today."""


@dataclass(frozen=True, kw_only=True)
class RecordOptions(ClassOptions):
    label: str | None = None
    """The column of labels. By default label, or the only other column."""
    allow_full_loss: bool = False
    """Goes on without the missing labels, which will not come."""


def given_for(declaration: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `options` that are a dataclass's, unless they are `None`."""
    names = (field.name for field in dataclasses.fields(declaration))
    return {name: options[name] for name in names if options.get(name) is not None}
