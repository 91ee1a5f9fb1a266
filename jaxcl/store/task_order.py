"""What a ledger file's tasks are called, and in which order they happened.

Task numbers and dates put the rows in order. Anything else that looks like a count of time can
only cast doubt on it, since a doubt costs a window and a wrong order certifies the wrong tasks.
"""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.store.files import original_text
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


class Dates(NamedTuple):
    heading: str
    readings: list[np.ndarray]
    """More than one if the day and the month could be either way round."""
    orders_rows: bool
    """False under a heading such as `reviewed`, which need not be the task's own date."""


class Count(NamedTuple):
    heading: str
    values: np.ndarray
    """NaN where a row has none."""
    counts_time: bool
    """False for numbers that may be names or durations, which tell only by running backwards."""


def read_labels(table: Table, column: int) -> tuple[list[str], list[int] | None, list[str]]:
    """The labels, the rows in the order of their numbers if they are numbered, and warnings."""
    labels = [original_text(cell) for cell in table.text(column).to_numpy()]
    numbers = [int(match[1]) if (match := WHOLE.fullmatch(label)) else None for label in labels]
    numbered = [number for number in numbers if number is not None]
    if len(numbered) < len(labels):
        for row, label in enumerate(labels):
            if not label:
                raise table.error(row, column, "the cell is empty. Name the task.")
            if numbers[row] is None and (numbered or normal_name(label) in SUMMARIES):
                problem = "is not a task like the others. Remove any row of totals or notes."
                raise table.error(row, column, f"{label[:40]!r} {problem}")
        return labels, None, []

    order = sorted(range(len(labels)), key=numbered.__getitem__)
    gaps = ((a, b) for a, b in itertools.pairwise(numbered[row] for row in order) if b > a + 1)
    warnings = [
        f"{table.path} goes from task {before} to task {after}. The certificate holds only if "
        "no task was left out because of its result."
        for before, after in itertools.islice(gaps, 1)
    ]
    return list(map(str, numbered)), order, warnings


def rows_in_time(
    table: Table, task: int | None, others: Collection[int], numbered: list[int] | None
) -> tuple[list[int], str | None]:
    """The rows from the oldest to the newest, and the reason if that order is in doubt.

    `task` is the column of labels, unless they are plain numbers. `numbered` is the order that
    the file states outright, if it does.
    """
    places = [*([] if task is None else [task]), *(c for c in others if _has_text(table, c))]
    words = {c: ["task"] if c == task else _words(table.names[c]) for c in places}
    found = {column: _dates(table, column, words[column]) for column in places}
    dates = [each for each in found.values() if each and np.ptp(each.readings[0]) > 0]
    leading = [each for each in dates if each.orders_rows]
    order, doubt = (np.array(numbered), None) if numbered else _by_dates(leading, len(table))

    is_stated = bool(numbered or leading)
    undated = {column: words[column] for column in places if found[column] is None}
    doubts = _doubts(table, order, dates, undated, task, is_stated)
    if (doubt := doubt or next(doubts, None)) and not numbered:
        own = None if task is None else found[task]
        is_plain = own is not None and len(own.readings) == 1
        order = np.argsort(own.readings[0], kind="stable") if own and is_plain else np.sort(order)
    return order.tolist(), doubt


def _has_text(table: Table, column: int) -> bool:
    """Parquet's lists and bytes have none."""
    with suppress(InputError):
        return table.text(column) is not None
    return False


def _words(heading: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading[:200]).lower()
    return re.findall(r"[^\W\d_]+", spaced) or [""]


def _is_about(words: list[str], topics: set[str]) -> bool:
    """Whether a heading names one of the topics and nothing else, unlike `batch size`."""
    return not topics.isdisjoint(words) and set(words) <= topics | TIME_WORDS | ROW_WORDS | FILLERS


