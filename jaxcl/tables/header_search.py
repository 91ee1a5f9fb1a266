"""Finding a delimited file's separator and header, and telling a header from a row of data."""

import csv
import functools
import itertools
import re
import statistics
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables.headings import loose_name, no_such_column
from jaxcl.tables.labels import MISSING
from jaxcl.tables.spellings import is_word, numeric_places
from jaxcl.tables.table_file import Request, Table

HEADER_WITHIN_ROWS, ROWS_COMPARED, CELLS_COMPARED = 100, 30, 200
FIRST_LINES = HEADER_WITHIN_ROWS + ROWS_COMPARED
# Stands for the separator of a file with one column.
NO_SEPARATOR = "\x1f"
# Ties go to the earlier: a comma is the likeliest to stand inside a cell.
SEPARATORS = f"\t;|, {NO_SEPARATOR}"
# Text without a separator, quoted text, or a number with commas.
ONE_CELL = re.compile(
    r'[^\t;|,]*|("[^"]*")+|[-+]?[\d.]+(,\d+|(,\d{3})+(\.\d*)?)([eE][-+]?\d+)? ?%?'
)
EXCEL_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)
NUMBER = re.compile(r"[-+]?\d{0,30}[.,]?\d{1,30}([eE][-+]?\d\d?)?")


class Record(NamedTuple):
    start: int
    stop: int
    """Its lines are `lines[start:stop]`."""
    cells: list[str]
    width: int
    """The number of cells up to the last that is filled."""
    is_one_cell: bool


class Layout(NamedTuple):
    """One way to read the lines."""

    separator: str
    titles: list[Record]
    header: Record
    body: list[Record]
    has_row_names: bool = False

    @property
    def usual_cells(self) -> int:
        return statistics.mode(len(record.cells) for record in self.body or [self.header])


def split(lines: Iterable[str], separator: str, strict: bool = True) -> Any:
    trimmed = (line.rstrip(" \n") + "\n" for line in lines)
    return csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=strict)


def find_layout(request: Request, lines: list[str], separators: str) -> Layout:
    """The reading whose header has the required names, and best fits the rows below it."""
    name_of = functools.cache(request.name_of)
    if declared := lines and EXCEL_SEPARATOR_LINE.fullmatch(lines[0]):
        lines, separators = ["", *lines[1:]], declared[1].strip('"') or SEPARATORS
    if not (text := "".join(lines)).strip():
        raise InputError(f"{request.path} is empty.")
    used = [each for each in separators if each in text and each != NO_SEPARATOR]
    readings = [_layouts(lines, separator) for separator in [*used, NO_SEPARATOR]]

    def absent(layout: Layout) -> list[str]:
        cells = layout.header.cells
        return [name for name in request.required if name_of(name) not in map(name_of, cells)]

    named = [[layout for layout in layouts if not absent(layout)] for layouts in readings]
    # Where no header fits its rows, reading them will name the first that is wrong.
    unfit = (layout for layout in itertools.chain(*named) if layout.separator != " ")
    if (best := _best(named) or next(unfit, None)) is None:
        fewest = min(map(len, map(absent, itertools.chain(*readings))), default=0)
        near = [[each for each in layouts if len(absent(each)) == fewest] for layouts in readings]
        if (best := _best(near) or _best(readings)) is None:
            raise InputError(f"{request.path} has no header. Name the columns in its first row.")
        raise no_such_column(request.path, absent(best), list(filter(None, best.header.cells)))
    if not request.required and _is_data(best):
        problem = " looks like data, and there is no header above it. Add a row of columns' names."
        raise request.error(best.header.start + 1, problem)
    wanted = set(map(name_of, request.required))
    places = {place for place, cell in enumerate(best.header.cells) if name_of(cell) in wanted}
    below = numeric_places(best.body[0].cells) if best.body else []
    for title in best.titles:
        numbers = numeric_places(title.cells)
        like_a_row = len(numbers) > 1 and numbers == below and title.width == best.body[0].width
        if like_a_row or (len(places) > 1 and places <= set(numbers)):
            problem = " looks like data, but stands above the header. Move it below."
            raise request.error(title.start + 1, problem)
    return best


