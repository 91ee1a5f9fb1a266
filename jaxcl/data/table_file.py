"""Opening a table's file: what it holds is told by its content, never by its name."""

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

import numpy as np
import pyarrow as pa

from jaxcl.errors import InputError

MAX_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 50_000_000

BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"%PDF-": "a PDF document",
    b"ARROW1": "an Arrow file",
    b"SQLite format 3\0": "an SQLite database",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b'{"': "JSON",
    b'[{"': "JSON",
    b"<?xml": "XML",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
}


class Grid(NamedTuple):
    """A file's cells, before any is interpreted."""

    names: list[str]
    columns: list[pa.ChunkedArray]
    rows: np.ndarray
    separator: str


class Limits(NamedTuple):
    rows: int
    cells: int

    def check(self, path: Path, rows: int, columns: int) -> None:
        for what, count, limit, remedy in (
            ("columns", columns, MAX_COLUMNS, "Leave some out."),
            ("rows", rows, self.rows, "Split it."),
            ("cells", rows * columns, self.cells, "Split it, or leave some columns out."),
        ):
            if count > limit:
                raise InputError(
                    f"{path} has more than {limit:,} {what}, which is the limit. {remedy}"
                )


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} is larger, uncompressed, than the limit of {MAX_BYTES >> 20} MiB. Split it."
        )


@contextlib.contextmanager
def open_content(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes, without any gzip around them, as a stream that can be rewound."""
    try:
        with path.open("rb") as file:
            content: Any = file if file.seekable() else io.BytesIO(file.read(MAX_BYTES + 1))
            check_size(path, content.seek(0, io.SEEK_END))
            gzipped = first_bytes(content).startswith(b"\x1f\x8b")
            yield gzip.GzipFile(fileobj=content) if gzipped else content  # type: ignore[misc]
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a truncated or damaged gzip file. Save it again.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder: give one file.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def first_bytes(content: BinaryIO) -> bytes:
    content.seek(0)
    start = content.read(200)
    content.seek(0)
    return start


def as_text(path: Path, content: BinaryIO) -> TextIO:
    """The content decoded, with every kind of line ending as a line feed."""
    start = first_bytes(content)
    for signature, what in OTHER_FORMATS.items():
        if start.startswith(signature):
            raise InputError(f"{path} is {what}, not a text table. Save it as CSV.")
    encodings = [name for mark, name in BYTE_ORDER_MARKS.items() if start.startswith(mark)][:1]
    if not encodings and start.count(0) > len(start) / 3:
        encodings = ["utf-16-be" if start[0] == 0 else "utf-16-le"]
    for encoding in encodings or ("utf-8", "cp1252", "latin-1"):
        if _is_text(path, content, encoding):
            content.seek(0)
            return io.TextIOWrapper(content, encoding)
    raise InputError(f"{path} is not a text table, or is damaged. Save it as CSV.")


def _is_text(path: Path, content: BinaryIO, encoding: str) -> bool:
    """Keeps nothing that it reads, so a gzip bomb is refused without filling the memory."""
    content.seek(0)
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        while chunk := content.read(2**20):
            check_size(path, content.tell())
            if "\0" in decoder.decode(chunk):
                return False
        decoder.decode(b"", final=True)
    except UnicodeError:
        return False
    return True
