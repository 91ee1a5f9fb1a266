"""What a ledger file's tasks are called, and in which order they happened.

Task numbers and dates put the rows in order. Anything else that looks like a count of time can
only cast doubt on it, since a doubt costs a window and a wrong order certifies the wrong tasks.
"""

import dataclasses
import itertools
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.store.files import original_text
from jaxcl.store.ledger_columns import POSITION, read_numbers, spaced_name
from jaxcl.tables import columns
from jaxcl.tables.dates import MONTHS
from jaxcl.tables.headings import normal_name
from jaxcl.tables.spellings import AVERAGES, NUMBER_LIKE, TOTALS
from jaxcl.tables.table import Table

PLAINLY_DATES = {"date", "dates", "datetime", "timestamp", "datum", "fecha", "дата", "日期", "日付"}
DATE_WORDS = PLAINLY_DATES | {"ts", "dt", "ds", "when", "created", "time", "day"}
CALENDAR_WORDS = {"day", "week", "wk", "month", "quarter", "year", "hour", "weekday", "period"}
COUNT_WORDS = CALENDAR_WORDS | {"task", "batch", "step", "round", "epoch", "iteration", "iter", "t"}
COUNT_WORDS |= {"seq", "sequence", "order", "window", "woche", "kw", "monat"}
ROW_WORDS = {"", "index", "idx", "id", "row", "unnamed", "number", "num", "no", "nr", "run"}
TIME_WORDS = DATE_WORDS | COUNT_WORDS
FILLERS = {"at", "on", "of", "utc", "local", "iso", "global", "start", "end", "ending", "starting"}
FILLERS |= {"eval", "evaluation", "evaluated", "report", "log", "logged", "recorded", "unix", "ms"}
DAYS = "monday tuesday wednesday thursday friday saturday sunday"
WEEKDAYS = {day[:n]: number for number, day in enumerate(DAYS.split(), 1) for n in (3, len(day))}
NAMED_NUMBERS = MONTHS | WEEKDAYS
ENDS_OF_CYCLES = (4, 5, 7, 12, 23, 24, 28, 29, 30, 31, 52, 53, 365, 366)
TOKEN = re.compile(r"\d{1,18}|[^\W\d_]+")
COULD_BE_DATE = re.compile(r"\d+\D+\d+\D+\d|\d{4}\D+\d|\d\D+\d{4}|[a-z]{3}\W+\d\d", re.IGNORECASE)
COMPACT_DATE = re.compile(r"20\d\d[01]\d[0-3]\d(\d{4}|\d{6})?")
SHORT_DATE = r"^\d\d-\d\d-\d\d\b"
WHOLE = re.compile(r"\+?(-?\d{1,18})(?:[.,]0{1,2})?", re.ASCII)
SUMMARIES = TOTALS | AVERAGES
Readings = list[np.ndarray]
"""A column as dates: in several ways if the day, the month or the year could come first."""


class Tasks(NamedTuple):
    labels: list[str] | None
    rows: list[int]
    """From the oldest to the newest, as the labels are."""
    doubt: str | None
    """Why that order may be wrong."""
    warnings: list[str]


def read_tasks(table: Table, places: dict[str, int], mark: str | None) -> Tasks:
    """`places` has the positions of the ledger's own columns, and `mark` is their decimal mark."""
    task, stated, warnings = places.get("task"), None, []
    labels = None if task is None else list(map(original_text, table.text(task).to_numpy()))
    if POSITION in places:
        stated = np.argsort(read_numbers(table, places[POSITION], mark), kind="stable")
    elif task is not None and labels and (numbers := _task_numbers(table, task, labels)):
        task, labels, stated = None, list(map(str, numbers)), np.argsort(numbers, kind="stable")
        gaps = ((a, b) for a, b in itertools.pairwise(sorted(numbers)) if b > a + 1)
        warnings = [
            f"{table.path} goes from task {before} to task {after}. The certificate holds only if "
            "no task was left out because of its result."
            for before, after in itertools.islice(gaps, 1)
        ]
    words = {} if task is None else {task: ["task"]}
    for column, heading in enumerate(table.names):
        if column not in places.values() and _has_text(table, column):
            words[column] = re.findall(r"[^\W\d_]+", spaced_name(heading)) or [""]
    order, doubt = _rows_in_time(table, words, task, stated)
    return Tasks(labels and [labels[row] for row in order], order.tolist(), doubt, warnings)


