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
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.data.images import resize
from jaxcl.errors import InputError, local_path

FORMAT_VERSION = 1

Loaded = tuple[Dataset, Sequence[str]]
"""A data set that is not yet checked for copies, and notes on what was left out of it."""


class Contents(NamedTuple):
    """A data set whose rows are still to be read."""

    row_shape: tuple[int, ...]
    labels: np.ndarray
    class_names: Sequence[str]
    rows: Iterable[tuple[int, np.ndarray]]
    """Every example's id and values, in any order."""
    notes: Sequence[str] = ()
    """What was left out."""
    dtype: str = "uint8"
    test_ids: np.ndarray | None = None
    label_numbers: Sequence[int] = ()
    groups: np.ndarray | None = None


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


def contents_of(dataset: Dataset, image_size: int | None) -> Contents:
    """Those of a data set in memory, with its images at that size."""
    x = np.asarray(dataset.x)
    shape = x.shape[1:] if image_size is None else (image_size, image_size, *x.shape[3:])
    rows = enumerate(row if image_size is None else resize(row, image_size) for row in x)
    return Contents(shape, dataset.y, dataset.class_names, rows, (), x.dtype.name, dataset.test_ids)


def cached(name: str, identity: str, fingerprint: str, read: Callable[[], Contents]) -> Loaded:
    """The entry for `identity`. `read` fills it, unless `fingerprint` is current."""
    path = cache_folder() / "arrays" / f"{hashlib.sha256(os.fsencode(identity)).hexdigest()}.rows"
    stamp = [FORMAT_VERSION, fingerprint]
    if (entry := _open(path, stamp, name)) is None:
        _write(path, stamp, name, read())
        entry = _open(path, stamp, name)
    if entry is None:
        raise InputError(f"{name} changed while it was being read. Run again.")
    return entry


def _open(path: Path, stamp: list[Any], name: str) -> Loaded | None:
    try:
        with path.with_suffix(".npz").open("rb") as file, np.load(file) as stored:
            index = dict(stored)
        header, test_ids = json.loads(index["header"].item()), index["test_ids"]
        rows = DiskRows(path, index["checksums"], header["row_shape"], header["dtype"])
        if header["stamp"] != stamp or path.stat().st_size != rows.nbytes:
            return None
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    dataset = Dataset(
        rows,
        index["labels"],
        tuple(header["class_names"]),
        name,
        allow_repeats=True,
        label_numbers=tuple(header["label_numbers"]),
        test_ids=test_ids if test_ids.size else None,
        groups=index.get("groups"),
    )
    return dataset, header["notes"]


def _write(path: Path, stamp: list[Any], name: str, contents: Contents) -> None:
    row_bytes = math.prod(contents.row_shape) * np.dtype(contents.dtype).itemsize
    checksums = np.zeros(len(contents.labels), np.uint64)
    header = {
        "stamp": stamp,
        "row_shape": contents.row_shape,
        "dtype": contents.dtype,
        "class_names": list(contents.class_names),
        "notes": list(contents.notes),
        "label_numbers": list(contents.label_numbers),
    }
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _require_room(path.parent, len(checksums) * row_bytes, name)
        with partial.open("wb") as file:
            for position, values in contents.rows:
                row = np.ascontiguousarray(values, contents.dtype).reshape(contents.row_shape)
                checksums[position] = _checksum(row)
                file.seek(position * row_bytes)
                file.write(row.data)
        partial.replace(path)
        # The index goes last: until it is there, the entry does not count.
        with partial.open("wb") as file:
            groups: dict[str, Any] = {} if contents.groups is None else {"groups": contents.groups}
            np.savez(
                file,
                header=json.dumps(header).encode(),
                labels=contents.labels.astype(np.int32),
                checksums=checksums,
                test_ids=np.array([] if contents.test_ids is None else contents.test_ids, np.int32),
                **groups,
            )
        partial.replace(path.with_suffix(".npz"))
    except OSError as error:
        raise cache_failure(error) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _require_room(folder: Path, needed: int, name: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{name} takes {needed / 2**30:,.1f} GiB once decoded, but {folder} has "
            f"{free / 2**30:,.1f} GiB free. Use a smaller image size, or set JAXCL_CACHE to a "
            "folder on a larger disk."
        )
