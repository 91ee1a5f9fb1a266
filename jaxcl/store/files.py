"""Writing files so that a crash loses nothing and text stays text."""

import csv
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path

from jaxcl.errors import InputError

# A spreadsheet would run a cell that starts like this. An apostrophe marks it as text.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def require_unused_folder(folder: Path) -> None:
    """Fails before the run, and creates nothing, so that a failed run leaves nothing behind."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        raise InputError(f"{nearest} is not a folder that can be written to: pass another --out.")
    if nearest == folder and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty: pass a new or empty folder as --out.")


def write_atomically(path: Path, content: bytes) -> None:
    """Replaces `path` whole, or leaves it as it was."""
    partial = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if partial.is_file():
            partial.unlink()
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Numbers keep every digit, and text is never read as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    write_atomically(path, text.getvalue().encode())


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def original_text(cell: str) -> str:
    """Undoes what `write_csv` does to text."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
