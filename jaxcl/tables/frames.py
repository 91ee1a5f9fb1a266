"""A data frame's columns. pandas, Polars and Arrow all give theirs as a stream of Arrow batches."""

import sys
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables.parquet import TableBuilder
from jaxcl.tables.table_file import FRAME, Frame, Request, Table

WHOLE_BELOW = 1e16
"""From here on, Python writes a float with an exponent."""


def read_frame(request: Request, frame: Frame) -> Table:
    if not hasattr(frame, "__arrow_c_stream__") or len(getattr(frame, "shape", (0, 0))) != 2:
        raise InputError(
            "a table is a file's path or a pandas, Polars or Arrow data frame, not a "
            f"{type(frame).__name__}. Make it one, as with pandas.DataFrame, to_frame or collect."
        )
    request.check(*getattr(frame, "shape", (0, 0)))
    # Whoever has a pandas frame has imported pandas, and nobody else should wait for it.
    is_pandas = "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)
    try:
        stream = _from_pandas(frame) if is_pandas else frame
        return _read(pa.RecordBatchReader.from_stream(stream), request)
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(
            f"{FRAME} cannot be read ({str(error).strip()[:200]!r}). Give it columns of numbers, "
            "text or times."
        ) from None


def _read(stream: pa.RecordBatchReader, request: Request) -> Table:
    schema, batches, rows = stream.schema, [], 0
    for batch in stream:
        request.check(rows := rows + len(batch), len(schema))
        batches.append(batch)
    built = TableBuilder(FRAME, schema, rows)
    for place, field in enumerate(schema):
        built.add(field, (_without_views(batch.column(place)) for batch in batches))
    table = built.table(field.name for field in schema if pa.types.is_dictionary(field.type))
    return replace(table, columns=list(map(_as_in_csv, table.columns)), is_typed=True)


def _from_pandas(frame: Any) -> pa.Table:
    """Arrow alone would lose a named range index, and refuse a column of mixed types."""
    if frame.columns.nlevels > 1:
        raise InputError(f"{FRAME} has several rows of headings. Give each column one name.")
    columns = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    columns += frame.items()
    return pa.table([_array(cells) for _, cells in columns], [str(name) for name, _ in columns])


def _array(cells: Any) -> pa.Array | pa.ChunkedArray:
    is_plain = cells.dtype.kind in "biufM" and not cells.dtype.name.startswith("Sparse")
    array = pa.array(cells if is_plain else cells.astype("string"), from_pandas=True)
    return array.dictionary_encode() if cells.dtype.name == "category" else array


def _without_views(cells: pa.Array) -> pa.Array:
    """Polars holds text as views, which few of Arrow's functions take."""
    if pa.types.is_dictionary(cells.type):
        return pa.DictionaryArray.from_arrays(cells.indices, _without_views(cells.dictionary))
    return cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells


def _as_in_csv(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """In the type whose text and value are those that the frame's CSV file would have."""
    if cells.type == pa.float32():
        cells = cells.cast(pa.string()).cast(pa.float64())
    if cells.type == pa.float64():
        # One missing value makes floats of whole numbers, which Arrow writes as 1.2345678901e+10.
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), WHOLE_BELOW))
        return cells.cast(pa.int64(), safe=False) if pc.all(is_whole).as_py() else cells
    if pa.types.is_timestamp(cells.type):
        coarser = [pa.date32()] * (cells.type.tz is None) + [pa.timestamp("s", cells.type.tz)]
        for kind in coarser:
            if (rounded := cells.cast(kind, safe=False)).cast(cells.type, safe=False) == cells:
                return rounded
    return cells
