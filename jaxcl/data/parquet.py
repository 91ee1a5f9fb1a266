"""A Parquet file's columns, in their own types. Sizes are checked before anything is inflated."""

import base64
import itertools
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxcl.data.table_file import MAX_BYTES, Grid, Limits, check_size
from jaxcl.errors import InputError

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())
BYTES_A_VALUE = {"BOOLEAN": 1, "INT64": 8, "DOUBLE": 8, "INT96": 8}
ROWS_AT_ONCE, DELTA_ROWS_AT_ONCE = 2**17, 2**8


def read_parquet(path: Path, content: bytes, limits: Limits) -> Grid:
    try:
        return _read(path, pa.BufferReader(content), limits)
    except InputError:
        raise
    # Damaged metadata raise errors of Python's own, too.
    except (pa.ArrowException, OSError, MemoryError, ValueError, LookupError, TypeError) as error:
        if isinstance(error, MemoryError | pa.ArrowCapacityError) or "expansion" in str(error):
            check_size(path, MAX_BYTES + 1)
        raise InputError(
            f"{path} is a truncated or damaged Parquet file ({str(error).strip()[:200]!r}). "
            "Save it again."
        ) from None


def _read(path: Path, source: pa.BufferReader, limits: Limits) -> Grid:
    metadata = pq.read_metadata(source)
    limits.check(path, metadata.num_rows, metadata.num_columns)
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    check_size(path, sum(group.total_byte_size for group in groups))
    size, deltas = 0, set()
    for group, (place, leaf) in itertools.product(groups, enumerate(metadata.schema)):
        chunk = group.column(place)
        size += chunk.num_values * max(leaf.length, BYTES_A_VALUE.get(leaf.physical_type, 4))
        deltas |= {leaf.path for name in chunk.encodings if name.endswith("BYTE_ARRAY")}
    check_size(path, size)
    # As a dictionary, a text that every row repeats is held once. Delta encodings allow none.
    texts = [leaf.path for leaf in metadata.schema if leaf.path not in deltas]
    file = pq.ParquetFile(source, metadata=metadata, read_dictionary=texts, pre_buffer=False)
    size, columns = 0, []
    for field in file.schema_arrow:
        if pa.types.is_nested(getattr(field.type, "storage_type", field.type)):
            # Nothing can use them, and one row can hold any amount.
            columns.append(pa.chunked_array([pa.nulls(metadata.num_rows, pa.struct([]))]))
            continue
        rows, chunks = DELTA_ROWS_AT_ONCE if field.name in deltas else ROWS_AT_ONCE, []
        for batch in file.iter_batches(rows, columns=[field.name], use_threads=False):
            cells = batch.column(batch.schema.names.index(field.name))
            check_size(path, size := size + _inflated_size(cells))
            chunks.append(_plain(cells))
        columns.append(pa.chunked_array(chunks or [_plain(pa.nulls(0, field.type))]))
    if any(len(column) != metadata.num_rows for column in columns):
        raise ValueError("the number of rows is not the one stated")
    names = [name.strip() for name in file.schema_arrow.names]
    return Grid(names, columns, np.arange(1, metadata.num_rows + 1), "", _categorical(metadata))


def _categorical(metadata: pq.FileMetaData) -> frozenset[str]:
    """Arrow restores only dictionaries of text, so the writer's own schema is consulted."""
    schema = metadata.schema.to_arrow_schema()
    notes = (schema.with_metadata(metadata.metadata or {}).pandas_metadata or {}).get("columns", [])
    names = [str(note["name"]) for note in notes if note["pandas_type"] == "categorical"]
    if written := (metadata.metadata or {}).get(b"ARROW:schema"):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
    names += [field.name for field in schema if pa.types.is_dictionary(field.type)]
    return frozenset(map(str.strip, names))


def _inflated_size(cells: pa.Array) -> int:
    if not pa.types.is_dictionary(cells.type):
        return max(cells.nbytes, len(cells))
    lengths = pc.binary_length(cells.dictionary).take(cells.indices)
    return cells.indices.nbytes + pc.sum(lengths, min_count=0).as_py()


def _plain(cells: pa.Array) -> pa.Array:
    """Text as a delimited file gives it: stripped, and empty where it is missing."""
    if isinstance(cells, pa.ExtensionArray) and cells.type.extension_name == "arrow.uuid":
        cells = pa.array([cell and str(cell) for cell in cells.to_pylist()], pa.string())
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if cells.type == pa.float16():
        return cells.cast(pa.float32())
    if cells.type in TEXT_TYPES:
        cells.validate(full=True)
        return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")
    return cells
