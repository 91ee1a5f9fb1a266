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

from jaxcl.errors import InputError
from jaxcl.tables.delimited import read_delimited
from jaxcl.tables.extra_rows import refuse_totals_and_notes, without_repeated_headers
from jaxcl.tables.headerless import refuse_data_as_header
from jaxcl.tables.headings import loose_name, no_such_column
from jaxcl.tables.spellings import MISSING, NUMBER_LIKE, STRAY_SEPARATORS
from jaxcl.tables.table_file import MAX_CELLS, MAX_ROWS, Grid, Limits, as_text, read_content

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
    categorical: frozenset[str] = frozenset()
    """The names of the columns that a Parquet file declares to be categories."""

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
            held = "nested values" if pa.types.is_nested(cells.type) else cells.type
            raise InputError(
                f"{self.path}, column {self.names[column]!r} holds {held}, not numbers, text or "
                "times. Convert it, or name it in --ignore."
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
    content = read_content(path)
    if is_parquet := content.startswith(b"PAR1\x15"):
        from jaxcl.tables.parquet import read_parquet  # Slow to import.

        grid = read_parquet(path, content, limits)
    else:
        filled = [*required, *optional] if verbatim else []
        text = as_text(path, content)
        grid = read_delimited(path, text, required, filled, name_of, limits, verbatim)
    if not verbatim:
        grid = _named_columns(Table(path, *grid))
    if not (verbatim or is_parquet) and grid.names:
        rows = len(grid.rows)
        grid = _without_stray_separators(path, without_repeated_headers(path, grid))
        refuse_data_as_header(path, grid, rows - len(grid.rows), required)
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
    return Grid(list(kept), list(kept.values()), table.rows, table.separator, table.categorical)


def _without_stray_separators(path: Path, grid: Grid) -> Grid:
    """Rows may end in another separator than the file's, which then sticks to the last cell."""
    name, cells = grid.names[-1], grid.columns[-1]
    bare_name, bare = name.rstrip(STRAY_SEPARATORS), pc.utf8_rtrim(cells, STRAY_SEPARATORS)
    ends = pc.not_equal(cells, bare)
    if not pc.any(ends).as_py():
        return grid
    is_number = pc.match_substring_regex(bare, f"^{NUMBER_LIKE.pattern}$")
    is_missing = pc.is_in(pc.ascii_lower(bare), pa.array(MISSING))
    are_numbers = pc.any(is_number).as_py() and pc.all(pc.or_(is_number, is_missing)).as_py()
    bare_name = name if bare_name in ("", *grid.names) else bare_name
    if are_numbers or bare_name != name:
        return grid._replace(
            names=[*grid.names[:-1], bare_name], columns=[*grid.columns[:-1], bare]
        )
    # Lists and statements may end so by right.
    is_list = pc.match_substring_regex(bare, "[;|,]| .* ")
    if pc.mean(ends).as_py() > 0.5 and not pc.any(is_list).as_py():
        raise InputError(
            f"{path}, column {name!r}: most rows end in a separator, as in "
            f"{cells.filter(ends)[0].as_py()[:40]!r}. Remove it or, if it is part of the values, "
            "put another column last."
        )
    return grid
