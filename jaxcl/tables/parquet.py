"""A Parquet file's columns, in their own types. Sizes are checked before anything is inflated."""

import base64
import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxcl.errors import InputError
from jaxcl.tables.table_file import MAX_BYTES, Request, Table, check_size

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())
RANGE = ("start", "stop", "step")
ROWS_AT_ONCE, DELTA_ROWS_AT_ONCE = 2**17, 2**7


def read_parquet(request: Request, content: bytes) -> Table:
    with refusing_damage(request.path, "Save it again."):
        try:
            return _read(request, pa.BufferReader(content))
        except (pa.ArrowException, OSError, MemoryError) as error:
            if isinstance(error, MemoryError | pa.ArrowCapacityError) or "expansion" in str(error):
                check_size(request.path, MAX_BYTES + 1)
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


def _read(request: Request, source: pa.BufferReader) -> Table:
    metadata, path = pq.read_metadata(source), request.path
    request.check(metadata.num_rows, metadata.num_columns)
    # Asking for a column chunk's metadata would abort the process, if they were damaged.
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_size(path, sum(group.total_byte_size for group in groups))
    check_size(path, metadata.num_rows * sum(max(leaf.length, 0) for leaf in metadata.schema))
    plain = pq.ParquetFile(source, metadata=metadata, pre_buffer=False)
    # As a dictionary, a text that every row repeats is held once.
    every = [leaf.path for leaf in metadata.schema]
    coded = pq.ParquetFile(source, metadata=metadata, pre_buffer=False, read_dictionary=every)

    def chunks(file: pq.ParquetFile, name: str, rows: int) -> Iterator[pa.Array]:
        for batch in file.iter_batches(rows, columns=[name], use_threads=False):
            yield batch.column(batch.schema.names.index(name))

    schema = plain.schema_arrow.with_metadata(metadata.metadata or {})
    built = TableBuilder(path, schema, metadata.num_rows)
    for field in schema:
        try:
            built.add(field, chunks(coded, field.name, ROWS_AT_ONCE))
        except OSError as error:
            if "Not yet implemented" not in str(error):  # Delta encodings allow no dictionary.
                raise
            built.add(field, chunks(plain, field.name, DELTA_ROWS_AT_ONCE))
    return built.table(_categorical(metadata))


def _categorical(metadata: pq.FileMetaData) -> list[str]:
    """Arrow restores only dictionaries of text, so the writer's own schema is consulted."""
    schema = metadata.schema.to_arrow_schema()
    notes = (schema.with_metadata(metadata.metadata or {}).pandas_metadata or {}).get("columns", [])
    names = [str(note["name"]) for note in notes if note["pandas_type"] == "categorical"]
    if written := (metadata.metadata or {}).get(b"ARROW:schema"):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
    return names + [field.name for field in schema if pa.types.is_dictionary(field.type)]


class TableBuilder:
    """Gathers columns of Arrow's types, and counts their size before it writes them out."""

    def __init__(self, path: Path, schema: pa.Schema, rows: int) -> None:
        self.path, self.schema, self.rows, self.size = path, schema, rows, 0
        self.columns: list[pa.ChunkedArray] = []

    def add(self, field: pa.Field, chunks: Iterable[pa.Array]) -> None:
        size, kept = self.size, []
        if pa.types.is_nested(getattr(field.type, "storage_type", field.type)):
            # Nothing can use nested values, and one row can hold any amount.
            chunks = [pa.nulls(self.rows, pa.struct([]))]
        for cells in chunks:
            check_size(self.path, size := size + _written_size(cells))
            kept.append(_plain_cells(cells))
        if sum(map(len, kept)) != self.rows:
            raise ValueError("the number of rows is not the one stated")
        self.columns.append(pa.chunked_array(kept or [pa.array([], pa.string())]))
        self.size = size

    def table(self, categorical: Iterable[str]) -> Table:
        names, columns = [name.strip() for name in self.schema.names], self.columns
        # pandas stores an evenly spaced index in the metadata alone, even if it has a name.
        for index in (self.schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"] is not None:
                name, span = str(index["name"]).strip(), [index[key] for key in RANGE]
                # Arrow keeps the metadata of a table from which rows were taken.
                if len(range(*span)) == self.rows and name not in names:
                    names.append(name)
                    columns.append(pa.chunked_array([np.arange(*span)]))
        coded = frozenset(map(str.strip, categorical))
        return Table(self.path, names, columns, np.arange(self.rows) + 1, categorical=coded)


def _written_size(cells: pa.Array) -> int:
    """The bytes that the cells take once repeated values are written out."""
    if not pa.types.is_dictionary(cells.type):
        return max(cells.nbytes, len(cells))
    if pa.types.is_primitive(cells.type.value_type):
        return 8 * len(cells)
    lengths = pc.binary_length(cells.dictionary).take(cells.indices)
    return lengths.nbytes + pc.sum(lengths, min_count=0).as_py()


def _plain_cells(cells: pa.Array) -> pa.Array:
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
