"""The files in a directory or a tar archive. An archive is read in place, never unpacked."""

import functools
import lzma
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxcl.errors import InputError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
PARQUET_SUFFIXES = (".parquet", ".pq")
MAX_FILE_BYTES, MAX_ARRAY_BYTES = 2**28, 4 * 2**30
# What the tar reader and its three decompressors raise on bad data.
_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)


class Member(NamedTuple):
    """A file in a container. It can be read only until the next one is taken."""

    name: str
    """Its path inside the container, with forward slashes."""
    place: str
    """Its full name, for messages."""
    read: Callable[[], bytes] | None
    """`None` for a link or a device in an archive, which is never followed."""


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(TAR_SUFFIXES) and path.is_file()


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def members(container: Path) -> Iterator[Member]:
    """The files of a directory in sorted order, or of an archive in its own. None is hidden."""
    return _walk(container, "", ()) if container.is_dir() else _stream(container)


def parquet_files(source: Path) -> dict[str, Path]:
    """The file itself or those in the folder, by their paths inside it."""
    if source.is_dir():
        found = (m for m in members(source) if m.name.lower().endswith(PARQUET_SUFFIXES))
        return {member.name: Path(member.place) for member in found}
    if not source.is_file():
        return {}
    # A file in a snapshot links to a blob, whose name is only a hash.
    try:
        with source.open("rb") as file:
            is_parquet = source.name.lower().endswith(PARQUET_SUFFIXES) or file.read(4) == b"PAR1"
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}.") from None
    return {source.name: source} if is_parquet else {}


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[Member]:
    if (real := folder.resolve()) in ancestors:
        raise InputError(f"{folder} links back to {real}, so it never ends. Remove the link.")
    try:
        with os.scandir(folder) as listing:
            entries = sorted((e.name, e.path, e.is_dir()) for e in listing if not is_hidden(e.name))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}.") from None
    for name, path, is_folder in entries:
        if is_folder:
            yield from _walk(Path(path), f"{prefix}{name}/", (*ancestors, real))
        else:
            yield Member(prefix + name, path, functools.partial(_read_file, path))


def _read_file(place: str) -> bytes:
    path = Path(place)
    try:
        require_small(path.stat().st_size, place)
        if not path.is_file():
            raise InputError(f"{place} is not a regular file. Remove it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {place}: {error.strerror}.") from None


def _stream(path: Path) -> Iterator[Member]:
    try:
        with tarfile.open(path) as archive:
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
                    name = "/".join(parts)
                    read = functools.partial(_read_entry, path, archive, entry)
                    yield Member(name, f"{name} in {path}", read if entry.isfile() else None)
            _require_end(archive)
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except _DAMAGE as error:
        raise _damaged(path, error) from None


def _read_entry(path: Path, archive: tarfile.TarFile, entry: tarfile.TarInfo) -> bytes:
    require_small(entry.size, f"{entry.name} in {path}")
    try:
        file = archive.extractfile(entry)
        assert file is not None
        return file.read()
    except _DAMAGE as error:
        raise _damaged(path, error) from None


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


def require_small(size: int, place: str) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{place} is above the limit of {MAX_FILE_BYTES >> 20} MiB for one file.")


def _damaged(path: Path, error: Exception) -> InputError:
    reason = str(error).partition("\n")[0].rstrip(":")
    return InputError(f"{path} is truncated or damaged ({reason}). Download or pack it again.")
