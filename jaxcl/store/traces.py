"""What a folder keeps of each batch, to know it by when it comes again without its ids."""

import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.tables.columns import Categories
from jaxcl.tables.digests import cell_digests, row_digests
from jaxcl.tables.table import Table

ROW_NUMBER = "row"
"""The name of an id column that merely numbers each batch's rows, from 1."""
MAIN = ""
"""The name of the column that every export has: the predictions, or a digest of each whole row."""
MOST_COLUMNS = 16
ROWS_KEPT, ROWS_KEPT_WITH_IDS = 1024, 64

Cells = Mapping[str, np.ndarray]
"""32 bits for each cell, by column."""


class Trace(NamedTuple):
    """What a folder keeps of a batch, to know it by."""

    task: int
    rows: int
    has_ids: bool
    names: list[str]
    cells: np.ndarray
    """Some of its distinct rows, each followed by how often it was there at least."""
    ends: np.ndarray
    """A byte for `MAIN` in each of its first rows, and in each of its last."""

    @classmethod
    def of(cls, task: int, cells: Cells, has_ids: bool = False) -> "Trace":
        """With ids, only `MAIN` need be whole."""
        kept = ROWS_KEPT_WITH_IDS if has_ids else ROWS_KEPT
        columns = [column[:kept] if has_ids else column for column in cells.values()]
        _, rows, counts = np.unique(joined(columns), return_index=True, return_counts=True)
        some = np.column_stack([*(column[rows[:kept]] for column in columns), counts[:kept]])
        ends = as_bytes(np.stack([cells[MAIN][:ROWS_KEPT], cells[MAIN][-ROWS_KEPT:]]))
        return cls(task, len(cells[MAIN]), has_ids, list(cells), some.astype(np.uint32), ends)


def cells_of(
    table: Table, main: int, values: np.ndarray | Categories, rows: int | None = None
) -> Cells:
    """The `main` column's `values`, and the first `rows` of the others."""
    cells, left_out = dict(as_main(cell_digests(values))), (main, table.find(ROW_NUMBER))
    for column in [c for c in range(len(table.names)) if c not in left_out][:MOST_COLUMNS]:
        with suppress(pa.ArrowException):  # Nested values.
            cells[table.names[column]] = _cells(table.columns[column][:rows])
    return cells


def as_main(digests: np.ndarray) -> Cells:
    return {MAIN: (digests ^ digests >> np.uint64(32)).astype(np.uint32)}


def _cells(column: pa.ChunkedArray) -> np.ndarray:
    """A number is the same however it is stored."""
    if column.type == pa.string():
        column = pc.if_else(pc.equal(column, ""), None, column)
    with suppress(pa.ArrowException), np.errstate(over="ignore"):
        numbers = column.cast(pa.float64(), safe=False).to_numpy()
        return numbers.astype(np.float32).view(np.uint32)
    texts = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    sums = [zlib.crc32(text.encode()) for text in texts.dictionary.to_pylist()]
    return np.array(sums, np.uint32)[texts.indices.to_numpy()]


def joined(columns: Sequence[np.ndarray]) -> np.ndarray:
    return row_digests(columns, np.zeros(len(columns[0])))


def as_bytes(cells: np.ndarray) -> np.ndarray:
    return (cells % 251).astype(np.uint8)
