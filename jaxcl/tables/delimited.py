"""Delimited text to columns, a block at a time.

Arrow parses the blocks that are regular. It cannot pad a short row and forgives a stray quotation
mark, so any other block goes to the `csv` module, which is slower and can name the row.
"""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxcl.errors import InputError
from jaxcl.tables.header_search import (
    HEADER_WITHIN_ROWS,
    NO_SEPARATOR,
    ROWS_COMPARED,
    SEPARATORS,
    find_layout,
    split,
)
from jaxcl.tables.row_shapes import row_test
from jaxcl.tables.spellings import has_digit_first, is_word, numeric_places
from jaxcl.tables.table_file import Limits, Table

BLOCK = 2**21
MAX_LINE = 2**20
Block = tuple[list[pa.Array], np.ndarray]


def read_delimited(
    path: Path,
    text: TextIO,
    required: Collection[str],
    filled: Collection[str],
    name_of: Callable[[str], str],
    limits: Limits,
    verbatim: bool,
    is_sheet: bool = False,
) -> Table:
    """The cells, stripped. `filled` names the columns in which the caller refuses empty cells.

    The text of a workbook's sheet is our own, so its commas and quotes are beyond doubt.
    """
    source = _Source(path, text)
    lines = source.peek(HEADER_WITHIN_ROWS + ROWS_COMPARED)
    layout = find_layout(path, lines, required, name_of, "," if is_sheet else SEPARATORS)
    header, separator = layout.header, layout.separator
    names = [""] * (layout.has_row_names and not verbatim) + header.cells[: header.width]
    limits.check(path, 0, len(names))
    # An unquoted comma in a number shifts the cells after it. If the last column may be empty,
    # a surplus empty cell is the only sign of that.
    widest = math.inf
    if separator == "," and name_of(names[-1]) not in map(name_of, filled):
        widest = max(len(header.cells), 0 if verbatim else layout.usual_cells)
    usual = layout.usual_cells if len(names) <= layout.usual_cells <= widest else len(names)
    fits = row_test([record.cells for record in layout.body if record.stop == record.start + 1])
    parser = _Parser(path, separator, len(names), usual, widest, verbatim, is_sheet, fits)
    parser.check_line_breaks(header.start + 1, lines[header.start : header.stop], header.cells)
    source.skip(header.stop)

    blocks: list[Block] = []
    rows = 0
    while True:
        first_row = source.lines_read + 1
        if not (block := source.block()):
            break
        limits.check(path, (source.lines_read + 1 - first_row) // 2, usual)
        blocks.append(parser.regular(block, first_row) or parser.careful(block, first_row, source))
        rows += len(blocks[-1][1])
        # Blank lines take time too.
        limits.check(path, max(rows, source.lines_read // 20), len(names))
    columns = [
        pa.chunked_array([cells[place] for cells, _ in blocks], pa.string())
        for place in range(len(names))
    ]
    numbers = np.concatenate([np.empty(0, int), *(numbers for _, numbers in blocks)])
    return Table(path, names, columns, numbers, "" if separator == NO_SEPARATOR else separator)


class _Source:
    """Text as lines or as blocks of whole lines, with a count of the lines given out."""

    def __init__(self, path: Path, text: TextIO) -> None:
        self.path, self.text = path, text
        self.ahead: list[str] = []
        self.lines_read = 0

    def _line(self) -> str:
        line = self.text.readline(MAX_LINE + 1)
        if len(line) > MAX_LINE:
            raise InputError(
                f"{self.path} has a line of more than {MAX_LINE:,} characters, which is the "
                "limit. Check that it is a table."
            )
        # Old Windows tools end a file with Ctrl-Z.
        return line.removesuffix("\x1a")

    def peek(self, count: int) -> list[str]:
        self.ahead = [line.lstrip("\ufeff") for line in itertools.islice(self, count)]
        self.lines_read = 0
        return self.ahead

    def skip(self, count: int) -> None:
        self.ahead, self.lines_read = self.ahead[count:], count

    def __iter__(self) -> Iterator[str]:
        for line in iter(self._line, ""):
            self.lines_read += 1
            yield line

    def block(self) -> str:
        block = "".join([*self.ahead, self.text.read(BLOCK), self._line()]).removesuffix("\x1a")
        self.ahead = []
        self.lines_read += block.count("\n") + (not block.endswith("\n"))
        if block.count('"') % 2:  # It probably ends inside a cell.
            for line in itertools.islice(self, 100):
                block += line
                if line.count('"') % 2:
                    break
        return block


@dataclass(frozen=True)
class _Parser:
    path: Path
    separator: str
    width: int
    usual_cells: int
    widest: float
    verbatim: bool
    is_sheet: bool
    could_be_row: Callable[[list[str]], bool]

    def regular(self, block: str, first_row: int) -> Block | None:
        """The block's columns and row numbers, if its rows are alike and its quotes in order."""
        content = (block if block.endswith("\n") else block + "\n").encode()
        if self.separator == " " or not self.separator.isascii() or block.startswith("\ufeff"):
            return None
        if '"' in block and not (self.width > 1 and self._is_well_quoted(content)):
            return None
        names = list(map(str, range(self.usual_cells)))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(content) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        rows = first_row + np.arange(len(table))
        if len(table) != content.count(b"\n"):
            counts = [pc.count_substring(cells, "\n").to_numpy() for cells in table.columns]
            breaks = np.sum(counts, axis=0)
            rows += np.cumsum(breaks) - breaks
            lines = block.split("\n")
            for row, count in zip(rows[breaks > 0].tolist(), breaks[breaks > 0], strict=True):
                self.check_line_breaks(row, lines[row - first_row : row - first_row + count + 1])
        columns = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
        if any(_filled(column).any() for column in columns[self.width :]):
            return None
        kept = np.zeros(len(table), bool)
        for column in columns:
            kept |= _filled(column)
            if kept.all():
                return columns[: self.width], rows
        return [column.filter(kept) for column in columns[: self.width]], rows[kept]

    def _is_well_quoted(self, content: bytes) -> bool:
        end = rf"\x{ord(self.separator):02x}\n"
        cell = rf'"(?:[^"]|"")*"| *(?:[^" {end}][^{end}]*)?'
        rows = rf"^(?:(?:{cell})[{end}])*$"
        return pc.match_substring_regex(pa.array([content]), rows)[0].as_py()

    def careful(self, block: str, first_row: int, source: _Source) -> Block:
        """Reads on from `source` if the block ends inside a quoted cell."""
        lines = io.StringIO(block).readlines()
        in_block = len(lines)

        def further() -> Iterator[str]:
            for line in source:
                lines.append(line)
                yield line

        reader = split(itertools.chain(lines[:], further()), self.separator)
        cells: list[str] = []
        rows, start = [], 0
        while start < in_block:
            row = first_row + start
            try:
                record = next(reader)
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, row {row}: a quotation mark is out of place ({error}). Close "
                    "the quotes, and double any quotation mark inside them."
                ) from None
            if reader.line_num > start + 1:
                self.check_line_breaks(row, lines[start : reader.line_num], record)
            # In a file of one column, "" is how a missing value differs from a blank line.
            if "".join(record).strip() or (self.width == 1 and lines[start].strip() == '""'):
                if len(record) != self.width:
                    line_ends = lines[reader.line_num - 1].endswith("\n")
                    record = self._fit(row, record, cells[-self.width :], line_ends)
                cells += record
                rows.append(row)
            start = reader.line_num
        columns = [pa.array(cells[place :: self.width], pa.string()) for place in range(self.width)]
        return list(map(pc.utf8_trim_whitespace, columns)), np.array(rows, int)

    def _fit(self, row: int, record: list[str], above: list[str], line_ends: bool) -> list[str]:
        count = "1 cell" if len(record) == 1 else f"{len(record)} cells"
        shape = f"{self.path}, row {row} has {count}, but the header has {self.width}."
        if len(record) > self.widest or "".join(record[self.width :]).strip():
            remedy = "Name every column, and quote any cell that holds the separator."
            commas = "Numbers or text with commas need quotes, or another separator."
            raise InputError(f"{shape} {commas if self.separator == ',' else remedy}")
        if len(record) < self.width and not self.verbatim:
            is_unlike = bool(above) and has_digit_first(above[0]) and is_word(record[0])
            if is_unlike or (len(record) == 1 and self.width > 2):
                raise InputError(
                    f"{shape} Remove it if it is a note, and quote any cell with a line break."
                )
            if not line_ends and len(record) < self.usual_cells:
                raise InputError(f"{shape} The file seems cut short: save it again.")
        return record[: self.width] + [""] * (self.width - len(record))

    def check_line_breaks(
        self, row: int, lines: list[str], record: list[str] | None = None
    ) -> None:
        """Two stray quotation marks would hide the rows between them inside one cell."""
        if self.is_sheet:
            return
        if self.verbatim:
            record = record or next(split(lines, self.separator, strict=False))
            inside = (line for cell in record if "\n" in cell for line in cell.splitlines())
            hides_rows = any(len(numeric_places(x.split(self.separator))) > 1 for x in inside)
        else:
            hides_rows = self._are_rows(lines)
        if hides_rows:
            raise InputError(
                f"{self.path}, row {row}: a quoted cell runs on into the next rows. Close the "
                "quotes or, if it is one cell, save the table as Parquet, JSON Lines or .xlsx."
            )

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether the lines of one record would be rows without their quotes. Prose is not."""
        full = [line for line in lines if line.count(self.separator) >= self.width - 1]
        if len(full) < 2 or self.width == 1:
            return False
        # In prose, a space and a word follow a comma.
        tight = re.compile(re.escape(self.separator) + r"(?! +[^\W\d])")
        rows = [tight.split(line.replace('"', "").rstrip("\n")) for line in full]
        rows = [cells for cells in rows if self.width <= len(cells) <= self.usual_cells]
        rows = list(filter(self.could_be_row, rows))
        if self.width > 3:
            return len(rows) > 1
        patterns = {tuple(numeric_places(cells)) for cells in rows}
        return len(rows) == sum(bool(line.strip()) for line in lines) and len(patterns) == 1


def _filled(cells: pa.Array) -> np.ndarray:
    return pc.binary_length(cells).to_numpy() > 0
