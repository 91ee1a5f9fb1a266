"""Which of a file's rows form each window."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxcl.errors import InputError
from jaxcl.tables import columns, dates
from jaxcl.tables.table import Table
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.periods import parse_period, time_names, window_numbers

MAX_WINDOWS = 100_000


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
        times, calendar = columns.times(
            table, table.require(options.time), options.date_order, calendar=wanted
        )
        order = np.argsort(times, kind="stable")
    numbers = np.arange(len(table)) // min(options.rows_per_task or len(table), len(table))
    if times is not None and period is not None:
        numbers = window_numbers(times[order], period)
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    if len(starts) > MAX_WINDOWS:
        raise InputError(
            f"{table.path} would give {len(starts):,} tasks, and the limit is {MAX_WINDOWS:,}. "
            "Use longer windows."
        )
    if times is None:
        names = [f"row {start + 1}" for start in starts]
    else:
        names = time_names(times[order[starts]], calendar)
    empty = int(numbers[-1]) + 1 - len(starts)
    return Cut(order, np.append(starts, len(table)), times, names, empty)


def calendar_warnings(table: Table, options: TableOptions, cut: Cut) -> list[str]:
    """Days are UTC's, which may group the rows otherwise than the days of their own clocks."""
    if options.every is None or options.time is None or cut.times is None:
        return []
    if not (period := parse_period(options.every)).follows_calendar:
        return []
    try:
        local = (cut.times + dates.offsets(table.columns[table.require(options.time)]))[cut.order]
    except pa.ArrowInvalid:
        return [f"the time zone of {options.time!r} is unknown here. Days are UTC's."]
    starts = np.flatnonzero(np.diff(window_numbers(local, period))) + 1
    if not len(differing := np.setxor1d(starts, cut.edges[1:-1])):
        return []
    return [
        f"windows begin at midnight UTC, so some split or join the local days of {options.time!r}, "
        f"first at row {table.rows[cut.order[differing[0]]]}. To cut by the local calendar, save "
        "the local times without their time zone or offset."
    ]
