"""The one reader of tables, as people and spreadsheets really save them.

It passes over titles, blank rows and exact repeats of the header, and over no other row.
"""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables.delimited import read_delimited
from jaxcl.tables.extra_rows import refuse_totals_and_notes, without_repeated_headers
from jaxcl.tables.headerless import refuse_data_as_header
from jaxcl.tables.headings import loose_name, no_such_column
from jaxcl.tables.spellings import MISSING, NUMBER_LIKE, STRAY_SEPARATORS
from jaxcl.tables.table_file import (
    MAX_CELLS,
    MAX_ROWS,
    Limits,
    Table,
    TableSource,
    as_text,
    read_content,
)

ROW_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")
# Also in forms that are then refused: as a list, or below a comment or a Markdown fence.
JSON = re.compile(r'([\s\ufeff]|(```|# |//).*\n)*(\[\s*)?\{\s*"')
JSON_WITHIN = 1000


def read_table(
    source: TableSource,
    required: Collection[str] = (),
    optional: Collection[str] = (),
    max_rows: int = MAX_ROWS,
    name_of: Callable[[str], str] = loose_name,
    *,
    max_cells: int = MAX_CELLS,
    verbatim: bool = False,
) -> Table:
    """Reads the table whose header has the `required` columns, as `name_of` spells them.

    Of a workbook's sheets that have them, it takes the one with the `optional` columns too.

    `verbatim` is for a caller that judges every row and column itself, and that refuses empty
    cells in the `required` and `optional` ones. It then gets row indices, repeated headers and
    totals too, and a quoted cell may hold nothing like a row of numbers.
    """
    table, is_laid_out = _read(
        source, required, optional, name_of, Limits(max_rows, max_cells), verbatim
    )
    table = table if verbatim else _named_columns(table)
    if is_laid_out and not verbatim and table.names:
        rows = len(table)
        table = _without_stray_separators(without_repeated_headers(table))
        refuse_data_as_header(table, rows - len(table), required)
        refuse_totals_and_notes(table)
    names = set(map(name_of, table.names))
    if missing := [name for name in required if name_of(name) not in names]:
        raise no_such_column(table.path, missing, table.names)
    return table


def _read(
    source: TableSource,
    required: Collection[str],
    optional: Collection[str],
    name_of: Callable[[str], str],
    limits: Limits,
    verbatim: bool,
) -> tuple[Table, bool]:
    """The cells, and whether a person may have laid them out. Each reader is slow to import."""
    if not isinstance(source, str | os.PathLike):
        from jaxcl.tables.frames import read_frame

        return read_frame(source, limits), False
    content = read_content(path := Path(source))
    if content.startswith(b"PAR1\x15"):
        from jaxcl.tables.parquet import read_parquet

        return read_parquet(path, content, limits), False
    filled, hints = ([*required, *optional], ()) if verbatim else ([], optional)
    how = required, filled, name_of, limits, verbatim
    if content.startswith(b"PK\x03\x04"):
        from jaxcl.tables.workbook import read_workbook

        def read_sheet(text: TextIO) -> Table:
            return read_delimited(path, text, *how, is_sheet=True)

        return read_workbook(path, content, required, hints, name_of, limits, read_sheet), True
    text = as_text(path, content)
    is_json = JSON.match(text.read(JSON_WITHIN))
    text.seek(0)
    if is_json:
        from jaxcl.tables.json_lines import read_json_lines

        return read_json_lines(path, text, limits), False
    return read_delimited(path, text, *how), True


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