def _records(lines: list[str], separator: str) -> list[Record]:
    """The rows that are not blank. A title's stray quotation mark spoils only its own line."""
    records, start = [], 0
    while start < len(lines):
        reader = split(lines[start:], separator)
        try:
            cells, stop = next(reader), start + reader.line_num
        except csv.Error:
            line = lines[start][: csv.field_size_limit() - 1]
            cells, stop = next(split([line], separator, strict=False)), start + 1
        cells = [cell.strip() for cell in cells]
        if any(cells):
            width = len(cells) - next(i for i, cell in enumerate(reversed(cells)) if cell)
            is_one_cell = ONE_CELL.fullmatch("".join(lines[start:stop]).strip()) is not None
            records.append(Record(start, stop, cells, width, is_one_cell))
        start = stop
    return records


def _layouts(lines: list[str], separator: str) -> list[Layout]:
    records = _records(lines, separator)
    # Were a repeat taken for the header, the rows above it would be lost as titles.
    first_of_its_kind = {frozenset(record.cells): record for record in reversed(records)}
    is_one_column = separator != " " and all(record.width == 1 for record in records)
    layouts = [
        Layout(separator, records[:place], header, records[place + 1 : place + 1 + ROWS_COMPARED])
        for place, header in enumerate(records)
        if header.start < HEADER_WITHIN_ROWS
        and first_of_its_kind[frozenset(header.cells)] is header
        and (header.is_one_cell if separator == NO_SEPARATOR else header.cells[1:] or is_one_column)
    ]
    return [layout._replace(has_row_names=_has_row_names(layout, lines)) for layout in layouts]


def _has_row_names(layout: Layout, lines: list[str]) -> bool:
    """R writes no heading over its row names, so its header is one cell short."""
    header, body = layout.header, layout.body
    if not body or any(len(record.cells) != header.width + 1 for record in body):
        return False
    if header.width < len(header.cells) or all(record.width <= header.width for record in body):
        return False
    names = [record.cells[0] for record in body]
    if len(set(names)) < len(names):
        return False
    if all(lines[record.start].startswith('"') for record in [header, *body]):
        return True
    # An unquoted decimal comma in every row would give the same shape.
    cells = itertools.chain.from_iterable(record.cells for record in body)
    has_points = any(re.fullmatch(r"-?\d+\.\d+", cell) for cell in cells)
    return (has_points or layout.separator != ",") and all(map(str.isdigit, names))


def _fitting_rows(layout: Layout) -> list[bool]:
    width, body = layout.header.width + layout.has_row_names, layout.body
    if layout.separator == NO_SEPARATOR:
        return [record.is_one_cell for record in body]
    if layout.separator == " ":  # A sentence also splits at spaces, but unlike the rows below it.
        return [record.width == width and bool(numeric_places(record.cells)) for record in body]
    return [len(record.cells) > 1 and record.width <= width for record in body]


def _is_title(layout: Layout) -> bool:
    """Whether a better header follows, though the rows would fit this one."""
    header, body = layout.header, layout.body
    indent = next(place for place, cell in enumerate(header.cells) if cell)
    if body and 2 * (indent + sum(map(bool, header.cells))) <= sum(map(bool, body[0].cells)):
        return True
    is_prose = header.cells[0].startswith("#") or (header.width == 1 and " " in header.cells[0])
    for above, row, below in zip([header, *body[:4]], body, body[1:], strict=False):
        is_heading = row.cells != header.cells and all(map(is_word, filter(None, row.cells)))
        if is_heading and sum(map(bool, row.cells)) >= max(header.width, below.width) - 1:
            is_apart = row.start > above.stop and below.start - row.stop < row.start - above.stop
            if (is_apart or is_prose) and numeric_places(below.cells):
                return True
    return False