def _dates(table: Table, column: int, words: list[str]) -> Dates | None:
    first, is_likely = table.cell(0, column)[:100], _is_about(words, TIME_WORDS)
    if NUMBER_LIKE.fullmatch(first) and not re.fullmatch(r"\d+\.\d+\.\d+", first):
        is_named = words[-1] in DATE_WORDS | {"at"} or not PLAINLY_DATES.isdisjoint(words)
        if not (is_named or _is_about(words, DATE_WORDS) or COMPACT_DATE.fullmatch(first)):
            return None
    elif not COULD_BE_DATE.search(first):
        return None

    def read(source: Table, date_order: str | None) -> list[np.ndarray]:
        with suppress(InputError):
            return [columns.times(source, column, date_order, calendar=True).values]
        return []

    if not (readings := read(table, None)):
        readings = read(table, "dmy") + read(table, "mdy")
        if readings and re.match(SHORT_DATE, first):
            cells = list(table.columns)
            cells[column] = pc.replace_substring_regex(table.text(column), SHORT_DATE, r"20\0")
            readings += read(dataclasses.replace(table, columns=cells), None)
    return Dates(table.names[column], readings, is_likely) if readings else None


def _by_dates(dates: list[Dates], rows: int) -> tuple[np.ndarray, str | None]:
    as_listed = np.arange(rows)
    for each in dates:
        if len(each.readings) == 1 and len(np.unique(each.readings[0])) == rows:
            return np.argsort(each.readings[0]), None
    order = as_listed
    for heading, readings, _ in dates:
        order, *rest = (np.argsort(reading, kind="stable") for reading in readings)
        if any((other != order).any() for other in rest):
            return as_listed, f"the day and the month in {heading!r} could be either way round"
        if len(np.unique(readings[0])) < rows and (order != as_listed).any():
            return as_listed, f"{heading!r} is not in order, and some rows share a date"
    return order, None


def _doubts(
    table: Table,
    order: np.ndarray,
    dates: list[Dates],
    undated: dict[int, list[str]],
    task: int | None,
    is_stated: bool,
) -> Iterator[str]:
    basis = "the task numbers or other dates" if is_stated else "the order of the rows"
    for heading, readings, _ in dates:
        if all((np.diff(reading[order]) < 0).any() for reading in readings):
            yield f"the dates in {heading!r} disagree with {basis}"
    for column, words in undated.items():
        is_date = not PLAINLY_DATES.isdisjoint(words)
        is_time = is_date or words[-1] in COUNT_WORDS or _is_about(words, TIME_WORDS)
        # A data frame's index runs backwards once a newest-first file has been sorted.
        if not (is_time or (not is_stated and _is_about(words, ROW_WORDS))):
            continue
        count = _count(table, column, words, column == task)
        if count is None:
            if is_date and not is_stated and len(table.text(column).unique()) > 1:
                yield f"{table.names[column]!r} cannot be read as dates"
            continue
        values = count.values[order][~np.isnan(count.values[order])]
        if _runs_backwards(values):
            yield f"{count.heading!r} runs backwards"
        elif count.counts_time and not is_stated and not _runs_forwards(values):
            yield f"{count.heading!r} is not in order"


def _count(table: Table, column: int, words: list[str], is_task: bool) -> Count | None:
    heading = table.names[column]
    counts_time = not is_task and _is_about(words, PLAINLY_DATES | COUNT_WORDS)
    if not is_task:
        with suppress(InputError):
            values = columns.numbers(table, column)
            # Epochs or steps that repeat may be how many each task took.
            is_place = len(np.unique(values)) == len(values) or _is_about(words, CALENDAR_WORDS)
            return Count(heading, values, counts_time and is_place and not (values % 1 > 0).any())
    cells = table.text(column).combine_chunks().dictionary_encode()
    parsed = [_numbers_in(text) for text in cells.dictionary.to_pylist()]
    shapes = Counter(shape for shape, numbers in parsed if numbers)
    if not shapes or (usual := shapes.most_common(1)[0])[1] < min(len(parsed) / 2, 3):
        return None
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
    return Count(heading, values[cells.indices.to_numpy()], counts_time)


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


def _runs_backwards(values: np.ndarray) -> bool:
    falls, rises = np.count_nonzero(np.diff(values) < 0), np.count_nonzero(np.diff(values) > 0)
    mostly_falls = falls >= 4 * (rises + 1)
    return bool(mostly_falls or (not _runs_forwards(values) and _runs_forwards(values[::-1])))
