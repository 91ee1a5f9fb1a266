"""JSON Lines: an object for each row.

Arrow's reader is not used, since it refuses ids such as 7 beside "a7", rounds long ones, and drops
the offsets of times.
"""

import json
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables.table_file import Request, Table

# Numbers stay as they are written, and an object is its pairs, so that a repeated name shows.
DECODER = json.JSONDecoder(
    parse_float=str,
    parse_int=str,
    parse_constant=lambda word: "" if word == "NaN" else word,
    object_pairs_hook=tuple,
)


def read_json_lines(request: Request, text: TextIO) -> Table:
    """A name that a row lacks is a missing value."""
    rows: list[int] = []
    for row, line in enumerate(text, 1):
        if not line.isspace():
            rows.append(row)
        if len(rows) > request.max_rows or row > 20 * request.max_rows:  # Blank ones take time too.
            request.check(row, 0)
    text.seek(0)
    cells: dict[str, list[Any]] = {}
    for place, line in enumerate(line for line in text if not line.isspace()):
        for name, value in _pairs(request, rows[place], line):
            if name not in cells:
                request.check(len(rows), len(cells) + 1)
                cells[name] = [None] * len(rows)
            if cells[name][place] is not None:
                raise request.error(rows[place], f" has {name[:60]!r} twice. Keep one.")
            cells[name][place] = value
    try:
        columns = list(map(_column, cells.values()))
    except UnicodeError:
        raise InputError(f"{request.path} has half of a \\u escape pair. Save it again.") from None
    names = [name.strip() for name in cells]
    return Table(request.path, names, columns, np.array(rows, int), is_typed=True)


def _pairs(request: Request, row: int, line: str) -> tuple[tuple[str, Any], ...]:
    try:
        pairs, cause = DECODER.decode(line.lstrip("\ufeff")), ""
    except (json.JSONDecodeError, RecursionError) as error:
        pairs, cause = None, f" ({getattr(error, 'msg', 'it is nested too deeply')})"
    if not isinstance(pairs, tuple):
        remedy = "Save the table as JSON Lines, with each row's object on a line of its own."
        raise request.error(row, f" is not one whole JSON object{cause}. {remedy}")
    return pairs


def _column(values: list[Any]) -> pa.ChunkedArray:
    kinds = set(map(type, values))
    if kinds & {list, tuple}:  # Nothing can use nested values.
        return pa.chunked_array([pa.nulls(len(values), pa.struct([]))])
    if bool in kinds:
        values = [json.dumps(value) if isinstance(value, bool) else value for value in values]
    return pc.utf8_trim_whitespace(pa.chunked_array([values], pa.string())).fill_null("")
