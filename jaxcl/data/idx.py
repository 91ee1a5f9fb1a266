"""MNIST-style IDX files, gzipped or not."""

import gzip
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxcl.data.containers import MAX_ARRAY_BYTES, reading
from jaxcl.data.contents import Contents, Part, Request, pool, refuse_stray_label
from jaxcl.errors import InputError

RANKS = {"images": (3, 4), "labels": (1,)}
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


def read_idx(files: Sequence[Path], request: Request, declared: Sequence[str] = ()) -> Contents:
    """Pools the training and test files."""
    pairs: dict[str, dict[str, Path]] = {}
    is_scattered = False
    for path in files:
        if match := FILE_NAME.fullmatch(path.name):
            # A file and its gzipped twin are one file: reading both would repeat every image.
            twin = pairs.setdefault(match[1].lower(), {}).setdefault(match[2].lower(), path)
            is_scattered |= twin.parent != path.parent
    if len(pairs) > 2 or is_scattered:
        raise InputError(
            f"{request.name} holds the IDX files of several data sets. Give a folder with just one."
        )
    # Training files first, so that ids do not depend on what the test files are called.
    splits = sorted(pairs, key=lambda split: ("train" not in split, split))
    contents = pool([_read_pair(split, pairs[split]) for split in splits], request, declared)
    refuse_stray_label(contents, request.name, 1, "Replace the labels file with a sound copy.")
    return contents._replace(label_numbers=())  # `class_order` counts these classes from 0.


def _read_pair(split: str, pair: dict[str, Path]) -> Part:
    for missing in RANKS.keys() - pair.keys():
        (path,) = pair.values()
        raise InputError(f"{path} has no {missing} file beside it. Add the missing file.")
    images, labels = (_read_array(pair[kind], kind) for kind in RANKS)
    if len(images) != len(labels):
        raise InputError(
            f"{pair['images']} has {len(images):,} images but {pair['labels'].name} has "
            f"{len(labels):,} labels. Use files that belong together."
        )
    return Part(split, images, labels)


def _read_array(path: Path, kind: str) -> np.ndarray:
    def read(size: int) -> bytes:
        if len(content := file.read(size)) < size:
            raise EOFError(f"{size - len(content):,} bytes are missing")
        return content

    with reading(path), path.open("rb") as stored:
        # By content, since browsers unpack a download and keep its name.
        file = gzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored
        *magic, rank = read(4)
        if magic != [0, 0, UNSIGNED_BYTE] or rank not in RANKS[kind]:
            raise InputError(f"{path} is not an IDX file of {kind}. Download it again.")
        shape = np.frombuffer(read(4 * rank), ">u4").tolist()
        if math.prod(shape) > MAX_ARRAY_BYTES:
            limit = MAX_ARRAY_BYTES >> 30
            raise InputError(f"{path} declares the shape {shape}, above the limit of {limit} GiB.")
        array = np.frombuffer(read(math.prod(shape)), np.uint8).reshape(shape)
        if file.read(1):
            raise ValueError("it is longer than its header says")
    return array
