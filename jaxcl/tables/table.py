"""The one reader of tables, as people and spreadsheets really save them.

It passes over titles, blank rows and exact repeats of the header, and over no other row.
"""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from jaxcl.tables import table_file, tidying
from jaxcl.tables.delimited import read_delimited
from jaxcl.tables.headings import loose_name, no_such_column
from jaxcl.tables.json_lines import read_json_lines
from jaxcl.tables.table_file import FRAME, MAX_CELLS, MAX_ROWS, Request, Table, TableSource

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
    path = Path(source) if isinstance(source, str | os.PathLike) else FRAME
    request = Request(path, required, optional, name_of, verbatim, max_rows, max_cells)
    table, is_laid_out = _read(source, request)
    if not verbatim:
        table = tidying.named_columns(table)
        table = tidying.data_rows(table, required) if is_laid_out and table.names else table
    if missing := [name for name in required if name_of(name) not in map(name_of, table.names)]:
        raise no_such_column(path, missing, table.names)
    return table


def _read(source: TableSource, request: Request) -> tuple[Table, bool]:
    """The cells, and whether a person may have laid them out. Some readers are slow to import."""
    if not isinstance(source, str | os.PathLike):
        from jaxcl.tables.frames import read_frame

        return read_frame(request, source), False
    content = table_file.read_content(request.path)
    if content.startswith(b"PAR1\x15"):
        from jaxcl.tables.parquet import read_parquet

        return read_parquet(request, content), False
    if content.startswith(b"PK\x03\x04"):
        from jaxcl.tables.workbook import read_workbook

        return read_workbook(request, content), True
    text = table_file.as_text(request.path, content)
    is_json = JSON.match(text.read(JSON_WITHIN))
    text.seek(0)
    return (read_json_lines if is_json else read_delimited)(request, text), not is_json
