"""The one reader of tables, as people and spreadsheets really save them.

It passes over titles, blank rows and exact repeats of the header, and over no other row.
"""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.data.delimited import read_delimited
from jaxcl.data.extra_rows import refuse_totals_and_notes, without_repeated_headers
from jaxcl.data.headings import loose_name, no_such_column
from jaxcl.data.table_file import (
    MAX_CELLS,
    MAX_ROWS,
    Grid,
    Limits,
    as_text,
    first_bytes,
    open_content,
)
from jaxcl.errors import InputError

ROW_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    names: list[str]
    columns: list[pa.ChunkedArray] = field(repr=False)
    """Stripped text without nulls, or one of Parquet's other types."""
    rows: np.ndarray = field(repr=False)
    """Each row's number in the file, from 1."""
    separator: str
    """Empty for Parquet, and for a file of one column."""

    def __len__(self) -> int:
        return len(self.rows)

    def find(self, name: str) -> int | None:
        """The column of that name, or the only one like it but for case and spacing."""
        if name.strip() in self.names:
            return self.names.index(name.strip())
        wanted = loose_name(name)
        alike = [place for place, other in enumerate(self.names) if loose_name(other) == wanted]
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str) -> int:
        if (column := self.find(name)) is None:
            raise no_such_column(self.path, [name], self.names)
        return column

    def error(self, row: int, column: int, problem: str) -> InputError:
        """An error that names a cell, given by its positions in `rows` and `names`."""
        place = f"row {self.rows[row]}, column {self.names[column]!r}"
        return InputError(f"{self.path}, {place}: {problem}")

    def text(self, column: int) -> pa.ChunkedArray:
        """A column as text, which is empty where Parquet has a null."""
        cells = self.columns[column]
        if cells.type == pa.string():
            return cells
        try:
            return cells.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            raise InputError(
                f"{self.path}, column {self.names[column]!r} holds {cells.type}, not numbers, text "
                "or times. Convert it, or name it in --ignore."
            ) from None

    def cell(self, row: int, column: int) -> str:
        return self.text(column)[int(row)].as_py()


def read_table(
    path: str | os.PathLike[str],
    required: Collection[str] = (),
    optional: Collection[str] = (),
    max_rows: int = MAX_ROWS,
    name_of: Callable[[str], str] = loose_name,
    *,
    max_cells: int = MAX_CELLS,
    verbatim: bool = False,
) -> Table:
    """Reads the table whose header has the `required` columns, as `name_of` spells them.

    `verbatim` is for a caller that judges every row and column itself, and that refuses empty
    cells in the `required` and `optional` ones. It then gets row indices, repeated headers and
    totals too, and a quoted cell may hold nothing like a row of numbers.
    """
    path, limits = Path(path), Limits(max_rows, max_cells)
    with open_content(path) as content:
        if first_bytes(content).startswith(b"PAR1\x15"):
            from jaxcl.data.parquet import read_parquet  # Slow to import.

            grid = read_parquet(path, content, limits)
        else:
            filled = [*required, *optional] if verbatim else []
            text = as_text(path, content)
            grid = read_delimited(path, text, required, filled, name_of, limits, verbatim)
    if not verbatim:
        grid = _named_columns(Table(path, *grid))
        if grid.separator:
            grid = without_repeated_headers(path, grid)
            refuse_totals_and_notes(path, grid)
    table = Table(path, *grid)
    names = set(map(name_of, table.names))
    if missing := [name for name in required if name_of(name) not in names]:
        raise no_such_column(path, missing, table.names)
    return table


def _named_columns(table: Table) -> Grid:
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
    return Grid(list(kept), list(kept.values()), table.rows, table.separator)
