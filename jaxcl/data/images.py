"""Encoded images to uint8 pixels of one shape."""

import contextlib
import io
import itertools
import math
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from rich.console import Console
from rich.progress import track

from jaxcl.errors import InputError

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


class Encoded(NamedTuple):
    position: int
    place: str
    """Where it comes from, for messages."""
    content: bytes


class Survey:
    """Reads the images' headers, to choose one shape for all of them."""

    def __init__(self) -> None:
        self.sizes: Counter[tuple[int, int]] = Counter()
        self.colour = False

    def add(self, file: IO[bytes], place: str) -> None:
        with _opened(file, place) as image:
            self.sizes[image.height, image.width] += 1
            self.colour |= image.mode == "P" or Image.getmodebase(image.mode) != "L"

    def shape(self, image_size: int | None) -> tuple[int, ...]:
        size = self._natural_size() if image_size is None else (image_size, image_size)
        return (*size, 3) if self.colour else size

    def _natural_size(self) -> tuple[int, int]:
        first, *others = self.sizes
        if not others and max(first) <= LARGEST_KEPT:
            return first
        shorter_sides = np.repeat([min(size) for size in self.sizes], list(self.sizes.values()))
        median = max(np.median(shorter_sides), STANDARD_SIZES[0])
        side = max(side for side in STANDARD_SIZES if side <= median)
        return side, side


def decode_all(
    images: Iterable[Encoded], shape: tuple[int, ...], count: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Each image's position and pixels, with a progress bar on a terminal."""

    def decode_one(image: Encoded) -> tuple[int, np.ndarray]:
        with _opened(io.BytesIO(image.content), image.place) as opened:
            return image.position, _pixels(opened, shape)

    if sys.stderr.isatty():
        images = track(images, "Decoding", count, console=Console(stderr=True), transient=True)
    remaining = iter(images)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        while batch := list(itertools.islice(remaining, IMAGES_AT_ONCE)):
            work = max(len(batch[0].content), math.prod(shape))
            threaded = work >= THREADED_FROM_BYTES
            yield from pool.map(decode_one, batch) if threaded else map(decode_one, batch)


def resize(pixels: np.ndarray, size: int) -> np.ndarray:
    """One grey or RGB image as `size` × `size` pixels."""
    plain = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    resized = _pixels(Image.fromarray(plain), (size, size, *plain.shape[2:]))
    return resized.reshape(size, size, *pixels.shape[2:])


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
def _opened(file: IO[bytes], place: str) -> Iterator[Image.Image]:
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
