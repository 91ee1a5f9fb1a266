"""The one reader of tables, as people and spreadsheets really save them.

It passes over titles, blank rows and exact repeats of the header, and over no other row.
"""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables.delimited import read_delimited
from jaxcl.tables.extra_rows import refuse_totals_and_notes, without_repeated_headers
from jaxcl.tables.headerless import refuse_data_as_header
from jaxcl.tables.headings import loose_name, no_such_column
from jaxcl.tables.spellings import MISSING, NUMBER_LIKE, STRAY_SEPARATORS
from jaxcl.tables.table_file import MAX_CELLS, MAX_ROWS, Limits, Table, as_text, read_content

ROW_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")


def read_table(
    path: str | os.PathLike[str],
    required: Collection[str] = (),
    optional: Collection[str] = (),
    max_rows: int = MAX_ROWS,
    name_of: Callable[[str], str] = loose_name,
    *,
    max_cells: int = MAX_CELLS,
    verbatim: bool = False,
) -> Table:
    """Reads the table whose header has the `required` columns, as `name_of` spells them.

    `verbatim` is for a caller that judges every row and column itself, and that refuses empty
    cells in the `required` and `optional` ones. It then gets row indices, repeated headers and
    totals too, and a quoted cell may hold nothing like a row of numbers.
    """
    path, limits = Path(path), Limits(max_rows, max_cells)
    content = read_content(path)
    if is_parquet := content.startswith(b"PAR1\x15"):
        from jaxcl.tables.parquet import read_parquet  # Slow to import.

        table = read_parquet(path, content, limits)
    else:
        filled = [*required, *optional] if verbatim else []
        text = as_text(path, content)
        table = read_delimited(path, text, required, filled, name_of, limits, verbatim)
    table = table if verbatim else _named_columns(table)
    if not (verbatim or is_parquet) and table.names:
        rows = len(table)
        table = _without_stray_separators(without_repeated_headers(table))
        refuse_data_as_header(table, rows - len(table), required)
        refuse_totals_and_notes(table)
    names = set(map(name_of, table.names))
    if missing := [name for name in required if name_of(name) not in names]:
        raise no_such_column(path, missing, table.names)
    return table


def _named_columns(table: Table) -> Table:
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


def _without_stray_separators(table: Table) -> Table:
    """Rows may end in another separator than the file's, which then sticks to the last cell."""
    name, cells = table.names[-1], table.columns[-1]
    bare_name, bare = name.rstrip(STRAY_SEPARATORS), pc.utf8_rtrim(cells, STRAY_SEPARATORS)
    ends = pc.not_equal(cells, bare)
    if not pc.any(ends).as_py():
        return table
    is_number = pc.match_substring_regex(bare, f"^{NUMBER_LIKE.pattern}$")
    is_missing = pc.is_in(pc.ascii_lower(bare), pa.array(MISSING))
    are_numbers = pc.any(is_number).as_py() and pc.all(pc.or_(is_number, is_missing)).as_py()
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
