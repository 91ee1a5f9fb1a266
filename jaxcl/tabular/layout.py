"""Which of a file's columns are features, and which rows form each window."""

import bisect
import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxcl.errors import InputError
from jaxcl.tables import columns, dates
from jaxcl.tables.headings import loose_name
from jaxcl.tables.table import Table
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.periods import parse_period, time_names, window_numbers
from jaxcl.tabular.schema import Feature, Schema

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
        if calendar and wanted is False:
            raise InputError(f"{options.time!r} holds dates: give `every` a unit, such as 1d.")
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


def first_schema(table: Table, options: TableOptions, cut: Cut) -> Schema:
    """The features, by name, so that the order of the columns changes nothing."""
    roles = [n for n in (options.label, options.time, options.id) if n is not None]
    taken = [table.require(name) for name in roles]
    ignored = {table.require(name) for name in options.ignore}
    if len(set(taken)) < len(taken) or taken[0] in ignored:
        raise InputError("the label, time and id must be different columns, and the label used.")
    as_text = {table.require(name) for name in options.categorical}
    as_text |= {column for column, name in enumerate(table.names) if name in table.categorical}
    features, first = [], cut.order[: cut.edges[1]]
    for column, name in enumerate(table.names):
        if column not in taken and column not in ignored:
            if pa.types.is_nested(table.columns[column].type):
                raise InputError(
                    f"{table.path}, column {name!r} holds nested values, not numbers, text or "
                    "times. Convert it, or name it in `ignore`."
                )
            remedy = "Mend it, or name the column in `categorical` or `ignore`."
            kind = "text" if column in as_text else columns.kind(table, column, first, remedy)
            features.append(Feature(name, kind, kind))
    if not features:
        raise InputError(f"{table.path} has no column left to predict {options.label!r} from.")
    return Schema(sorted(features, key=lambda feature: (loose_name(feature.name), feature.name)))


def require_same_columns(table: Table, options: TableOptions, schema: Schema, only: bool) -> None:
    """Refuses a table that lacks a feature or, with `only`, has a column that is new."""
    features = [feature.name for feature in schema.features]
    missing = [name for name in features if table.find(name) is None]
    named = [*features, options.label, options.time, options.id, *options.ignore]
    known = {table.find(name) for name in named if name is not None}
    new = [name for column, name in enumerate(table.names) if column not in known]
    if missing or (new and only):
        changes = {"lacks": missing, "has gained": new if only else []}
        told = [f"{verb} {', '.join(map(repr, n[:10]))}" for verb, n in changes.items() if n]
        raise InputError(
            f"the columns have changed: {table.path} {' and '.join(told)}. Give it the columns "
            "that the model was made with, in any order."
            + " A new column can go in `ignore`."
            * bool(new and only)
        )


def with_settled_kind(table: Table, cut: Cut, feature: Feature) -> Feature:
    """A feature that has been empty takes the kind of the first window with a value for it."""
    if feature.kind != "empty":
        return feature

    def kind_before(edge: int) -> str:
        return columns.kind(table, table.require(feature.name), cut.order[:edge])

    def has_values_before(edge: int) -> bool:
        try:
            return kind_before(edge) != "empty"
        except InputError:
            return True  # They are mixed, which matters only in the first window that has any.

    last = bisect.bisect_left(cut.edges[:-1], True, lo=1, key=has_values_before)
    return dataclasses.replace(feature, kind=kind_before(cut.edges[last]))
