"""Looks for near copies of bound examples: augmented images, frames of a video, edited texts.

An example has near copies if a few others of its class are far closer to it than all the rest.
Chance gives close neighbours too, so such a gap counts only if

- it is wide beside the growth of the distances after it. Where the data is locally a Poisson
  process, of any dimension, the nearest neighbour passes this with a chance of 6 / (21 · 22);
- it shows in each half of the coordinates. Rows that merely share their categories have it in one;
- it sets apart a small share of the class. A large share is one of the class's modes.

This can refute that data is i.i.d., but never show it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxcl.data.copies.likeness import placings
from jaxcl.data.examples import Examples, row_keys

QUERIES, QUERIES_AT_ONCE = 512, 32
MOST_VALUES, MOST_ROWS = 2**28, 200_000
"""Of more than this, only some classes are searched, or a random part of one."""
NEAR = 0.7
"""The largest distance to a near copy, as a share of that to the nearest other example."""
FOLLOWING, GAP_OVER_GROWTH = 20, 2
FAMILIES_IN_A_CLASS, LARGEST_FAMILY = 8, 256
# Chance gives about 1.4% at most, and public data sets have up to 3.5%.
TOLERATED_SHARE, TOLERATED_BEYOND = 0.05, 6
ROUNDING = 1e-13


class NearCopies(NamedTuple):
    searched: dict[int, float]
    """The ids, with the weights that let their tasks count equally."""
    pairs: dict[int, int]
    """For each searched example that has near copies, the lowest of their ids."""

    @property
    def are_many(self) -> bool:
        # A few families, however large, are small modes.
        if len({min(pair) for pair in self.pairs.items()}) < FAMILIES_IN_A_CLASS:
            return False
        # The reciprocal of the effective number of examples.
        step = sum(weight**2 for weight in self.searched.values())
        share = sum(self.searched[each] for each in self.pairs)
        return bool(share > TOLERATED_SHARE + TOLERATED_BEYOND * step)

    def __str__(self) -> str:
        found, searched = len(self.pairs), len(self.searched)
        return f"{found:,} of {searched:,} bound examples tried have near copies"


def equal_tasks(tasks: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, for examples of these tasks, in which each task has the same share."""
    _, which, counts = np.unique(tasks, return_inverse=True, return_counts=True)
    return 1 / (len(counts) * counts[which])


def find_near_copies(
    x: Examples,
    classes: np.ndarray,
    bound: np.ndarray,
    others: np.ndarray,
    tasks: np.ndarray | None = None,
) -> NearCopies:
    """Searches the ids `others` for near copies of some of the ids `bound`.

    `tasks` has each example's. They count equally, and a class may look different in each.
    """
    classes = np.unique(classes, return_inverse=True)[1]
    tasks = np.zeros_like(classes) if tasks is None else tasks
    cells = np.unique(classes + (classes.max() + 1) * tasks, return_inverse=True)[1]
    largest = np.bincount(cells[others], minlength=cells.max() + 1)[cells] // FAMILIES_IN_A_CLASS
    bound, others = _within_limits(x, classes, bound, others)
    queries = bound[np.argsort(_places_within(tasks[bound]), kind="stable")[:QUERIES]]
    ways, pairs = list(placings(x)), {}
    for label in np.unique(classes[queries[largest[queries] > 1]]):
        asked = queries[classes[queries] == label]
        ids = np.concatenate([asked, others[classes[others] == label]])
        # Exact copies have a test of their own, which knows when chance explains them.
        _, firsts, which = np.unique(row_keys(x, ids), return_index=True, return_inverse=True)
        ids, own = ids[firsts], which[: len(asked)]
        for place in ways:
            for query, halves in zip(asked, _squared_distances(place(ids), own), strict=True):
                if (near := _before_a_gap(halves, largest[query])) is not None:
                    pairs[int(query)] = int(ids[near].min())
    return NearCopies(dict(zip(queries.tolist(), equal_tasks(tasks[queries]), strict=True)), pairs)


def _places_within(tasks: np.ndarray) -> np.ndarray:
    order, places = np.argsort(tasks, kind="stable"), np.empty(len(tasks), int)
    places[order] = np.arange(len(tasks)) - np.searchsorted(tasks[order], tasks[order])
    return places


def _within_limits(
    x: Examples, classes: np.ndarray, bound: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.RandomState(0)
    turns = random.permutation(classes.max() + 1)
    turns[~np.isin(np.arange(len(turns)), classes[bound])] = len(turns)
    others = random.permutation(others)
    rows = min(MOST_VALUES // math.prod(x.shape[1:]) + 1, MOST_ROWS)
    others = others[np.argsort(turns[classes[others]], kind="stable")[:rows]]
    return random.permutation(bound[np.isin(classes[bound], classes[others])]), others


def _squared_distances(points: np.ndarray, own: np.ndarray) -> Iterator[np.ndarray]:
    """From each of the points at `own` to all the others, in each half of the coordinates."""
    points = np.pad(points, [(0, 0), (0, points.shape[1] % 2)])
    halves = np.stack([points[:, ::2], points[:, 1::2]], dtype=float)
    halves -= halves.mean(1, keepdims=True)
    squares = np.einsum("hij,hij->hi", halves, halves)
    least = ROUNDING * squares.mean() + np.finfo(float).tiny
    for start in range(0, len(own), QUERIES_AT_ONCE):
        rows = own[start : start + QUERIES_AT_ONCE]
        products = halves[:, rows] @ halves.mT
        for place, row in enumerate(rows):
            distances = np.maximum(squares + squares[:, [row]] - 2 * products[:, place], least)
            distances[:, row] = np.inf
            yield distances


def _before_a_gap(halves: np.ndarray, largest: int) -> np.ndarray | None:
    """A mask of the points that a gap sets apart from the rest, if fewer than `largest`."""
    total = halves[0] + halves[1]
    if (largest := min(largest, len(total) // FAMILIES_IN_A_CLASS, LARGEST_FAMILY)) < 2:
        return None
    sizes = np.arange(1, largest)
    ends = np.maximum(FAMILIES_IN_A_CLASS * sizes, sizes + FOLLOWING - 1).clip(max=len(total) - 2)
    nearest = np.sort(np.partition(total, ends[-1])[: ends[-1] + 1])
    logs = np.log(nearest) / 2
    gaps, growth = logs[sizes] - logs[sizes - 1], logs[ends] - logs[sizes]
    for size in sizes[gaps > np.maximum(GAP_OVER_GROWTH * growth, -math.log(NEAR))]:
        inside = total < nearest[size]
        if (halves[:, inside].max(1) < NEAR**2 * halves[:, ~inside].min(1)).all():
            return inside
    return None
