"""A folder's numbered checkpoints: JSON and arrays in safetensors files, each under a checksum.

The newest is the folder's state; every other file is a copy.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy

from jaxcl.errors import InputError, RunError, local_path
from jaxcl.store.files import PARTIAL, require_unused_folder, write_together

FORMAT_VERSION = 3
DOCUMENT, ARRAY = "document", "$array"
BLANK_CHECKSUM = b"0" * 64
CHECKSUM = re.compile(rb'"sha256":"([0-9a-f]{64})"')
NAME = re.compile(r"checkpoint-(\d+)\.safetensors")
KEPT = 2
ARCHIVE = "predictions"
"""A subfolder for what no checkpoint holds. It is written first, so a crash may leave it alone."""


class DamagedError(ValueError):
    """The bytes are not those that were written."""


def encode(content: Mapping[str, Any]) -> bytes:
    """`content` is JSON, in which any value may also be a NumPy array.

    An array that occurs several times, as frozen weights do, is stored once.
    """
    arrays: dict[str, np.ndarray] = {}
    names: dict[int, str] = {}

    def pack(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            if names.setdefault(id(value), name) == name:
                # safetensors saves other layouts with wrong values, and says nothing.
                arrays[name] = np.asarray(value, order="C")
            return {ARRAY: names[id(value)]}
        if isinstance(value, Mapping):
            return {key: pack(entry, f"{name}/{key}") for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return [pack(entry, f"{name}/{index}") for index, entry in enumerate(value)]
        return value

    document = json.dumps({"format": FORMAT_VERSION} | pack(content, ""), allow_nan=False)
    arrays[DOCUMENT] = np.frombuffer(document.encode(), np.uint8)
    blank = safetensors.numpy.save(arrays, {"sha256": BLANK_CHECKSUM.decode()})
    return blank.replace(BLANK_CHECKSUM, hashlib.sha256(blank).hexdigest().encode(), 1)


def decode(file: bytes, source: object) -> dict[str, Any]:
    found = CHECKSUM.search(file)
    blank = b"" if found is None else file.replace(found[1], BLANK_CHECKSUM, 1)
    if found is None or hashlib.sha256(blank).hexdigest().encode() != found[1]:
        raise DamagedError
    arrays = safetensors.numpy.load(file)
    content = json.loads(
        arrays[DOCUMENT].tobytes(),
        object_hook=lambda entry: arrays[entry[ARRAY]] if ARRAY in entry else entry,
    )
    if (version := content["format"]) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{source} has format {version}, and this jaxcl reads formats up to "
            f"{FORMAT_VERSION}. Upgrade jaxcl."
        )
    return content


class Checkpoints:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = local_path(folder)
        self._lock = filelock.FileLock(self.folder / ".lock", blocking=False)
        self._loaded = 0

    def load(self) -> dict[str, Any] | None:
        """The newest checkpoint's content, in whichever format, or `None` if there is none."""
        while numbers := self._numbers():
            try:
                content = self._read(numbers[-1])
            except DamagedError:
                raise self._damage(numbers) from None
            except OSError as error:
                if self._numbers() != numbers:
                    continue  # A writer has moved on since the folder was listed.
                raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
            self._loaded = numbers[-1]
            return content
        return None

    def load_or_claim(self) -> dict[str, Any] | None:
        """`load`, but a folder without a checkpoint must be new or empty."""
        content = self.load()
        if content is None:
            require_unused_folder(
                self.folder, [ARCHIVE], "it has no checkpoint, so choose a new folder"
            )
        return content

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. The lock dies with its process, so a kill leaves none."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise self._conflict("is writing to") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}.") from None
        try:
            if max(self._numbers(), default=0) != self._loaded:
                raise self._conflict("has just written to")
            yield
        finally:
            self._lock.release()

    def save(
        self,
        content: Mapping[str, Any],
        copies: Mapping[str, bytes],
        spare: bool,
        copies_of: Callable[[dict[str, Any]], Iterable[bytes]] = lambda _: (),
    ) -> None:
        """Adds a checkpoint, and replaces the readable `copies`.

        The checkpoint before it stays, to fall back on. With `spare` that is a second copy of
        this one, for states that cannot be computed again. `copies_of` gives an earlier
        checkpoint's copies, by which an unedited one is known if it has no digest.
        """
        encoded = encode(content)

        def earlier_copies() -> Iterator[bytes]:
            for number in set(self._numbers()).difference(numbers):
                with suppress(DamagedError):
                    yield from copies_of(self._read(number))

        with self.locked():
            for leftover in self.folder.rglob(f".*{PARTIAL}"):
                leftover.unlink()
            numbers = range(self._loaded + 1, self._loaded + 2 + spare)
            files = {self.folder / name: copy for name, copy in copies.items()}
            state = {path: files.pop(path) for path in [*files] if path.parent != self.folder}
            state |= {self._path(number): encoded for number in numbers}
            try:
                write_together(files, state, earlier_copies)
            except (InputError, RunError) as error:
                if not self._path(numbers[0]).exists():
                    raise
                raise RunError(
                    f"the checkpoint is saved, but its copies are not: {error}"
                ) from None
            finally:
                self._loaded = max(self._numbers(), default=0)
            self._sync()
            for number in self._numbers()[:-KEPT]:
                self._path(number).unlink()

    def _numbers(self) -> list[int]:
        try:
            paths = list(self.folder.iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise InputError(f"cannot read {self.folder}: {error.strerror}.") from None
        return sorted(int(match[1]) for path in paths if (match := NAME.fullmatch(path.name)))

    def _path(self, number: int) -> Path:
        return self.folder / f"checkpoint-{number:06}.safetensors"

    def _read(self, number: int) -> dict[str, Any]:
        return decode(self._path(number).read_bytes(), self._path(number))

    def _sync(self) -> None:
        """The new names must reach the disk before the old ones go. Windows has no such call."""
        with suppress(OSError):
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _damage(self, numbers: list[int]) -> InputError:
        remedy = "No other checkpoint is intact: restore the folder from a backup."
        with suppress(DamagedError, OSError, IndexError):
            self._read(numbers[-2])
            remedy = f"Delete it to go on from {self._path(numbers[-2]).name}, which is intact."
        return InputError(f"{self._path(numbers[-1])} is truncated or has been altered. {remedy}")

    def _conflict(self, doing: str) -> InputError:
        return InputError(
            f"another jaxcl {doing} {self.folder}, so this one changed nothing. Try again."
        )
