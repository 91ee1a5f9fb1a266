"""Decoded examples on disk, so that each is decoded once and only a few are ever in memory.

An entry is two files: the raw rows, and an index with the labels, the test split, any groups
and a checksum of each row.
"""

import contextlib
import hashlib
import json
import math
import os
import shutil
import threading
import uuid
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jaxcl.data.contents import Contents
from jaxcl.errors import InputError, local_path

FORMAT_VERSION = 1


class Unread(NamedTuple):
    """Inputs on their way into the cache."""

    row_shape: tuple[int, ...]
    dtype: str
    rows: Iterable[tuple[int, np.ndarray]]
    """Every example's id and values, in any order."""


def cache_folder() -> Path:
    if chosen := os.environ.get("JAXCL_CACHE"):
        return local_path(chosen).expanduser().absolute()
    from platformdirs.unix import Unix

    return Unix("jaxcl").user_cache_path  # The same place on every system.


def cache_failure(error: OSError) -> InputError:
    return InputError(
        f"cannot write to the cache {cache_folder()}: {error.strerror or error}. Set JAXCL_CACHE "
        "to a writable folder with enough room."
    )


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file in the cache, which appears whole or not at all."""
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise cache_failure(error) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def fingerprint_files(files: Iterable[str | Path]) -> str:
    """Changes when a file is added, renamed or written to."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file) + b"\0")
        # The reader names an unreadable file, if it turns out to matter.
        with contextlib.suppress(OSError):
            status = Path(file).stat()
            digest.update(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
    return digest.hexdigest()


def _checksum(row: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(row.data).digest()[:8])


class DiskRows:
    """`Examples` in a cache file. Plain reads, since a memory map keeps what it has touched."""

    def __init__(self, path: Path, checksums: np.ndarray, row_shape: Sequence[int], dtype: str):
        self.shape, self.dtype = (len(checksums), *row_shape), np.dtype(dtype)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self._path, self.checksums, self._lock = path, checksums, threading.Lock()
        # Held open, so that the rows outlive another process's replacing the entry.
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, ids: np.ndarray | slice | int, /) -> np.ndarray:
        positions = np.arange(len(self))[ids]
        rows = np.zeros((positions.size, *self.shape[1:]), self.dtype)
        with self._lock:
            for row, position in zip(rows, positions.ravel().tolist(), strict=True):
                self._file.seek(position * row.nbytes)
                self._file.readinto(row.data)
                if _checksum(row) != self.checksums[position]:
                    with contextlib.suppress(OSError):
                        self._path.with_suffix(".npz").unlink()
                    raise InputError(
                        f"the cache file {self._path} is damaged at example {position}. Run "
                        "again, and it will be rebuilt."
                    )
        return rows.reshape(*positions.shape, *self.shape[1:])


def cached(name: str, identity: str, fingerprint: str, read: Callable[[], Contents]) -> Contents:
    """The entry for `identity`. Unless `fingerprint` is current, `read` gives it as `Unread`."""
    path = cache_folder() / "arrays" / f"{hashlib.sha256(os.fsencode(identity)).hexdigest()}.rows"
    stamp = [FORMAT_VERSION, fingerprint]
    if (entry := _open(path, stamp)) is None:
        _write(path, stamp, name, read())
        entry = _open(path, stamp)
    if entry is None:
        raise InputError(f"{name} changed while it was being read. Run again.")
    return entry


def _open(path: Path, stamp: list[Any]) -> Contents | None:
    try:
        with path.with_suffix(".npz").open("rb") as file, np.load(file) as stored:
            index = dict(stored)
        header = json.loads(index["header"].item())
        x = DiskRows(path, index["checksums"], header["row_shape"], header["dtype"])
        if header["stamp"] != stamp or path.stat().st_size != x.nbytes:
            return None
        classes = tuple(header["class_names"]), tuple(header["label_numbers"])
        tested = index["test_ids"] if index["test_ids"].size else None
        return Contents(x, index["labels"], *classes, tested, index.get("groups"), header["notes"])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def _write(path: Path, stamp: list[Any], name: str, contents: Contents) -> None:
    (row_shape, dtype, rows), checksums = contents.x, np.zeros(len(contents.y), np.uint64)
    row_bytes = math.prod(row_shape) * np.dtype(dtype).itemsize
    with writing(path) as file:
        if (needed := len(checksums) * row_bytes) > (free := shutil.disk_usage(path.parent).free):
            raise InputError(
                f"{name} takes {needed / 2**30:,.1f} GiB once decoded, but {path.parent} has "
                f"{free / 2**30:,.1f} GiB free. Use a smaller image size, or set JAXCL_CACHE to a "
                "folder on a larger disk."
            )
        for position, values in rows:
            row = np.ascontiguousarray(values, dtype).reshape(row_shape)
            checksums[position] = _checksum(row)
            file.seek(position * row_bytes)
            file.write(row.data)
    header = {key: getattr(contents, key) for key in ("class_names", "label_numbers", "notes")}
    header |= {"stamp": stamp, "row_shape": row_shape, "dtype": dtype}
    index: dict[str, Any] = {"labels": contents.y, "checksums": checksums}
    index["test_ids"] = [] if contents.test_ids is None else contents.test_ids
    index |= {} if contents.groups is None else {"groups": contents.groups}
    # The index goes last: until it is there, the entry does not count.
    with writing(path.with_suffix(".npz")) as file:
        np.savez(file, header=json.dumps(header).encode(), **index)
