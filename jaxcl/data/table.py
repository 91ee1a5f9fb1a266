"""The one reader of delimited text, as people and spreadsheets really save it.

It finds the encoding, the separator and the header. It passes over blank rows and titles, and
over nothing else.
"""

import codecs
import csv
import gzip
import io
import itertools
import math
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxcl.errors import InputError

MAX_BYTES = 512 * 2**20
SEPARATORS = ",;\t| "
HEADER_WITHIN_ROWS = 100
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
NUMBER_LIKE = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*%?\s*")


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: list[str]
    """As written."""
    columns: list[list[str]]
    rows: list[int]
    """Each row's number in the file, from 1."""

    def error(self, row: int, column: int, problem: str) -> InputError:
        """An error that names a cell, given by its positions in `rows` and `header`."""
        place = f"row {self.rows[row]}, column {self.header[column].strip()!r}"
        return InputError(f"{self.path}, {place}: {problem}")


def normal_name(heading: str) -> str:
    """A heading without its case, spacing or punctuation: `Empirical Risk` is `empiricalrisk`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading).casefold())


def read_table(
    path: Path,
    required: Collection[str],
    optional: Collection[str],
    max_rows: int,
    name_of: Callable[[str], str] = normal_name,
) -> Table:
    """Reads the table whose header has the `required` columns, as `name_of` spells them."""
    text = _decode(path, _read_bytes(path))
    if max(text.count("\n"), text.count("\r")) > max_rows + HEADER_WITHIN_ROWS:
        raise InputError(f"{path} has more than {max_rows:,} rows, which is the limit.")
    separator, header_row = _find_header(path, text, required, name_of)
    records = _records(path, text, separator, header_row)
    _, header = next(records)
    written = len(header)
    while not header[-1].strip():
        header.pop()
    # An unquoted comma in a number shifts the cells after it. If the last column may be empty,
    # a surplus empty cell is the only sign of that.
    last_is_filled = name_of(header[-1]) in map(name_of, [*required, *optional])
    widest = written if separator == "," and not last_is_filled else math.inf

    width, rows, cells = len(header), [], []
    for row, record in records:
        if not "".join(record).strip():
            continue
        if len(record) != width:
            record = _fit(path, row, record, width, widest, separator)
        rows.append(row)
        cells += record
    return Table(path, separator, header, [cells[i::width] for i in range(width)], rows)


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            gzipped = file.peek(2)[:2] == b"\x1f\x8b"
            content = (gzip.GzipFile(fileobj=file) if gzipped else file).read(MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a truncated or damaged gzip file. Save it again.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
    return content


def _decode(path: Path, content: bytes) -> str:
    encodings = [name for mark, name in BYTE_ORDER_MARKS.items() if content.startswith(mark)][:1]
    if not encodings and content[:200].count(0) > len(content[:200]) / 3:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    for encoding in encodings or ("utf-8", "cp1252", "latin-1"):
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            # Old Windows tools end a file with Ctrl-Z.
            return text.lstrip("\ufeff").removesuffix("\x1a")
    raise InputError(f"{path} is not a text table, or is damaged. Save it as CSV.")


def _split(lines: Iterator[str] | list[str], separator: str, strict: bool) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(
    path: Path, text: str, required: Collection[str], name_of: Callable[[str], str]
) -> tuple[str, int]:
    """The separator, and the header's row counted from 0."""
    lines = list(itertools.islice(io.StringIO(text[: 2**20], newline=""), HEADER_WITHIN_ROWS))
    closest: list[str] = []
    missing = list(required)
    for (row, line), separator in itertools.product(enumerate(lines), SEPARATORS):
        cells = _cells(line, separator)
        names = set(map(name_of, cells))
        absent = [name for name in required if name_of(name) not in names]
        if not absent and _is_header(cells, separator, lines[row + 1 :]):
            places = [i for i, cell in enumerate(cells) if name_of(cell) in map(name_of, required)]
            _check_titles(path, lines[:row], separator, places)
            return separator, row
        if 0 < len(absent) < len(missing):
            closest, missing = cells, absent
    if not text.strip():
        raise InputError(f"{path} is empty.")
    found = (
        f" Its header has {', '.join(repr(c.strip()) for c in closest[:20])}." if closest else ""
    )
    raise InputError(f"{path} has no column named {' or '.join(missing)}.{found}")


def _cells(line: str, separator: str) -> list[str]:
    return next(_split([line[: csv.field_size_limit()]], separator, strict=False), [])


def _is_header(cells: list[str], separator: str, below: list[str]) -> bool:
    # A sentence that mentions the columns also splits at spaces, but unlike the rows below it.
    following = next((line for line in below if line.strip()), "")
    return separator != " " or len(following.split()) == len(" ".join(cells).split())


def _check_titles(path: Path, titles: list[str], separator: str, required: list[int]) -> None:
    for row, line in enumerate(titles, 1):
        cells = _cells(line, separator)
        if all(i < len(cells) and NUMBER_LIKE.fullmatch(cells[i]) for i in required):
            raise InputError(
                f"{path}, row {row} looks like data, but stands above the header. Move it below."
            )


def _records(path: Path, text: str, separator: str, skip: int) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(io.StringIO(text, newline=""), skip, None)
    reader = _split(map(_trim, lines), separator, strict=True)
    row = skip + 1
    try:
        for record in reader:
            following = skip + reader.line_num + 1
            if following > row + 1:
                _check_line_breaks(path, row, record, separator)
            yield row, record
            row = following
    except csv.Error as error:
        raise InputError(
            f"{path}, row {row}: a quotation mark is out of place ({error})."
        ) from None


def _trim(line: str) -> str:
    return line.rstrip(" \r\n") + "\n"


def _check_line_breaks(path: Path, row: int, record: list[str], separator: str) -> None:
    """Two stray quotation marks would hide the rows between them inside one cell."""
    for line in itertools.chain.from_iterable(c.splitlines() for c in record if "\n" in c):
        if sum(bool(NUMBER_LIKE.fullmatch(cell)) for cell in line.split(separator)) >= 2:
            raise InputError(
                f"{path}, row {row}: a quoted cell runs on into the next rows. Close the quotes."
            )


def _fit(
    path: Path, row: int, record: list[str], width: int, widest: float, separator: str
) -> list[str]:
    if len(record) > widest or "".join(record[width:]).strip():
        hint = " Numbers with commas need quotes, or another separator." if separator == "," else ""
        raise InputError(
            f"{path}, row {row} has {len(record)} cells, but the header has {width}.{hint}"
        )
    return record[:width] + [""] * (width - len(record))
