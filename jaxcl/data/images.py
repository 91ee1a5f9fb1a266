"""Encoded images with their labels, from any source, as uint8 pixels of one shape."""

import contextlib
import functools
import io
import itertools
import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from jaxcl.data.cache import Unread
from jaxcl.data.contents import Contents, Request, labelled
from jaxcl.data.labels import Label
from jaxcl.errors import InputError
from jaxcl.tables.labels import label_text, marks_among

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
# Listed, since Pillow hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
MAX_PIXELS = 80_000_000
MAX_IMAGE_SIZE = 4096
LARGEST_KEPT = 256
"""Images that all have one size keep it, up to this many pixels a side."""
STANDARD_SIZES = (32, 64, 128, 224)
IMAGES_AT_ONCE = 64
# Smaller images take less time to decode than to hand to a thread.
THREADED_FROM_BYTES = 2**14


class Record(NamedTuple):
    place: str
    """Where it comes from, for messages."""
    content: bytes | None
    label: Label
    split: str
    group: str | None = None
    rank: str = ""
    """Ids follow this, and then the order of reading."""


def read_records(
    records: Callable[[], Iterable[Record]],
    request: Request,
    declared: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Contents:
    """One pass over `records` finds the labels and the shape. The cache makes a second."""

    @functools.cache
    def is_missing(label: Label) -> bool:
        named = declared[label] if isinstance(label, int) and 0 <= label < len(declared) else label
        return bool(marks_among([label_text(label), label_text(named)], request.rule.missing))

    sizes: Counter[tuple[int, int]] = Counter()
    index, is_colour, lacking = [], False, "label"
    for record in records():
        if not record.content:
            record, lacking = record._replace(label=None), "image or no label"
        elif not is_missing(record.label):
            with _opened(record) as image:
                sizes[image.height, image.width] += 1
                is_colour |= image.mode == "P" or Image.getmodebase(image.mode) != "L"
        index.append((record.label, record.split, record.group, record.rank))
    labels, splits, groups, ranks = np.array(index, object).reshape(-1, 4).T
    groups, order = None if request.group is None else groups, np.argsort(ranks, kind="stable")
    kept, contents = labelled(labels, splits, request, declared, groups, order, lacking)
    ids = np.full(len(labels), -1)
    ids[kept] = range(len(kept))

    def numbered() -> Iterator[tuple[int, Record]]:
        for record, label, position in itertools.zip_longest(records(), labels, ids.tolist()):
            if record is None or position is None or (position >= 0 and record.label != label):
                raise InputError(f"{request.name} changed while it was being read. Run again.")
            if position >= 0:
                yield position, record

    size = _natural_size(sizes) if request.image_size is None else (request.image_size,) * 2
    shape = (*size, 3) if is_colour else size
    x = Unread(shape, "uint8", decode_all(numbered(), shape, len(kept)))
    return contents._replace(x=x, notes=[*notes, *contents.notes])


def resized(contents: Contents, side: int | None) -> Contents:
    """Those of arrays, for the cache. With a `side`, they are grey or RGB images."""
    x = contents.x
    shape, rows = x.shape[1:], iter(x)
    if side is not None:
        shape, plain = (side, side, *x.shape[3:]), x[..., 0] if x.shape[3:] == (1,) else x
        rows = (_pixels(Image.fromarray(row), (side, side, *row.shape[2:])) for row in plain)
    return contents._replace(x=Unread(shape, x.dtype.name, enumerate(rows)))


def decode_all(
    records: Iterable[tuple[int, Record]], shape: tuple[int, ...], count: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Each image's id and pixels, with a progress bar on a terminal."""

    def decode(record: Record) -> np.ndarray:
        with _opened(record) as image:
            return _pixels(image, shape)

    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        records = track(records, "Decoding", count, console=Console(stderr=True), transient=True)
    remaining = iter(records)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        while batch := dict(itertools.islice(remaining, IMAGES_AT_ONCE)):
            images = list(batch.values())
            work = max(len(images[0].content or b""), math.prod(shape))
            each = pool.map(decode, images) if work >= THREADED_FROM_BYTES else map(decode, images)
            yield from zip(batch, each, strict=True)


def _natural_size(sizes: Counter[tuple[int, int]]) -> tuple[int, int]:
    first, *others = sizes
    if not others and max(first) <= LARGEST_KEPT:
        return first
    shorter_sides = np.repeat([min(size) for size in sizes], list(sizes.values()))
    median = max(np.median(shorter_sides), STANDARD_SIZES[0])
    side = max(side for side in STANDARD_SIZES if side <= median)
    return side, side


def _pixels(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values, where they should be scaled.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    mode, size = "RGB" if len(shape) == 3 else "L", (shape[1], shape[0])
    if image.mode != mode:
        image = image.convert(mode)
    if image.size != size:
        image = ImageOps.fit(image, size, Image.Resampling.BICUBIC)
    return np.asarray(image)


@contextlib.contextmanager
def _opened(record: Record) -> Iterator[Image.Image]:
    place, file = record.place, io.BytesIO(record.content or b"")
    too_large = f"{place} has more than {MAX_PIXELS:,} pixels. Shrink it or remove it."
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
                raise InputError(f"{place} has 32-bit pixels. Save it with 8 or 16 bits.")
            yield image
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(too_large) from None
    except UnidentifiedImageError:
        raise InputError(f"{place} is not an image. Replace it or remove it.") from None
    # Pillow's decoders report bad data with all of these.
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError) as error:
        raise InputError(f"{place} is damaged ({error}). Replace it or remove it.") from None
