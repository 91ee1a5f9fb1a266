"""A table's cells, and opening its file, whose format is told by content and never by name."""

import functools
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TextIO

import numpy as np
import pyarrow as pa

from jaxcl.errors import InputError
from jaxcl.tables import numbers
from jaxcl.tables.headings import loose_name, no_such_column
from jaxcl.tables.labels import MISSING
from jaxcl.tables.spellings import among, contains, matches

MAX_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 50_000_000

ARFF = re.compile(r"(?:\s*+%[^\r\n]*+)*+\s*+@relation\s", re.IGNORECASE)
OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook",
    b"%PDF-": "a PDF document",
    b"ARROW1": "an Arrow file",
    b"SQLite format 3\0": "an SQLite database",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"<?xml": "XML",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
}
FRAME = Path("the data frame")
"""Stands for a frame's path, in messages and in a folder's history."""


class Frame(Protocol):
    """A pandas, Polars or Arrow data frame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


TableSource = str | os.PathLike[str] | Frame


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    names: list[str]
    columns: list[pa.ChunkedArray] = field(repr=False)
    """Stripped text without nulls, or one of Parquet's other types."""
    rows: np.ndarray = field(repr=False)
    """Each row's number in the file, from 1."""
    separator: str = ""
    categorical: frozenset[str] = frozenset()
    """The names of the columns that a Parquet file or a frame declares to be categories."""
    is_typed: bool = False
    """Whether its text may have been stored numbers, whose point tells nothing of other cells."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray) -> "Table":
        columns = [cells.take(positions) for cells in self.columns]
        return replace(self, columns=columns, rows=self.rows[positions])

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
                "times. Convert it, or leave it out."
            ) from None

    def cell(self, row: int, column: int) -> str:
        return self.text(column)[int(row)].as_py()

    def decimal_mark(self, texts: list[pa.ChunkedArray], ask_others: bool) -> str | None:
        """The one that some cleaned columns show or, with `ask_others`, that the rest do."""
        has_commas = any(contains(cells, ",") for cells in texts)
        if not has_commas and (self.is_typed or not any(contains(cells, ".") for cells in texts)):
            return "."
        if self.is_typed:
            if any(matches(cells, r"[+-]?\d+\.\d+").any() for cells in texts):
                return None
            texts, ask_others = [numbers.cleaned(cells)[0] for cells in texts], False
        marks = set().union(*map(numbers.marks_shown, texts))
        if ask_others and not marks and any(matches(x, numbers.AMBIGUOUS).any() for x in texts):
            marks = set(self._marks_shown)
        if self.separator == "," and not has_commas and marks != {","}:
            return "."
        return marks.pop() if len(marks) == 1 else None

    @functools.cached_property
    def _marks_shown(self) -> set[str]:
        first = numbers.ROWS_THAT_SHOW_THE_MARK
        texts = (numbers.without_currency(x[:first])[0] for x in self.columns if x.type == "string")
        numeric = (x for x in texts if (matches(x, numbers.NUMBER) | among(x, MISSING)).all())
        return set().union(*map(numbers.marks_shown, numeric))


class Request(NamedTuple):
    """The arguments of `read_table`, which the reader of each format gets."""

    path: Path
    required: Collection[str]
    optional: Collection[str]
    name_of: Callable[[str], str]
    verbatim: bool
    max_rows: int
    max_cells: int

    def check(self, rows: int, columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise self.too_many(MAX_COLUMNS, "columns", "Leave some out.")
        if rows > self.max_rows:
            raise self.too_many(self.max_rows, "rows", "Split it.")
        if rows * columns > self.max_cells:
            raise self.too_many(self.max_cells, "cells", "Split it, or leave some columns out.")

    def too_many(self, limit: int, what: str, remedy: str) -> InputError:
        return InputError(f"{self.path} has more than {limit:,} {what}, the limit. {remedy}")

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, row {row}{problem}")


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        limit = f"the limit of {MAX_BYTES >> 20} MiB"
        raise InputError(f"{path} is larger, uncompressed, than {limit}. Split it.")


def read_content(path: Path) -> bytes:
    """The file's bytes, without any gzip around them. Reading stops at the limit."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if content.startswith(b"\x1f\x8b") and len(content) <= MAX_BYTES:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a truncated or damaged gzip file. Save it again.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder: give one file.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    check_size(path, len(content))
    return content


def as_text(path: Path, content: bytes) -> TextIO:
    """The content decoded, with every kind of line ending as a line feed."""
    from bs4 import UnicodeDammit

    for signature, what in OTHER_FORMATS.items():
        if content.startswith(signature):
            raise InputError(f"{path} is {what}, not a text table. Save it as CSV.")
    if len(content) <= 4 and not content.strip(b"\0\xef\xbb\xbf\xfe\xff"):  # bs4 would log a line.
        raise InputError(f"{path} is empty.")
    # The first that fits is taken: libraries that guess by statistics misread short tables.
    encodings = [json.detect_encoding(content), "cp1252", "latin-1"]
    decoded = UnicodeDammit(content, user_encodings=encodings)
    if decoded.unicode_markup is None or "\0" in decoded.unicode_markup:
        raise InputError(f"{path} is not a text table, or is damaged. Save it as CSV.")
    if ARFF.match(decoded.unicode_markup):
        raise InputError(f"{path} is an ARFF file. Save it as CSV, with a header.")
    # Old Windows tools end a file with Ctrl-Z.
    encoding = str(decoded.original_encoding)
    content = decoded.markup.removesuffix("\x1a".encode(encoding))
    return io.TextIOWrapper(io.BytesIO(content), encoding)
