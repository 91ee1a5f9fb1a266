"""A Parquet file's columns, in their own types. Sizes are checked before anything is inflated."""

import base64
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxcl.errors import InputError
from jaxcl.tables.table_file import MAX_BYTES, Limits, Table, check_size

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())
RANGE = ("start", "stop", "step")
ROWS_AT_ONCE, DELTA_ROWS_AT_ONCE = 2**17, 2**7


def read_parquet(path: Path, content: bytes, limits: Limits) -> Table:
    with refusing_damage(path, "Save it again."):
        try:
            return _read(path, pa.BufferReader(content), limits)
        except (pa.ArrowException, OSError, MemoryError) as error:
            if isinstance(error, MemoryError | pa.ArrowCapacityError) or "expansion" in str(error):
                check_size(path, MAX_BYTES + 1)
            raise


@contextlib.contextmanager
def refusing_damage(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError:
        raise InputError(f"cannot read {path}: Permission denied.") from None
    # Damaged metadata raise errors of Python's own, too.
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError) as why:
        reason = str(why).strip().partition("\n")[0][:200]
        raise InputError(
            f"{path} is a truncated or damaged Parquet file ({reason!r}). {remedy}"
        ) from None


def _read(path: Path, source: pa.BufferReader, limits: Limits) -> Table:
    metadata = pq.read_metadata(source)
    limits.check(path, metadata.num_rows, metadata.num_columns)
    # Asking for a column chunk's metadata would abort the process, if they were damaged.
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_size(path, sum(group.total_byte_size for group in groups))
    check_size(path, metadata.num_rows * sum(max(leaf.length, 0) for leaf in metadata.schema))
    plain = pq.ParquetFile(source, metadata=metadata, pre_buffer=False)
    # As a dictionary, a text that every row repeats is held once.
    every = [leaf.path for leaf in metadata.schema]
    coded = pq.ParquetFile(source, metadata=metadata, pre_buffer=False, read_dictionary=every)
    size, columns = 0, []
    for field in plain.schema_arrow:
        if is_nested(field):
            column = unusable_column(metadata.num_rows)
        else:
            try:
                column, size = _column(path, coded, field, ROWS_AT_ONCE, size)
            except OSError as error:
                if "Not yet implemented" not in str(error):  # Delta encodings allow no dictionary.
                    raise
                column, size = _column(path, plain, field, DELTA_ROWS_AT_ONCE, size)
        columns.append(column)
    if any(len(column) != metadata.num_rows for column in columns):
        raise ValueError("the number of rows is not the one stated")
    names = [name.strip() for name in plain.schema_arrow.names]
    table = Table(
        path, names, columns, np.arange(metadata.num_rows) + 1, "", _categorical(metadata)
    )
    return with_range_index(table, plain.schema_arrow.with_metadata(metadata.metadata or {}))


def with_range_index(table: Table, schema: pa.Schema) -> Table:
    """pandas stores an evenly spaced index in the metadata alone, even if it has a name."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] is not None:
            name, values = str(index["name"]).strip(), range(*(index[key] for key in RANGE))
            # Arrow keeps the metadata of a table from which rows were taken.
            if len(values) == len(table) and name not in table.names:
                cells = pa.chunked_array([np.arange(values.start, values.stop, values.step)])
                return replace(table, names=[*table.names, name], columns=[*table.columns, cells])
    return table


def _categorical(metadata: pq.FileMetaData) -> frozenset[str]:
    """Arrow restores only dictionaries of text, so the writer's own schema is consulted."""
    schema = metadata.schema.to_arrow_schema()
    notes = (schema.with_metadata(metadata.metadata or {}).pandas_metadata or {}).get("columns", [])
    names = [str(note["name"]) for note in notes if note["pandas_type"] == "categorical"]
    if written := (metadata.metadata or {}).get(b"ARROW:schema"):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
    names += [field.name for field in schema if pa.types.is_dictionary(field.type)]
    return frozenset(map(str.strip, names))


def _column(
    path: Path, file: pq.ParquetFile, field: pa.Field, rows: int, size: int
) -> tuple[pa.ChunkedArray, int]:
    """The column, and the `size` of the table with it."""
    chunks = []
    for batch in file.iter_batches(rows, columns=[field.name], use_threads=False):
        cells = batch.column(batch.schema.names.index(field.name))
        check_size(path, size := size + written_size(cells))
        chunks.append(plain_cells(cells))
    return pa.chunked_array(chunks or [plain_cells(pa.nulls(0, field.type))]), size


def is_nested(field: pa.Field) -> bool:
    return pa.types.is_nested(getattr(field.type, "storage_type", field.type))


def unusable_column(rows: int) -> pa.ChunkedArray:
    """Stands for nested values. Nothing can use them, and one row can hold any amount."""
    return pa.chunked_array([pa.nulls(rows, pa.struct([]))])


def written_size(cells: pa.Array) -> int:
    """The bytes that the cells take once repeated values are written out."""
    if not pa.types.is_dictionary(cells.type):
        return max(cells.nbytes, len(cells))
    if pa.types.is_primitive(cells.type.value_type):
        return 8 * len(cells)
    lengths = pc.binary_length(cells.dictionary).take(cells.indices)
    return lengths.nbytes + pc.sum(lengths, min_count=0).as_py()


def plain_cells(cells: pa.Array) -> pa.Array:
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
