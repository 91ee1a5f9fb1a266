"""A Parquet file's columns, in their own types."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxcl.data.table_file import Grid, Limits, check_size
from jaxcl.errors import InputError

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())
CELLS_AT_ONCE = 2**18


def read_parquet(path: Path, content: BinaryIO, limits: Limits) -> Grid:
    try:
        file = pq.ParquetFile(content, buffer_size=2**16, pre_buffer=False)
        metadata = file.metadata
        limits.check(path, metadata.num_rows, metadata.num_columns)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups))
        batches, size = [], 0
        # The metadata give the encoded size, and one long text may be repeated in every row.
        rows = max(1024, CELLS_AT_ONCE // max(16, metadata.num_columns))
        for batch in file.iter_batches(rows, use_threads=False):
            batches.append(list(map(_plain, batch.columns)))
            size += sum(column.nbytes for column in batches[-1])
            check_size(path, size)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{path} is a truncated or damaged Parquet file ({str(error).strip()[:200]!r}). "
            "Save it again."
        ) from None
    batches = batches or [[_plain(pa.nulls(0, field.type)) for field in file.schema_arrow]]
    columns = [pa.chunked_array(chunks) for chunks in zip(*batches, strict=True)]
    names = [name.strip() for name in file.schema_arrow.names]
    return Grid(names, columns, np.arange(1, metadata.num_rows + 1), "")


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
