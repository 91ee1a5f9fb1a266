"""Rows of a data table that are not data: repeated headers, totals and footnotes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables.headings import normal_name
from jaxcl.tables.spellings import AVERAGES, TOTALS, has_digit_first, is_word
from jaxcl.tables.table_file import Table

LAST_ROWS_CHECKED = 3
# A joined file keeps its byte-order mark, which then hides the opening quotation mark.
AROUND_A_HEADING = '\ufeff"'


def without_repeated_headers(table: Table) -> Table:
    """Files joined end to end repeat their header. In one column, that could be a value."""
    if len(table.names) < 2:
        return table
    repeats = np.arange(len(table))
    for cells in table.columns:
        cells = cells if len(repeats) == len(cells) else cells.take(repeats)
        is_heading = pc.is_in(pc.utf8_trim(cells, AROUND_A_HEADING), pa.array(table.names))
        repeats = repeats[np.asarray(is_heading, bool)]
        if not len(repeats):
            return table
    found = [
        pc.utf8_trim(cells.take(repeats), AROUND_A_HEADING).to_pylist() for cells in table.columns
    ]
    kept = np.ones(len(table), bool)
    for row, *record in zip(repeats, *found, strict=True):
        kept[row] = record != table.names
        if kept[row] and set(record) == set(table.names):
            raise InputError(
                f"{table.path}, row {table.rows[row]} repeats the header in another order. Give "
                "every part of the file the same order of columns."
            )
    for place, cells in enumerate(table.columns):  # In place, to hold one copy at a time.
        table.columns[place] = cells.filter(kept)
    return replace(table, rows=table.rows[kept])


def refuse_totals_and_notes(table: Table) -> None:
    """They are refused, not dropped, since they might be data after all."""
    count = len(table)
    if count < 2 or not table.columns:
        return
    labels = pa.array(sorted({*TOTALS, "grand total"}))
    first_total = pc.index(pc.is_in(pc.ascii_lower(table.columns[0]), labels), True).as_py()
    last_rows = range(max(1, count - LAST_ROWS_CHECKED), count)
    for row in [first_total] * (first_total >= 0) + list(last_rows):
        record = [cells[row].as_py() for cells in table.columns]
        place = next((place for place, cell in enumerate(record) if cell), 0)
        if _is_not_data(table.columns[place], row, record[place], record[place + 1 :]):
            problem = "seems to begin a row of totals or notes. Remove that row."
            raise table.error(row, place, f"{record[place][:40]!r} {problem}")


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
