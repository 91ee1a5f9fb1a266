"""What a table's columns mean, and how its rows are cut into tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxcl.bounds.named_losses import POWERS, check_loss
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.tables.labels import missing_marks
from jaxcl.tabular.periods import parse_period

MAX_CAPACITY = 4096


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The options of a stream over a table. Every column not named here is a feature."""

    label: str
    """The column to predict."""
    time: str | None = None
    """A column of dates or numbers that orders the rows."""
    every: str | None = None
    """The length of a window: `30min`, `6h`, `1d`, `2w`, `1mo`, `1y`, or a number."""
    rows_per_task: int | None = None
    """Cuts the table into windows of so many rows."""
    labelled: int | None = None
    """This many random rows of each window are its sample, and no other label is used."""
    id: str | None = None
    """A column that tells rows apart, so that one given twice is refused."""
    ignore: Sequence[str] = ()
    """Columns that are not features."""
    categorical: Sequence[str] = ()
    """Columns whose numbers are names, such as postcodes."""
    missing: str | Sequence[str] = ()
    """Marks that stand for no label, as an empty cell does."""
    as_written: bool = False
    """Declares that labels such as `NA` or `pending` are classes."""
    date_order: str | None = None
    """`dmy` or `mdy`, for dates that could be either."""
    loss: str = "0-1"
    """`0-1` or, for regression, `absolute` or `squared`, clipped to `loss_range`."""
    loss_range: float | None = None
    """For regression: the value at which the loss is clipped."""
    protocol: str = "holdout"
    """`holdout` scores a window before it trains on it. `self` scores half of it, in blocks."""
    max_classes: int = 32
    """There is room for so many classes."""
    max_categories: int = 32
    """So many are told apart in each column. Later ones are treated as one."""
    time_features: bool = False
    """Adds the hour and the weekday of `time` as features.

    They follow the time's own clock, so give every batch in one time zone. A file to predict then
    needs that column too.
    """

    def __post_init__(self) -> None:
        for name in ("ignore", "categorical"):
            names = getattr(self, name)
            object.__setattr__(self, name, (names,) if isinstance(names, str) else tuple(names))
        object.__setattr__(self, "missing", missing_marks(self.missing))
        for name in ("rows_per_task", "labelled"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        for name in ("max_classes", "max_categories"):
            require_count(name, getattr(self, name), minimum=2)
            if getattr(self, name) > MAX_CAPACITY:
                raise InputError(f"{name} is above the limit of {MAX_CAPACITY:,}.")
        require_choice("protocol for a table", self.protocol, ("holdout", "self"))
        if self.date_order is not None:
            require_choice("date order", self.date_order, ("dmy", "mdy"))
        if self.every is not None:
            parse_period(self.every)
            if self.time is None or self.rows_per_task is not None:
                raise InputError("`every` goes with `time=COLUMN`, and not with `rows_per_task`.")
        if self.time_features and self.time is None:
            raise InputError("`time_features` goes with `time=COLUMN`.")
        check_loss(self.loss, self.loss_range)

    @property
    def is_regression(self) -> bool:
        return self.loss in POWERS

    @property
    def views(self) -> int:
        """The inputs for each number. Only a random subset lets its own window scale a second."""
        return 1 if self.labelled is None else 2


TABLE_OPTIONS = tuple(TableOptions.__dataclass_fields__)


def table_options(given: Mapping[str, Any]) -> TableOptions:
    if given.get("label") is None:
        raise InputError("name the column to predict with `label=COLUMN`.")
    return TableOptions(**given)
