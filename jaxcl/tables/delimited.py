"""Delimited text to columns, a block of lines at a time.

Arrow parses the blocks that are regular. It cannot pad a short row and forgives a stray quotation
mark, so any other block goes to the `csv` module, which is slower and can name the row.
"""

import csv
import itertools
import math
import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxcl.tables.header_search import FIRST_LINES, SEPARATORS, Layout, find_layout, split
from jaxcl.tables.spellings import has_digit_first, is_word, matches, numeric_places, row_test
from jaxcl.tables.table_file import Request, Table

BLOCK = 2**21
MAX_LINE = 2**20
Block = tuple[list[pa.Array], np.ndarray]
"""The columns, and each row's number."""


def read_delimited(request: Request, text: TextIO, is_sheet: bool = False) -> Table:
    """The text of a workbook's sheet is our own, so its commas and quotes are beyond doubt."""

    def checked(lines: list[str]) -> list[str]:
        if max(map(len, lines), default=0) > MAX_LINE:
            raise request.too_many(MAX_LINE, "characters in a line", "Check that it is a table.")
        return lines

    lines = checked([line.lstrip("\ufeff") for line in itertools.islice(text, FIRST_LINES)])
    layout = find_layout(request, lines, "," if is_sheet else SEPARATORS)
    parser, header = _Parser(request, layout, is_sheet), layout.header
    request.check(0, parser.width)
    parser.check_line_breaks(header.start + 1, lines[header.start : header.stop])
    blocks: list[Block] = []
    rows, row, lines = 0, header.stop + 1, lines[header.stop :]
    while lines := lines + checked(text.readlines(BLOCK)):
        request.check(len(lines) // 2, parser.usual_cells)
        blocks.append(parser.regular(lines, row, text) or parser.careful(lines, row, text))
        rows, row, lines = rows + len(blocks[-1][1]), row + len(lines), []
        request.check(max(rows, row // 20), parser.width)  # Blank lines take time too.
    columns = [
        pa.chunked_array([cells[place] for cells, _ in blocks], pa.string())
        for place in range(parser.width)
    ]
    numbers = np.concatenate([np.empty(0, int), *(numbers for _, numbers in blocks)])
    return Table(request.path, parser.names, columns, numbers, layout.separator)


class _Parser:
    """Where a block's `lines` end inside a quoted cell, it adds to them from the `text`."""

    def __init__(self, request: Request, layout: Layout, is_sheet: bool) -> None:
        self.request, self.separator, self.is_sheet = request, layout.separator, is_sheet
        header, usual, name_of = layout.header, layout.usual_cells, request.name_of
        has_row_names = layout.has_row_names and not request.verbatim
        self.names = [""] * has_row_names + header.cells[: header.width]
        self.width, self.widest = len(self.names), math.inf
        # An unquoted comma in a number shifts the cells after it. If the last column may be empty,
        # a surplus empty cell is the only sign of that.
        filled = [*request.required, *request.optional] if request.verbatim else []
        if self.separator == "," and name_of(self.names[-1]) not in map(name_of, filled):
            self.widest = max(len(header.cells), 0 if request.verbatim else usual)
        self.usual_cells = usual if self.width <= usual <= self.widest else self.width
        self.could_be_row = row_test([r.cells for r in layout.body if r.stop == r.start + 1])

    def regular(self, lines: list[str], first_row: int, text: TextIO) -> Block | None:
        """The block, if its rows are alike and its quotes in order."""
        block = "".join(lines)
        if block.count('"') % 2:
            for line in itertools.islice(text, 100):
                lines.append(line)
                if line.count('"') % 2:
                    break
            block = "".join(lines)
        content = (block if block.endswith("\n") else block + "\n").encode()
        if self.separator == " " or not self.separator.isascii() or block.startswith("\ufeff"):
            return None
        if '"' in block and not (self.width > 1 and self._is_well_quoted(content)):
            return None
        names = list(map(str, range(self.usual_cells)))
        types, size = dict.fromkeys(names, pa.string()), len(content) + 1
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=size, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=types),
            )
        except pa.ArrowInvalid:
            return None
        starts = np.arange(len(table))
        if len(table) != len(lines):
            counts = [pc.count_substring(cells, "\n").to_numpy() for cells in table.columns]
            breaks = np.sum(counts, axis=0)
            starts += np.cumsum(breaks) - breaks
            for start, count in zip(starts[breaks > 0].tolist(), breaks[breaks > 0], strict=True):
                self.check_line_breaks(first_row + start, lines[start : start + count + 1])
        columns = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
        lengths = [pc.binary_length(cells).to_numpy() for cells in columns]
        if any(map(np.any, lengths[self.width :])):
            return None
        if not (kept := np.any(lengths, axis=0)).all():
            columns = [cells.filter(kept) for cells in columns]
        return columns[: self.width], first_row + starts[kept]

    def _is_well_quoted(self, content: bytes) -> bool:
        end = rf"\x{ord(self.separator):02x}\n"
        cell = rf'"(?:[^"]|"")*"| *(?:[^" {end}][^{end}]*)?'
        return bool(matches(pa.array([content]), rf"(?:(?:{cell})[{end}])*")[0])

    def careful(self, lines: list[str], first_row: int, text: TextIO) -> Block:
        def further() -> Iterator[str]:
            for line in text:
                lines.append(line)
                yield line

        reader = split(itertools.chain(lines[:], further()), self.separator)
        cells: list[str] = []
        rows = []
        while (start := reader.line_num) < len(lines):
            row = first_row + start
            try:
                record = next(reader)
            except csv.Error as error:
                remedy = "Close the quotes, and double any quotation mark inside them."
                problem = f": a quotation mark is out of place ({error}). {remedy}"
                raise self.request.error(row, problem) from None
            if reader.line_num > start + 1:
                self.check_line_breaks(row, lines[start : reader.line_num])
            # In a file of one column, "" is how a missing value differs from a blank line.
            if "".join(record).strip() or (self.width == 1 and lines[start].strip() == '""'):
                if len(record) != self.width:
                    self._check_width(row, record, cells[-self.width :], lines[reader.line_num - 1])
                    record = (record + [""] * self.width)[: self.width]
                cells += record
                rows.append(row)
        columns = [pa.array(cells[place :: self.width], pa.string()) for place in range(self.width)]
        return list(map(pc.utf8_trim_whitespace, columns)), np.array(rows, int)

    def _check_width(self, row: int, record: list[str], above: list[str], line: str) -> None:
        is_unlike = bool(above) and has_digit_first(above[0]) and is_word(record[0])
        if len(record) > self.widest or "".join(record[self.width :]).strip():
            remedy = f"Name every column, and quote any number or text with {self.separator!r}."
        elif len(record) > self.width or self.request.verbatim:
            return
        elif is_unlike or (len(record) == 1 and self.width > 2):
            remedy = "Remove it if it is a note, and quote any cell with a line break."
        elif not line.endswith("\n"):
            remedy = "The file seems cut short: save it again."
        else:
            return
        count = "1 cell" if len(record) == 1 else f"{len(record)} cells"
        raise self.request.error(row, f" has {count}, but the header has {self.width}. {remedy}")

    def check_line_breaks(self, row: int, lines: list[str]) -> None:
        """Two stray quotation marks would hide the rows between them inside one cell."""
        if len(lines) > 1 and not self.is_sheet and self._hide_rows(lines):
            remedy = "Close the quotes or, if it is one cell, use Parquet, JSON Lines or .xlsx."
            raise self.request.error(row, f": a quoted cell runs on into the next rows. {remedy}")

    def _hide_rows(self, lines: list[str]) -> bool:
        """Whether the lines of one record would be rows without their quotes. Prose is not."""
        if self.request.verbatim:
            record = next(split(lines, self.separator, strict=False))
            inside = (line for cell in record if "\n" in cell for line in cell.splitlines())
            return any(len(numeric_places(line.split(self.separator))) > 1 for line in inside)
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