def _task_numbers(table: Table, column: int, labels: list[str]) -> list[int]:
    """There is one for every task, or none."""
    numbers = [int(match[1]) for match in map(WHOLE.fullmatch, labels) if match]
    for row, label in enumerate(labels if len(numbers) < len(labels) else []):
        if not label:
            raise table.error(row, column, "the cell is empty. Name the task.")
        if not WHOLE.fullmatch(label) and (numbers or normal_name(label) in SUMMARIES):
            problem = "is not a task like the others. Remove any row of totals or notes."
            raise table.error(row, column, f"{label[:40]!r} {problem}")
    return numbers


def _rows_in_time(
    table: Table, words: dict[int, list[str]], task: int | None, stated: np.ndarray | None
) -> tuple[np.ndarray, str | None]:
    """`words` has the heading of each column that may tell, and `stated` any numbered order."""
    found = {column: _dates(table, column, words[column]) for column in words}
    dates = {column: each for column, each in found.items() if each and np.ptp(each[0]) > 0}
    # A date under a heading such as `reviewed` need not be the task's own.
    leading = [(table.names[c], dates[c]) for c in dates if _is_about(words[c], TIME_WORDS)]
    order, doubt = _by_dates(leading, len(table)) if stated is None else (stated, None)
    is_sorted = stated is not None or bool(leading)
    basis = "the task numbers or other dates" if is_sorted else "the order of the rows"
    for column, readings in dates.items():
        if all((np.diff(reading[order]) < 0).any() for reading in readings):
            doubt = doubt or f"the dates in {table.names[column]!r} disagree with {basis}"
    for column in (column for column in words if not (doubt or found[column])):
        if problem := _disorder(table, column, words[column], order, column == task, is_sorted):
            doubt = f"{table.names[column]!r} {problem}"
    if doubt and stated is None:
        own = [] if task is None else found[task]
        order = np.argsort(own[0], kind="stable") if len(own) == 1 else np.sort(order)
    return order, doubt


def _has_text(table: Table, column: int) -> bool:
    """Parquet's lists and bytes have none."""
    with suppress(InputError):
        return table.text(column) is not None
    return False


def _is_about(words: list[str], topics: set[str]) -> bool:
    """Whether a heading names one of the topics and nothing else, unlike `batch size`."""
    return not topics.isdisjoint(words) and set(words) <= topics | TIME_WORDS | ROW_WORDS | FILLERS


def _dates(table: Table, column: int, words: list[str]) -> Readings:
    first = table.cell(0, column)[:100]
    if NUMBER_LIKE.fullmatch(first) and not re.fullmatch(r"\d+\.\d+\.\d+", first):
        is_named = words[-1] in DATE_WORDS | {"at"} or not PLAINLY_DATES.isdisjoint(words)
        if not (is_named or _is_about(words, DATE_WORDS) or COMPACT_DATE.fullmatch(first)):
            return []
    elif not COULD_BE_DATE.search(first):
        return []

    def read(source: Table, date_order: str | None) -> Readings:
        with suppress(InputError):
            return [columns.times(source, column, date_order, calendar=True).values]
        return []

    if not (readings := read(table, None)):
        readings = read(table, "dmy") + read(table, "mdy")
        if readings and re.match(SHORT_DATE, first):
            cells = list(table.columns)
            cells[column] = pc.replace_substring_regex(table.text(column), SHORT_DATE, r"20\0")
            readings += read(dataclasses.replace(table, columns=cells), None)
    return readings


def _by_dates(dates: list[tuple[str, Readings]], rows: int) -> tuple[np.ndarray, str | None]:
    for _, readings in dates:
        if len(readings) == 1 and len(np.unique(readings[0])) == rows:
            return np.argsort(readings[0]), None
    order = as_listed = np.arange(rows)
    for heading, readings in dates:
        order, *rest = (np.argsort(reading, kind="stable") for reading in readings)
        if any((other != order).any() for other in rest):
            return as_listed, f"the day and the month in {heading!r} could be either way round"
        if len(np.unique(readings[0])) < rows and (order != as_listed).any():
            return as_listed, f"{heading!r} is not in order, and some rows share a date"
    return order, None


