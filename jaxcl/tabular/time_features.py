"""The hour and the weekday of each row's time, as two more columns of categories."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from jaxcl.errors import InputError
from jaxcl.tables import columns, dates
from jaxcl.tables.table import Table
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.periods import FIRST_MONDAY
from jaxcl.tabular.windows import Cut

HOUR = 3600 * dates.SECOND
HOURS = [str(hour) for hour in range(24)]
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
HINT = (
    "{time!r} has times of day, which the model does not see. If the label follows the clock or "
    "the week, start with `time_features`."
)


def with_time_features(table: Table, options: TableOptions) -> Table:
    """Both are by the time's own clock, since people keep local hours."""
    if not options.time_features or options.time is None:
        return table
    column = table.require(options.time)
    try:
        times = columns.times(table, column, options.date_order, calendar=True).values
        local = times + dates.offsets(table.columns[column])
    except (InputError, pa.ArrowInvalid) as error:
        raise InputError(f"`time_features` needs dates and a known time zone: {error}") from None
    added = {
        f"hour of {options.time}": pa.array(HOURS).take(local // HOUR % 24),
        f"weekday of {options.time}": pa.array(WEEKDAYS).take(
            (local // dates.DAY - FIRST_MONDAY) % 7
        ),
    }
    for name in added:
        if table.find(name) is not None:
            raise InputError(
                f"{table.path} has a column {name!r}, as `time_features` adds. Rename it."
            )
    return replace(
        table,
        names=[*table.names, *added],
        columns=[*table.columns, *(pa.chunked_array([cells]) for cells in added.values())],
        categorical=table.categorical.union(added),
    )


def time_hints(table: Table, options: TableOptions, cut: Cut) -> list[str]:
    """For a first table whose times fall in many hours. Local midnights fall in two of UTC's."""
    if options.time_features or cut.times is None or cut.times.dtype.kind == "f":
        return []
    has_hours = len(np.unique(cut.times // HOUR % 24)) > 2 and table.find("hour") is None
    return [HINT.format(time=options.time)] * has_hours
