"""A table's column of times: which rows form each window, and their hours and weekdays."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxcl.errors import InputError
from jaxcl.tables import columns, dates
from jaxcl.tables.table import Table
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.periods import FIRST_MONDAY, parse_period, time_names, window_numbers

MAX_WINDOWS = 100_000
HOUR = 3600 * dates.SECOND
HOURS = [str(hour) for hour in range(24)]
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


class Cut(NamedTuple):
    order: np.ndarray
    """The file's rows by time, and by their place in the file where times are equal."""
    edges: np.ndarray
    """Window t is `order[edges[t] : edges[t + 1]]`. None is empty."""
    times: np.ndarray | None
    """In the file's order."""
    names: list[str]
    """Where each window begins."""
    empty_windows: int


def cut_windows(table: Table, options: TableOptions) -> Cut:
    """With neither `every` nor `rows_per_task`, the whole table is one window."""
    order, times, calendar = np.arange(len(table)), None, False
    period = None if options.every is None else parse_period(options.every)
    if options.time is not None:
        wanted = None if period is None else period.unit is not None
        column = table.require(options.time)
        times, calendar = columns.times(table, column, options.date_order, calendar=wanted)
        order = np.argsort(times, kind="stable")
    numbers = np.arange(len(table)) // min(options.rows_per_task or len(table), len(table))
    if times is not None and period is not None:
        numbers = window_numbers(times[order], period)
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    if len(starts) > MAX_WINDOWS:
        limit = f"and the limit is {MAX_WINDOWS:,}. Use longer windows."
        raise InputError(f"{table.path} would give {len(starts):,} tasks, {limit}")
    if times is None:
        names = [f"row {start + 1}" for start in starts]
    else:
        names = time_names(times[order[starts]], calendar)
    empty = int(numbers[-1]) + 1 - len(starts)
    return Cut(order, np.append(starts, len(table)), times, names, empty)


def time_warnings(table: Table, options: TableOptions, cut: Cut, is_first: bool) -> Iterator[str]:
    if options.time is None or cut.times is None:
        return
    # Days are UTC's, which may group the rows otherwise than the days of their own clocks.
    if options.every is not None and (period := parse_period(options.every)).follows_calendar:
        try:
            local = cut.times + dates.offsets(table.columns[table.require(options.time)])
        except pa.ArrowInvalid:
            local = cut.times
            yield f"the time zone of {options.time!r} is unknown here. Days are UTC's."
        starts = np.flatnonzero(np.diff(window_numbers(local[cut.order], period))) + 1
        for place in np.setxor1d(starts, cut.edges[1:-1])[:1]:
            yield (
                "windows begin at midnight UTC, so some split or join the local days of "
                f"{options.time!r}, first at row {table.rows[cut.order[place]]}. To cut by the "
                "local calendar, save the local times without their time zone or offset."
            )
    may_gain = is_first and not options.time_features and table.find("hour") is None
    # Local midnights fall in two of UTC's hours.
    if may_gain and cut.times.dtype.kind != "f" and len(np.unique(cut.times // HOUR % 24)) > 2:
        yield (
            f"{options.time!r} has times of day, which the model does not see. If the label "
            "follows the clock or the week, start with `time_features`."
        )


def with_time_features(table: Table, options: TableOptions) -> Table:
    """Adds the hour and the weekday, by the time's own clock, since people keep local hours."""
    if not options.time_features or options.time is None:
        return table
    column = table.require(options.time)
    try:
        times = columns.times(table, column, options.date_order, calendar=True).values
        local = times + dates.offsets(table.columns[column])
    except (InputError, pa.ArrowInvalid) as error:
        raise InputError(f"`time_features` needs dates and a known time zone: {error}") from None
    hours, days = local // HOUR % 24, (local // dates.DAY - FIRST_MONDAY) % 7
    added = {
        f"hour of {options.time}": pa.chunked_array([HOURS]).take(hours),
        f"weekday of {options.time}": pa.chunked_array([WEEKDAYS]).take(days),
    }
    for name in (name for name in added if table.find(name) is not None):
        raise InputError(f"{table.path} has a column {name!r}, as `time_features` adds. Rename it.")
    names, cells = [*table.names, *added], [*table.columns, *added.values()]
    return replace(table, names=names, columns=cells, categorical=table.categorical.union(added))
