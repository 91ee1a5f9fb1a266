"""What in a data table is not data: row indices, repeated headers, totals and footnotes."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables.header_search import refuse_data_as_header
from jaxcl.tables.headings import normal_name
from jaxcl.tables.spellings import (
    AVERAGES,
    MISSING,
    NUMBER_LIKE,
    STRAY_SEPARATORS,
    TOTALS,
    among,
    has_digit_first,
    is_word,
    matches,
)
from jaxcl.tables.table_file import Table

ROW_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")
LAST_ROWS_CHECKED = 3
# A joined file keeps its byte-order mark, which then hides the opening quotation mark.
AROUND_A_HEADING = '\ufeff"'


def named_columns(table: Table) -> Table:
    kept: dict[str, pa.ChunkedArray] = {}
    for place, (name, cells) in enumerate(zip(table.names, table.columns, strict=True)):
        if ROW_INDEX.fullmatch(name) or not (name or kept):
            continue
        if re.fullmatch(r"(Unnamed: \d+)?", name):
            row = pc.index(pc.not_equal(table.text(place), ""), True).as_py()
            if row < 0:
                continue
            if not name:
                raise InputError(
                    f"{table.path}, row {table.rows[row]} has a value in column {place + 1}, "
                    "which has no heading. Name that column, or remove it."
                )
        if name in kept:
            raise InputError(f"{table.path} has two columns named {name!r}. Rename or remove one.")
        kept[name] = cells
    return replace(table, names=list(kept), columns=list(kept.values()))


def data_rows(table: Table, required: Collection[str]) -> Table:
    """Of a table that a person may have laid out."""
    data = _without_stray_separators(_without_repeated_headers(table))
    refuse_data_as_header(data, len(table) - len(data), required)
    _refuse_totals_and_notes(data)
    return data


def _without_stray_separators(table: Table) -> Table:
    """Rows may end in another separator than the file's, which then sticks to the last cell."""
    name, cells = table.names[-1], table.columns[-1]
    bare_name, bare = name.rstrip(STRAY_SEPARATORS), pc.utf8_rtrim(cells, STRAY_SEPARATORS)
    ends = pc.not_equal(cells, bare)
    if not pc.any(ends).as_py():
        return table
    is_number = matches(bare, NUMBER_LIKE.pattern)
    are_numbers = is_number.any() and (is_number | among(bare, MISSING)).all()
    bare_name = name if bare_name in ("", *table.names) else bare_name
    if are_numbers or bare_name != name:
        names, columns = [*table.names[:-1], bare_name], [*table.columns[:-1], bare]
        return replace(table, names=names, columns=columns)
    # Lists and statements may end so by right.
    is_list = pc.match_substring_regex(bare, "[;|,]| .* ")
    if pc.mean(ends).as_py() > 0.5 and not pc.any(is_list).as_py():
        raise InputError(
            f"{table.path}, column {name!r}: most rows end in a separator, as in "
            f"{cells.filter(ends)[0].as_py()[:40]!r}. Remove it or, if it is part of the values, "
            "put another column last."
        )
    return table


def _without_repeated_headers(table: Table) -> Table:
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


def _refuse_totals_and_notes(table: Table) -> None:
    """They are refused, not dropped, since they might be data after all."""
    if (count := len(table)) < 2:
        return
    totals = np.flatnonzero(among(table.columns[0], [*TOTALS, "grand total"]))
    for row in [*totals[:1].tolist(), *range(max(1, count - LAST_ROWS_CHECKED), count)]:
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
