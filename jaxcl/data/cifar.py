"""The binary versions of CIFAR-10 and CIFAR-100, as an archive or a folder."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcl.data.containers import members, reading
from jaxcl.data.contents import Contents, Part, Request, pool
from jaxcl.data.images import SUFFIXES
from jaxcl.errors import InputError

PLANES = 3, 32, 32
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


def read_cifar(containers: Sequence[Path], request: Request) -> Contents:
    """Pools the training and test batches, in that order."""
    name, files = request.name, dict[str, bytes]()
    for member in (member for container in containers for member in members(container)):
        file = member.name.rpartition("/")[2]
        if file in BATCHES | NAMES_FILES and member.read is not None:
            if file in files:
                raise InputError(f"{name} holds {file} twice. Give a folder with one copy.")
            files[file] = member.read()
    editions = [edition for edition in EDITIONS if files.keys() & set(edition.batches)]
    if len(editions) != 1:
        raise InputError(f"{name} must hold the files of CIFAR-10 or of CIFAR-100, and not both.")
    batches, names_file, classes, label_bytes = editions[0]
    if missing := [file for file in batches if file not in files]:
        raise InputError(f"{name} lacks {', '.join(missing)}. Download it again.")
    names = files.get(names_file, b"").decode(errors="replace").split()
    if names and len(names) != classes:
        raise InputError(f"{names_file} in {name} names {len(names)} classes. Download it again.")

    def parse(file: str) -> Part:
        with reading(f"{file} in {name}"):
            records = np.frombuffer(files.pop(file), np.uint8)
            if not records.size or records.size % (width := label_bytes + math.prod(PLANES)):
                raise EOFError(f"{records.size:,} bytes are not whole records")
            labels, planes = np.split(records.reshape(-1, width), [label_bytes], axis=1)
            if (fine := labels[:, -1]).max() >= classes:
                raise ValueError(f"example {fine.argmax()} has the label {fine.max()}")
        images = planes.reshape(-1, *PLANES).transpose(0, 2, 3, 1)
        return Part(file, np.ascontiguousarray(images), fine)

    return pool(list(map(parse, batches)), request, names or list(map(str, range(classes))))
