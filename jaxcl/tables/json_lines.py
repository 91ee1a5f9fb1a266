"""JSON Lines: an object for each row.

Arrow's reader is not used, since it refuses ids such as 7 beside "a7", rounds long ones, and drops
the offsets of times.
"""

import json
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from jaxcl.errors import InputError
from jaxcl.tables.parquet import plain_cells, unusable_column
from jaxcl.tables.table_file import Limits, Table

# Numbers stay as they are written, and an object is its pairs, so that a repeated name shows.
DECODER = json.JSONDecoder(
    parse_float=str,
    parse_int=str,
    parse_constant=lambda word: "" if word == "NaN" else word,
    object_pairs_hook=tuple,
)


def read_json_lines(path: Path, text: TextIO, limits: Limits) -> Table:
    """A name that a row lacks is a missing value."""
    count = 0
    for line_number, line in enumerate(text, 1):
        count += not line.isspace()
        if count > limits.rows or line_number > 20 * limits.rows:  # Blank lines take time too.
            limits.check(path, line_number, 0)
    text.seek(0)
    cells: dict[str, list[Any]] = {}
    rows: list[int] = []
    for row, line in enumerate(text, 1):
        if line.isspace():
            continue
        for name, value in _pairs(path, row, line):
            if name not in cells:
                limits.check(path, count, len(cells) + 1)
                cells[name] = [None] * count
            if cells[name][len(rows)] is not None:
                raise InputError(f"{path}, row {row} has {name[:60]!r} twice. Keep one.")
            cells[name][len(rows)] = value
        rows.append(row)
    try:
        columns = list(map(_column, cells.values()))
    except UnicodeError:
        raise InputError(f"{path} has half of a \\u escape pair. Save it again.") from None
    names = [name.strip() for name in cells]
    return Table(path, names, columns, np.array(rows, int), "", is_typed=True)


def _pairs(path: Path, row: int, line: str) -> tuple[tuple[str, Any], ...]:
    try:
        pairs, cause = DECODER.decode(line.lstrip("\ufeff")), ""
    except (json.JSONDecodeError, RecursionError) as error:
        pairs, cause = None, f" ({getattr(error, 'msg', 'it is nested too deeply')})"
    if not isinstance(pairs, tuple):
        raise InputError(
            f"{path}, row {row} is not one whole JSON object{cause}. Save the table as JSON Lines, "
            "with each row's object on a line of its own."
        )
    return pairs


def _column(values: list[Any]) -> pa.ChunkedArray:
    kinds = set(map(type, values))
    if kinds & {list, tuple}:
        return unusable_column(len(values))
    if bool in kinds:
        values = [json.dumps(value) if isinstance(value, bool) else value for value in values]
    return pa.chunked_array([plain_cells(pa.array(values, pa.string()))])
