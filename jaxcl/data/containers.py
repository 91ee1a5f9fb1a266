"""The files in a directory or a tar archive. An archive is read in place, never unpacked."""

import contextlib
import functools
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxcl.errors import InputError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_FILE_BYTES, MAX_ARRAY_BYTES = 2**28, 4 * 2**30
# What readers and decompressors raise on bad data.
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError)


class Member(NamedTuple):
    """A file in a container. It can be read only until the next one is taken."""

    name: str
    """Its path inside the container, with forward slashes."""
    place: str
    """Its full name, for messages."""
    read: Callable[[], bytes] | None
    """`None` for a link or a device in an archive, which is never followed."""


@contextlib.contextmanager
def reading(path: object, remedy: str = "Download or save it again.") -> Iterator[None]:
    """Turns a failure to read or to parse a file into an `InputError` that names it."""
    try:
        yield
    except InputError:
        raise
    except (*DAMAGE, tarfile.TarError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"{path} is truncated or damaged ({reason}). {remedy}") from None


def require_small(size: int, place: str) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{place} is above the limit of {MAX_FILE_BYTES >> 20} MiB for one file.")


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(TAR_SUFFIXES) and path.is_file()


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def members(container: Path) -> Iterator[Member]:
    """The files of a directory in sorted order, or of an archive in its own. None is hidden."""
    return _walk(container, "", ()) if container.is_dir() else _stream(container)


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[Member]:
    if (real := folder.resolve()) in ancestors:
        raise InputError(f"{folder} links back to {real}, so it never ends. Remove the link.")
    with reading(folder), os.scandir(folder) as listing:
        entries = sorted((e.name, e.path, e.is_dir()) for e in listing if not is_hidden(e.name))
    for name, path, is_folder in entries:
        if is_folder:
            yield from _walk(Path(path), f"{prefix}{name}/", (*ancestors, real))
        else:
            yield Member(prefix + name, path, functools.partial(_read_file, path))


def _read_file(place: str) -> bytes:
    with reading(path := Path(place)):
        require_small(path.stat().st_size, place)
        if not path.is_file():
            raise InputError(f"{place} is not a regular file. Remove it.")
        return path.read_bytes()


def _stream(path: Path) -> Iterator[Member]:
    def read(entry: tarfile.TarInfo) -> bytes:
        require_small(entry.size, f"{entry.name} in {path}")
        with reading(path):
            return archive.extractfile(entry).read()  # type: ignore[union-attr]

    with reading(path), tarfile.open(path) as archive:
        while (entry := archive.next()) is not None:
            # The reader would otherwise keep a record of every file that it has passed.
            archive.members.clear()  # type: ignore[attr-defined]
            parts = [part for part in entry.name.split("/") if part not in ("", ".")]
            if ".." in parts:
                raise InputError(
                    f"{path} holds {entry.name!r}, which points outside the archive. Pack it "
                    "again from inside its folder."
                )
            if parts and not entry.isdir() and not any(map(is_hidden, parts)):
                name, reader = "/".join(parts), functools.partial(read, entry)
                yield Member(name, f"{name} in {path}", reader if entry.isfile() else None)
        _require_end(archive)


def _require_end(archive: tarfile.TarFile) -> None:
    """`tarfile` takes a missing or garbled header for the end, and would drop the rest."""
    assert archive.fileobj is not None
    archive.fileobj.seek(archive.offset)
    if not (block := archive.fileobj.read(2**20)):
        raise EOFError("it has no end marker")
    # Reading on to the last byte also makes the decompressor test its checksum.
    while block:
        if any(block):
            raise EOFError("a header is unreadable")
        block = archive.fileobj.read(2**20)
