"""Examples as points, placed so that an edited copy lands close to its original."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from jaxcl.data.copies.columns import counters
from jaxcl.data.copies.exact import FLATTENED_IMAGE, are_images
from jaxcl.data.examples import Examples, are_texts, bare, blocks, sample_rows

DIMENSIONS = 256
FREQUENCIES, SMALLEST_SIDE = 12, 8

Placing: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""Gives a point for each id."""


def placings(x: Examples) -> Iterator[Placing]:
    """The ways in which these examples can be alike."""
    if are_texts(x):
        yield lambda ids: _trigrams(x[ids].tolist())
        return
    width = math.prod(x.shape[1:])
    if width >= FLATTENED_IMAGE:
        signs = np.random.RandomState(0).choice([-1, 1], width).astype(np.float32)
        yield _by_blocks(x, lambda rows: _folded(np.nan_to_num(rows) * signs))
    else:
        yield _by_blocks(x, _in_like_units(sample_rows(x, np.arange(x.shape[0]))))
    channels_first = len(x.shape) == 4 and x.shape[1] < SMALLEST_SIDE
    sides = x.shape[2:] if channels_first else x.shape[1:3]
    if are_images(x) and min(sides) >= SMALLEST_SIDE:
        shape, channels = ((x.shape[1], *sides), 1) if channels_first else ((*sides, -1), -1)
        yield _by_blocks(
            x, lambda rows: _spectra(rows.reshape(len(rows), *shape).sum(channels, np.float32))
        )


def _by_blocks(x: Examples, place: Callable[[np.ndarray], np.ndarray]) -> Placing:
    return lambda ids: np.concatenate([place(block) for block in blocks(x, ids)])


def _folded(rows: np.ndarray) -> np.ndarray:
    """Sums of columns. Where their signs are random, that keeps distances on average."""
    whole = rows.shape[1] // DIMENSIONS * DIMENSIONS
    points = rows[:, :whole].reshape(len(rows), -1, DIMENSIONS).sum(1)
    points[:, : rows.shape[1] - whole] += rows[:, whole:]
    return points


def _in_like_units(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Scales each column by its range, and drops those that are constant or number the rows."""
    sample = sample.astype(float)
    low, span = np.fmin.reduce(sample), np.fmax.reduce(sample) - np.fmin.reduce(sample)
    kept = np.flatnonzero((span > 0) & np.isfinite(span) & ~counters(sample))
    # By fineness, so that every second column gives a fair half of what tells rows apart.
    kept = kept[np.argsort([len(np.unique(sample[:, column])) for column in kept], kind="stable")]
    return lambda rows: np.nan_to_num((rows[:, kept] - low[kept]) / span[kept], nan=0.5)


def _spectra(grey: np.ndarray) -> np.ndarray:
    """The strength of each low frequency, which shifts, flips and brightness hardly change."""
    down, across = map(_waves, grey.shape[1:])
    waves = down @ (grey @ across.T)
    (a, b), (c, d) = (np.split(half, 2, axis=2) for half in np.split(waves, 2, axis=1))
    both_ways = np.hypot(a - d, b + c) + np.hypot(a + d, b - c)
    strengths = np.sqrt(both_ways.reshape(len(grey), -1)[:, 1:])
    return _unit(strengths)


@functools.cache
def _waves(side: int) -> np.ndarray:
    angles = 2 * np.pi * np.outer(range(min(FREQUENCIES, side // 2)), range(side)) / side
    return np.concatenate([np.cos(angles), np.sin(angles)], dtype=np.float32)


def _trigrams(texts: list[str]) -> np.ndarray:
    """Each text's runs of three bytes, counted in bins with random signs."""
    encoded = [bare(text).encode() + b"\0\0" for text in texts]
    letters = np.frombuffer(b"".join(encoded) + b"\0\0", np.uint8).astype(np.uint32)
    hashes = (letters[:-2] << 16 | letters[1:-1] << 8 | letters[2:]) * np.uint32(0x9E3779B1)
    hashes = (hashes ^ hashes >> 15) * np.uint32(0x85EBCA6B) >> 16
    owners = np.repeat(np.arange(len(texts)), list(map(len, encoded)))
    signs = np.where(hashes & DIMENSIONS, 1.0, -1.0) * (letters[:-2] > 0)
    counts = np.bincount(owners * DIMENSIONS + hashes % DIMENSIONS, signs, len(texts) * DIMENSIONS)
    return _unit(counts.reshape(len(texts), DIMENSIONS))


def _unit(points: np.ndarray) -> np.ndarray:
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
