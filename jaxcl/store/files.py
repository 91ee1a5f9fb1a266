"""Writing files so that neither a crash nor a person's edit is lost, and text stays text."""

import csv
import errno
import functools
import hashlib
import io
import itertools
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from jaxcl.errors import InputError, RunError, local_path

# A spreadsheet would run a cell that starts like this. An apostrophe marks it as text.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)
PARTIAL = ".partial"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
WRITTEN = ".written.json"
"""In a folder: the digests of what jaxcl last wrote under each name."""
DIGESTS_KEPT = 4

IsOwn = Callable[[Path], bool]
"""Whether a file is just as jaxcl wrote it."""


def require_unused_folder(
    folder: Path, leftovers: Iterable[str] = (), remedy: str = "choose a new or empty folder"
) -> None:
    """Fails before the run, and creates nothing, so that a failed run leaves nothing behind."""
    folder = local_path(folder)
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        raise InputError(f"{nearest} is not a folder that can be written to: {remedy}.")
    names = {path.name for path in folder.iterdir()} if nearest == folder else set()
    if any(not name.startswith(".") for name in names.difference(leftovers)):
        raise InputError(f"{folder} is not empty: {remedy}.")


def write_atomically(path: Path, content: bytes, is_own: IsOwn | None = None) -> None:
    """Replaces `path` whole, or leaves it as it was. A file that fails `is_own` is kept beside it.

    Only a file that no person would edit goes without that test.
    """
    _write({local_path(path): content}, {path: is_own} if is_own else {})


def write_new(path: Path, content: bytes) -> None:
    """A command may be repeated, but any other file may hold someone's work, such as labels."""
    if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == content):
        raise InputError(f"{path} exists already, and differs: choose another name, or move it.")
    if not path.exists():
        write_atomically(path, content, is_own=lambda _: False)


def write_together(
    copies: Mapping[Path, bytes],
    state: Mapping[Path, bytes] | None = None,
    earlier: Callable[[], Iterable[bytes]] = tuple,
) -> None:
    """Writes a folder's `state`, and then the `copies` that it keeps for people.

    A copy that is not as jaxcl left it is kept under another name. `earlier` gives what the
    copies should hold, for a folder that has no digests of them.
    """
    files, written = dict(state or {}), {}
    if copies:
        (folder,) = {local_path(path).parent for path in copies}
        with suppress(OSError, ValueError, TypeError):
            stored = dict(json.loads((folder / WRITTEN).read_bytes()))
            written = {name: list(map(str, digests)) for name, digests in stored.items()}
        for path, content in copies.items():
            # Earlier ones stay, since a kill may come before this copy has taken its place.
            digests = dict.fromkeys([_digest(content), *written.get(path.name, ())])
            written[path.name] = list(digests)[:DIGESTS_KEPT]
        files |= {folder / WRITTEN: json_bytes(written), **copies}
    expected = functools.cache(lambda: set(map(_digest, earlier())))

    def is_own(name: str, file: Path) -> bool:
        digest = _digest(file.read_bytes())
        return digest in written[name] or digest in expected()

    _write(files, {path: functools.partial(is_own, path.name) for path in copies}, True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(
    files: Mapping[Path, bytes], guarded: Mapping[Path, IsOwn], make_folders: bool = False
) -> None:
    """Writes every file aside before any takes its place, so that a full disk changes nothing."""
    partials = {path: path.parent / f".{path.name}.{os.getpid()}{PARTIAL}" for path in files}
    try:
        for path, content in files.items():
            if make_folders:
                path.parent.mkdir(exist_ok=True)
            with partials[path].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            if path in guarded and path.is_file():
                _replace_keeping_changes(path, partial, guarded[path])
            else:
                partial.replace(path)
    except OSError as error:
        for partial in partials.values():
            if partial.is_file():
                partial.unlink()
        if error.errno in NO_ROOM:
            raise RunError(
                f"cannot write {path}: {error.strerror}. What was saved before is intact: make "
                "room, and give the same command again."
            ) from None
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


def _replace_keeping_changes(path: Path, partial: Path, is_own: IsOwn) -> None:
    """The old file gets a second name, and is judged only once nobody can save to it any more."""

    def drop_if_own(file: Path) -> bool:
        with suppress(OSError):  # One that cannot be read is kept.
            if is_own(file):
                file.unlink()
        return not os.path.lexists(file)

    names = (path.with_name(f"kept-{number}-{path.name}") for number in itertools.count(1))
    kept = next(filter(drop_if_own, names))
    try:
        kept.hardlink_to(path)
    except OSError:  # Some file systems have no links.
        path.rename(kept)
    try:
        partial.replace(path)
    finally:
        if not drop_if_own(kept):
            logging.getLogger("jaxcl").warning(
                "jaxcl: warning: %s may have been edited, so it is kept as %s.", path, kept.name
            )


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """Numbers keep every digit, and text is never read as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def json_bytes(document: object) -> bytes:
    return f"{json.dumps(document, indent=2, allow_nan=False)}\n".encode()


def as_text(cell: object) -> object:
    """The cell, marked as text if a spreadsheet would run it."""
    risky = isinstance(cell, str) and FORMULA.match(cell) and not NEGATIVE_NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def original_text(cell: str) -> str:
    """Undoes what `csv_bytes` does to text."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