def _best(readings: list[list[Layout]]) -> Layout | None:
    """Of each separator's first header that most rows fit, the one that the most rows fit."""
    scored = []
    for layouts in readings:
        pairs = ((layout, _fitting_rows(layout)) for layout in layouts)
        fitting = [
            (layout, fits)
            for layout, fits in pairs
            if 2 * sum(fits) >= len(fits) and (fits or layout.separator != " ")
        ]
        if fitting:
            layout, fits = next((pair for pair in fitting if not _is_title(pair[0])), fitting[0])
            if _is_data(layout):
                layout, fits = fitting[0]
            score: float = 3 * sum(fits) - 2 * len(fits or layout.titles)
            if layout.separator == NO_SEPARATOR:
                # Any file can be read as one column, so that is the last resort.
                score -= len(fits) / 2 + 0.5
            elif layout.header.width == 1:  # The separator only ends the rows.
                score -= 0.25
            scored.append(((not _is_data(layout), score, -layout.header.start), layout))
    return max(scored, key=lambda pair: pair[0])[1] if scored else None


def _is_data(layout: Layout) -> bool:
    """Whether the header has numbers like a row's, other than a series such as 0, 1, 2."""
    cells = layout.header.cells
    places = numeric_places(cells)
    below = numeric_places(layout.body[0].cells) if layout.body else places
    unnamed = (place for place, cell in enumerate(cells) if not cell)
    is_like_below = bool(below) and set(below) <= {*places, *unnamed}
    if not is_like_below and 2 * len(places) <= len(cells):
        return False
    counts = [int(cells[i]) for i in places if cells[i].isdecimal() and len(cells[i]) < 9]
    steps = {after - before for before, after in itertools.pairwise(counts)}
    is_series = len(counts) == len(places) > 1 and steps == {1}
    return bool(places) and not is_series


def refuse_data_as_header(table: Table, repeats: int, required: Collection[str]) -> None:
    """Each column votes. `repeats` counts the rows that were left out as copies of the header."""
    is_usual_row = repeats > max(2, len(table) / 10)
    is_series, wanted, votes = _is_series(_numbers(table.names)), set(map(loose_name, required)), 0
    for name, column in zip(table.names, table.columns, strict=True):
        cells = [c for c in column[:CELLS_COMPARED].to_pylist() if c.lower() not in MISSING]
        if not cells or name.lower() in MISSING:
            continue
        if NUMBER.fullmatch(name):
            votes += min(not is_series, 1 if _is_among(name, _numbers(cells)) else -1)
        elif any(not re.search(sign, name) and _share(sign, cells) > 0.9 for sign in (r"\d", " ")):
            return  # A name, above numbers, dates or sentences.
        elif is_usual_row or pc.index(column, name).as_py() >= 0:
            votes += 1
        elif re.search(r"\d", name):
            shape = re.sub(r"\d+", r"\\d+", re.escape(name))
            votes += 1 if len(name) < 100 and _share(f"^{shape}$", cells) > 0.5 else -1
        elif loose_name(name) in wanted or 2 * len(set(cells)) <= len(cells):
            votes -= len(table.names) if loose_name(name) in wanted else 1
    if votes > 0:
        raise InputError(
            f"{table.path} seems to have no header: the row with {', '.join(table.names)[:60]!r} "
            "looks like the data below it. Add a row with the columns' names or, if these are the "
            "names, make them unlike the values."
        )


def _share(pattern: str, cells: list[str]) -> float:
    return sum(bool(re.search(pattern, cell)) for cell in cells) / len(cells)


def _numbers(cells: list[str]) -> np.ndarray:
    return np.array([float(x.replace(",", ".")) for x in cells if NUMBER.fullmatch(x)])


def _is_series(numbers: np.ndarray) -> bool:
    """Numbers that head columns: pandas' 0, 1, 2, years, or any with equal steps."""
    steps = np.diff(numbers)
    are_whole = bool(len(numbers)) and not (numbers % 1).any()
    if are_whole and (steps > 0).all() and (len(numbers) > 3 or numbers[-1] == len(numbers) - 1):
        return True
    are_years = are_whole and bool((abs(numbers - 2000) <= 100).all())
    return are_years or (len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0]))


def _is_among(heading: str, values: np.ndarray) -> bool:
    """Near the values' range, and no whole number above fractions."""
    if not len(values) or (heading.isdecimal() and (values % 1 != 0).mean() > 0.9):
        return False
    return abs(float(heading.replace(",", ".")) - np.median(values)) <= 3 * np.ptp(values) + 1
