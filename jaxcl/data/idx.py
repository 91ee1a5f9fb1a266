"""MNIST-style IDX files, gzipped or not."""

import gzip
import math
import re
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from jaxcl.data.containers import MAX_ARRAY_BYTES
from jaxcl.data.dataset import Dataset, from_arrays
from jaxcl.data.splits import held_out_ids
from jaxcl.errors import InputError

UNSIGNED_BYTE = 0x08
FILE_NAME = re.compile(r"(?!\.)(.*?)(images|labels)[-._]idx\d[-._]ubyte(\.gz)?", re.IGNORECASE)
# torchvision keeps its copy two folders down, in MNIST/raw.
SEARCH_PATTERNS = ("*", "*/*", "*/*/*")


def find_idx_files(folder: Path) -> list[Path]:
    """The IDX files at the shallowest level that has any."""
    for pattern in SEARCH_PATTERNS:
        found = [p for p in folder.glob(pattern) if FILE_NAME.fullmatch(p.name) and p.is_file()]
        if found:
            return sorted(found)
    return []


def read_idx_files(files: list[Path], name: str) -> Dataset:
    """Pools the training and test files into one data set."""
    parts: dict[str, dict[str, Path]] = {}
    for path in files:
        if match := FILE_NAME.fullmatch(path.name):
            # A file and its gzipped twin are one file: reading both would repeat every image.
            parts.setdefault(match[1].lower(), {}).setdefault(match[2].lower(), path)
    if len(parts) > 2 or len(files) > 2 * sum(map(len, parts.values())) or _scattered(files):
        raise InputError(
            f"{name} holds the IDX files of several data sets. Give a folder with just one."
        )

    # Training files first, so that ids do not depend on what the test files are called.
    splits = sorted(parts, key=lambda part: ("train" not in part, part))
    pairs = [_read_pair(parts[split]) for split in splits]
    if len({images.shape[1:] for images, _ in pairs}) > 1:
        sizes = " and ".join(str(images.shape[1:]) for images, _ in pairs)
        raise InputError(f"{name} has images of sizes {sizes}. Give files of one data set.")
    images, labels = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
    classes, indices = np.unique(labels, return_inverse=True)
    if (gaps := np.flatnonzero(np.diff(classes) > 1)).size and (labels == classes[-1]).sum() == 1:
        raise InputError(
            f"{name}: example {labels.argmax()} has the label {classes[-1]}, far from the others "
            f"({classes[0]} to {classes[gaps[0]]}). Replace the labels file with a sound copy."
        )
    test_ids = held_out_ids(splits, [len(part) for part, _ in pairs])
    names = list(map(str, classes))
    return from_arrays(images, indices, names, name=name, allow_repeats=True, test_ids=test_ids)


def _scattered(files: list[Path]) -> bool:
    """Whether one file name, gzipped or not, occurs in two folders."""
    places = {(path.name.lower().removesuffix(".gz"), path.parent) for path in files}
    return len({name for name, _ in places}) < len(places)


def _read_pair(pair: dict[str, Path]) -> tuple[np.ndarray, np.ndarray]:
    if len(pair) == 1:
        ((kind, path),) = pair.items()
        missing = "labels" if kind == "images" else "images"
        raise InputError(f"{path} has no {missing} file beside it. Add the missing file.")
    images, labels = _read_array(pair["images"], (3, 4)), _read_array(pair["labels"], (1,))
    if len(images) != len(labels):
        raise InputError(
            f"{pair['images']} has {len(images):,} images but {pair['labels'].name} has "
            f"{len(labels):,} labels. Use files that belong together."
        )
    return images, labels


def _read_array(path: Path, ranks: tuple[int, ...]) -> np.ndarray:
    try:
        with path.open("rb") as file:
            # By content, since browsers unpack a download and keep its name.
            gzipped = file.peek(2)[:2] == b"\x1f\x8b"
            return _parse(gzip.GzipFile(fileobj=file) if gzipped else file, ranks)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Download it again.") from None
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def _parse(file: IO[bytes] | gzip.GzipFile, ranks: tuple[int, ...]) -> np.ndarray:
    def read(size: int) -> bytes:
        if len(content := file.read(size)) < size:
            raise EOFError(f"{size - len(content):,} bytes are missing")
        return content

    magic = read(4)
    if magic[:3] != bytes([0, 0, UNSIGNED_BYTE]) or magic[3] not in ranks:
        kind = "labels" if ranks == (1,) else "images"
        raise InputError(f"is not an IDX file of {kind}. Download it again.")
    shape = np.frombuffer(read(4 * magic[3]), ">u4").tolist()
    if math.prod(shape) > MAX_ARRAY_BYTES:
        limit = MAX_ARRAY_BYTES >> 30
        raise InputError(f"declares the shape {shape}, above the limit of {limit} GiB.")
    array = np.frombuffer(read(math.prod(shape)), np.uint8).reshape(shape)
    if file.read(1):
        raise InputError("is longer than its header says. Download it again.")
    return array
