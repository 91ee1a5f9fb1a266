"""Rows of a data table that are not data: repeated headers, totals and footnotes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables.headings import normal_name
from jaxcl.tables.spellings import AVERAGES, TOTALS, has_digit_first, is_word
from jaxcl.tables.table_file import Grid

LAST_ROWS_CHECKED = 3
# A joined file keeps its byte-order mark, which then hides the opening quotation mark.
AROUND_A_HEADING = '\ufeff"'


def without_repeated_headers(path: Path, grid: Grid) -> Grid:
    """Files joined end to end repeat their header. In one column, that could be a value."""
    if len(grid.names) < 2:
        return grid
    repeats = np.arange(len(grid.rows))
    for cells in grid.columns:
        cells = cells if len(repeats) == len(cells) else cells.take(repeats)
        is_heading = pc.is_in(pc.utf8_trim(cells, AROUND_A_HEADING), pa.array(grid.names))
        repeats = repeats[np.asarray(is_heading, bool)]
        if not len(repeats):
            return grid
    found = [
        pc.utf8_trim(cells.take(repeats), AROUND_A_HEADING).to_pylist() for cells in grid.columns
    ]
    kept = np.ones(len(grid.rows), bool)
    for row, *record in zip(repeats, *found, strict=True):
        kept[row] = record != grid.names
        if kept[row] and set(record) == set(grid.names):
            raise InputError(
                f"{path}, row {grid.rows[row]} repeats the header in another order. Give every "
                "part of the file the same order of columns."
            )
    for place, cells in enumerate(grid.columns):  # In place, to hold one copy at a time.
        grid.columns[place] = cells.filter(kept)
    return grid._replace(rows=grid.rows[kept])


def refuse_totals_and_notes(path: Path, grid: Grid) -> None:
    """They are refused, not dropped, since they might be data after all."""
    count = len(grid.rows)
    if count < 2 or not grid.columns:
        return
    labels = pa.array(sorted({*TOTALS, "grand total"}))
    first_total = pc.index(pc.is_in(pc.ascii_lower(grid.columns[0]), labels), True).as_py()
    last_rows = range(max(1, count - LAST_ROWS_CHECKED), count)
    for row in [first_total] * (first_total >= 0) + list(last_rows):
        record = [cells[row].as_py() for cells in grid.columns]
        place = next((place for place, cell in enumerate(record) if cell), 0)
        if _is_not_data(grid.columns[place], row, record[place], record[place + 1 :]):
            raise InputError(
                f"{path}, row {grid.rows[row]}, column {grid.names[place]!r}: "
                f"{record[place][:40]!r} seems to begin a row of totals or notes. Remove that row."
            )


def _is_not_data(column: pa.ChunkedArray, row: int, label: str, rest: list[str]) -> bool:
    if not is_word(label) or not rest or any(map(is_word, rest)):
        return False
    among_numbers = has_digit_first(column[int(row == 0)].as_py())
    if not among_numbers and pc.sum(pc.equal(column, label)).as_py() > 1:
        return False  # A category of that name.
    if normal_name(label) in TOTALS:
        return among_numbers or row == len(column) - 1 or not all(rest)
    if normal_name(label) in AVERAGES:
        return among_numbers or (row == len(column) - 1 and not all(rest))
    is_alone = len(rest) > 1 and not any(rest)
    return is_alone and (among_numbers or label.startswith("#") or (len(rest) > 2 and " " in label))
