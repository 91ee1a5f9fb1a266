"""The binary versions of CIFAR-10 and CIFAR-100, as an archive or a folder."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcl.data.containers import members
from jaxcl.data.dataset import Dataset, from_arrays
from jaxcl.data.images import SUFFIXES
from jaxcl.data.splits import held_out_ids
from jaxcl.errors import InputError

PLANES = 3, 32, 32
IMAGE_BYTES = 3 * 32 * 32
PICKLED = re.compile(r"data_batch_\d|test_batch|batches\.meta|meta")


class Edition(NamedTuple):
    batches: tuple[str, ...]
    """The files of examples, with the test file last."""
    names_file: str
    classes: int
    label_bytes: int
    """CIFAR-100 has a coarse label before the fine one."""


EDITIONS = (
    Edition(
        (*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"), "batches.meta.txt", 10, 1
    ),
    Edition(("train.bin", "test.bin"), "fine_label_names.txt", 100, 2),
)
BATCHES = {file for edition in EDITIONS for file in edition.batches}
NAMES_FILES = {edition.names_file for edition in EDITIONS}


def cifar_version(container: Path) -> str | None:
    """`"binary"`, `"python"` or `None`, by the names of the files before the first image."""
    version = None
    for member in members(container):
        file = member.name.rpartition("/")[2]
        if file in BATCHES:
            return "binary"
        if file.lower().endswith(SUFFIXES):
            return None
        if PICKLED.fullmatch(file):
            version = "python"
    return version


def read_cifar(container: Path, name: str) -> Dataset:
    """Pools the training and test batches, in that order."""
    files: dict[str, bytes] = {}
    for member in members(container):
        file = member.name.rpartition("/")[2]
        if file in BATCHES | NAMES_FILES and member.read is not None:
            if file in files:
                raise InputError(f"{name} holds {file} twice. Give a folder with one copy.")
            files[file] = member.read()
    editions = [edition for edition in EDITIONS if files.keys() & set(edition.batches)]
    if len(editions) != 1:
        raise InputError(f"{name} must hold the files of CIFAR-10 or of CIFAR-100, and not both.")
    (edition,) = editions
    if missing := [file for file in edition.batches if file not in files]:
        raise InputError(f"{name} lacks {', '.join(missing)}. Download it again.")

    names = files.get(edition.names_file, b"").decode(errors="replace").split()
    if names and len(names) != edition.classes:
        raise InputError(
            f"{edition.names_file} in {name} names {len(names)} classes, not {edition.classes}. "
            "Download it again."
        )
    batches = [_parse(files.pop(file), edition, f"{file} in {name}") for file in edition.batches]
    images, labels = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    test_ids = held_out_ids(edition.batches, [len(batch) for batch, _ in batches])
    x, classes = np.ascontiguousarray(images), names or edition.classes
    return from_arrays(x, labels, classes, name=name, allow_repeats=True, test_ids=test_ids)


def _parse(content: bytes, edition: Edition, place: str) -> tuple[np.ndarray, np.ndarray]:
    width = edition.label_bytes + IMAGE_BYTES
    if not content or len(content) % width:
        raise InputError(
            f"{place} is truncated: {len(content):,} bytes are not whole records of {width:,}. "
            "Download it again."
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, width)
    labels = records[:, edition.label_bytes - 1]
    if (outside := labels >= edition.classes).any():
        raise InputError(
            f"{place}: example {outside.argmax()} has the label {labels[outside][0]}, but labels "
            f"go from 0 to {edition.classes - 1}. Download it again."
        )
    return records[:, edition.label_bytes :].reshape(-1, *PLANES).transpose(0, 2, 3, 1), labels