def _disorder(
    table: Table, column: int, words: list[str], order: np.ndarray, is_task: bool, is_sorted: bool
) -> str | None:
    """How a column that holds no dates speaks against the `order`."""
    is_date = not PLAINLY_DATES.isdisjoint(words)
    is_time = is_date or words[-1] in COUNT_WORDS or _is_about(words, TIME_WORDS)
    # A data frame's index runs backwards once a newest-first file has been sorted.
    if not (is_time or (not is_sorted and _is_about(words, ROW_WORDS))):
        return None
    values, counts_time = _count(table, column, words, is_task)
    if values is None:
        is_needed = is_date and not is_sorted and len(table.text(column).unique()) > 1
        return "cannot be read as dates" if is_needed else None
    values = values[order][~np.isnan(values[order])]
    falls, rises = np.count_nonzero(np.diff(values) < 0), np.count_nonzero(np.diff(values) > 0)
    is_forwards = _runs_forwards(values)
    if falls >= 4 * (rises + 1) or (not is_forwards and _runs_forwards(values[::-1])):
        return "runs backwards"
    return "is not in order" if counts_time and not (is_sorted or is_forwards) else None


def _count(
    table: Table, column: int, words: list[str], is_task: bool
) -> tuple[np.ndarray | None, bool]:
    """Each row's number or NaN, and whether these surely count time, unlike names or durations."""
    counts_time = not is_task and _is_about(words, PLAINLY_DATES | COUNT_WORDS)
    if not is_task:
        with suppress(InputError):
            values = columns.numbers(table, column)
            # Epochs or steps that repeat may be how many each task took.
            is_place = len(np.unique(values)) == len(values) or _is_about(words, CALENDAR_WORDS)
            return values, counts_time and is_place and not (values % 1 > 0).any()
    cells = table.text(column).combine_chunks().dictionary_encode()
    parsed = [_numbers_in(text) for text in cells.dictionary.to_pylist()]
    shapes = Counter(shape for shape, numbers in parsed if numbers)
    if not shapes or (usual := shapes.most_common(1)[0])[1] < min(len(parsed) / 2, 3):
        return None, False
    keys = [numbers if shape == usual[0] else None for shape, numbers in parsed]
    known = sorted({key for key in keys if key})
    # A lone number, or a month with no year, keeps its value, which shows where a cycle ends.
    ranks: dict[tuple[int, ...], float] = {key: rank for rank, key in enumerate(known)}
    if len(known[0]) == 1:
        ranks = {key: key[0] for key in known}
    elif "<name>" in usual[0] and "<year>" not in usual[0]:
        ranks = {key: key[0] + rank / len(known) for key, rank in ranks.items()}
    values = np.array([ranks[key] if key else np.nan for key in keys], float)
    counts_time |= bool(set(usual[0]) & (TIME_WORDS | {"w", "q", "d", "<year>", "<name>"}))
    return values[cells.indices.to_numpy()], counts_time


def _numbers_in(label: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """A label's shape, and its numbers: any year, then any month's or day's name, then others."""
    shape, numbers = [], []
    tokens = TOKEN.findall(label[:200].lower())
    for token in tokens:
        if token.isdecimal():
            has_company = sum(each.isdecimal() or each in MONTHS for each in tokens) > 1
            is_year = has_company and len(token) == 4 and 1900 < int(token) < 2200
            shape.append("<year>" if is_year else "<number>")
            numbers.append((0 if is_year else 2, int(token)))
        elif token in NAMED_NUMBERS:
            shape.append("<name>")
            numbers.append((1 if token in MONTHS else 3, NAMED_NUMBERS[token]))
        else:
            shape.append(token)
    return tuple(shape), tuple(number for _, number in sorted(numbers, key=lambda pair: pair[0]))


def _runs_forwards(values: np.ndarray) -> bool:
    """Weeks and the like may start again, if they repeat or have reached the end of a cycle."""
    steps = np.diff(values)
    restarts, rises = np.flatnonzero(steps < 0), np.count_nonzero(steps > 0)
    if len(restarts) == 1 and values[restarts[0]] // 1 in ENDS_OF_CYCLES and values[-1] < values[0]:
        return bool(rises > 0 and values[restarts[0] + 1] < 2)
    repeats = len(np.unique(values)) <= np.count_nonzero(steps)
    return not len(restarts) or bool(repeats and 3 * len(restarts) <= rises)
