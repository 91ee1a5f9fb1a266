"""Tells rows that were copied from rows that are equal by chance.

Repeats alone prove nothing: an i.i.d. sample from a small support is full of them. So each test
looks for a trace that chance leaves, and that copying does not.

**Counts.** In any i.i.d. sample a row's count is close to Poisson. So if f(k) rows occur k times,
k! f(k) is log-convex in expectation, whatever the distribution. Pasting makes a spike at one k.

**Near misses.** Chance that draws all of a row twice draws most of it more often. The null model is
that a row's near misses are together at least m times as likely as the row. A row that is expected
λ times is then repeated, yet has no near miss, with a chance of about λ²/2 · exp(−mλ): that is at
most 1/(2em) of the different rows. Near misses are taken in three ways:

- Rows that share either half of the columns. If the halves are independent, fewer than 0.07 rows
  in all are expected to repeat with no near miss, whatever their distributions.
- Rows whose finest column is within 20 of its steps, so that m is 40.
- Rows that share all but one of up to six parts. Here m may be small, so it takes many repeats.

Chance also draws each label anew, so equal inputs whose labels often differ are not copies.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxcl.data.copies.columns import Columns, counters
from jaxcl.data.examples import Examples, Rows, are_texts, blocks, digests, row_keys, sample_rows

# Public data sets hold a few accidental copies. In one class they must not add up to much.
TOLERATED_SHARE, TOLERATED_SHARE_OF_CLASS = 0.01, 0.1
FEWEST_COPIED_ROWS = 8
"""Fewer may be default values, such as a row of zeros, however often they occur."""
SMALL_SUPPORT = 20
FLATTENED_IMAGE, FEWEST_COPIED_WIDE_ROWS = 256, 3
COARSE_LEVELS, VALUES_FOR_LEVELS = 16, 2**16
MARGIN = 2.0
"""Allowed on the square root of a count, whose standard deviation is a half."""
LARGEST_SPIKE = 16
STEPS_APART, GAPS_FOR_A_STEP, EVEN_GAPS = 20, 100, 1.35
PARTS, BITS_A_PART = 6, 4.0
REPEATED_SHARE_OF_LONE, REPEATED_SHARE_OF_ALL = 0.2, 0.05
RELABELLED_SHARE = 0.1
COPIES = "copies of others"
"""How each failure's text ends."""


class _Distinct(NamedTuple):
    """One entry for each different input."""

    ids: np.ndarray
    counts: np.ndarray
    relabelled: np.ndarray
    """Whether it occurs with more than one label."""


class _Classes(NamedTuple):
    of: np.ndarray
    """Each row's."""
    tolerated: float
    """The share of all the rows that may be copies."""


# Values that are not finite are for the caller to refuse.
@np.errstate(invalid="ignore")
def exact_copies(
    x: Examples,
    labels: np.ndarray,
    class_of: np.ndarray,
    groups: np.ndarray | None,
    tolerated: float,
) -> str | None:
    """A sentence, if so many rows are copies that fresh ids are not fresh examples.

    Equal targets have equal `labels`, which like classes count from 0. Copies within one of the
    `groups` do not count, and a share of `tolerated` others may pass.
    """
    if 0 in x.shape or len(labels) != x.shape[0]:
        return None
    ids, width = np.arange(len(labels)), math.prod(x.shape[1:])

    def count(keys: np.ndarray, kept: np.ndarray | None) -> int:
        """Without `kept` columns to look for chance in, every repeat is a copy."""
        own = ids
        if groups is not None:
            own = np.sort(np.unique(np.rec.fromarrays([groups, keys]), return_index=True)[1])
        classes = _Classes(class_of[own], tolerated)
        if kept is not None:
            return _count_copies(Rows(x, own), keys[own], kept, labels[own], classes)
        rows = _distinct(keys[own], labels[own])
        return _beyond_tolerance(rows, rows.counts > 1, classes)

    if are_texts(x) or are_images(x):
        copies, kind = count(row_keys(x, ids), None), "texts" if are_texts(x) else "images"
        return f"{copies:,} of the data set's {len(ids):,} {kind} are {COPIES}" if copies else None
    if copies := count(row_keys(x, ids), np.arange(width)):
        return f"{copies:,} of {len(ids):,} rows are exact {COPIES}"
    kept = np.flatnonzero(~counters(sample_rows(x, ids)))
    if 0 < len(kept) < width and (copies := count(digests(x, [kept])[0], kept)):
        return f"{copies:,} of {len(ids):,} rows are, but for an id or a time, {COPIES}"
    return None


def are_images(x: Examples) -> bool:
    """Images do not repeat by chance. Grids of a few levels, such as one-hot sequences, may."""
    if len(x.shape) < 3:
        return False
    levels = np.unique(sample_rows(x, np.arange(x.shape[0]), VALUES_FOR_LEVELS))
    return not 2 <= len(levels) <= COARSE_LEVELS


def _count_copies(
    x: Examples, keys: np.ndarray, kept: np.ndarray, labels: np.ndarray, classes: _Classes
) -> int:
    """How many rows repeat in the `kept` columns, if chance does not explain it; otherwise 0."""
    rows = _distinct(keys, labels)
    if len(rows.ids) < SMALL_SUPPORT or not _beyond_tolerance(rows, rows.counts > 1, classes):
        return 0
    labelled = _distinct(keys + labels.astype(np.uint64), labels)
    unexplained = any(
        _beyond_tolerance(labelled, spike, classes) for spike in _spikes(labelled, classes)
    ) or any(
        _beyond_tolerance(rows, lone, classes) for lone in _lone_repeats(x, rows, kept, classes)
    )
    return len(keys) - len(rows.ids) if unexplained else 0


def _distinct(keys: np.ndarray, labels: np.ndarray) -> _Distinct:
    _, ids, which, counts = np.unique(keys, True, True, True)
    relabelled = np.bincount(which, labels != labels[ids][which]) > 0
    order = np.argsort(ids)
    return _Distinct(ids[order], counts[order], relabelled[order])


def _beyond_tolerance(rows: _Distinct, copied: np.ndarray, classes: _Classes) -> int:
    """How many copies the `copied` rows have, if that is too many overall or in a class; else 0."""
    sizes = np.bincount(classes.of)
    copies = np.bincount(classes.of[rows.ids[copied]], rows.counts[copied] - 1, len(sizes))
    in_a_class = (copies > TOLERATED_SHARE_OF_CLASS * sizes) & (copies >= FEWEST_COPIED_ROWS)
    too_many = copies.sum() > classes.tolerated * len(classes.of) or in_a_class.any()
    return int(copies.sum()) if too_many else 0


def _spikes(rows: _Distinct, classes: _Classes) -> Iterator[np.ndarray]:
    """The rows whose count is far more common than the two next to it: overall, then by class."""
    counts, k = np.minimum(rows.counts, LARGEST_SPIKE + 2), np.arange(2, LARGEST_SPIKE + 1)
    for groups in (np.zeros_like(counts), classes.of[rows.ids]):
        often = np.zeros((groups.max() + 1, LARGEST_SPIKE + 3))
        np.add.at(often, (groups, counts), 1)
        roots, spike = np.sqrt(often), np.zeros(often.shape, bool)
        beside = (roots[:, k - 1] + MARGIN) * (roots[:, k + 1] + MARGIN) * np.sqrt((k + 1) / k)
        spike[:, k] = roots[:, k] - MARGIN > np.sqrt(beside)
        yield spike[groups, counts]


def _lone_repeats(
    x: Examples, rows: _Distinct, kept: np.ndarray, classes: _Classes
) -> Iterator[np.ndarray]:
    """For each kind of near miss, the repeated rows that have none, if those are too many."""
    wide, repeated = len(kept) >= FLATTENED_IMAGE, rows.counts > 1
    fewest = FEWEST_COPIED_WIDE_ROWS if wide else FEWEST_COPIED_ROWS

    def are_copies(suspects: np.ndarray, shared: int = 0) -> bool:
        differing = shared + (0 if wide else (suspects & rows.relabelled).sum())
        total = shared + suspects.sum()
        return suspects.sum() >= fewest and differing <= RELABELLED_SHARE * total

    if repeated.sum() < fewest:
        return
    columns = Columns(sample_rows(x, rows.ids), sample_rows(x, rows.ids[repeated]), kept)
    if are_copies(suspects := repeated & _lone(x, rows.ids, columns.parts(2))):
        yield suspects

    values = np.concatenate([block[:, columns.finest].copy() for block in blocks(x, rows.ids)])
    levels, which, holders = np.unique(values, return_inverse=True, return_counts=True)
    apart = _far_apart(levels.astype(float))
    # A value that different rows share is a level of the column, like a price on a list.
    suspects = repeated & (apart & (holders == 1))[which]
    if are_copies(suspects, shared=int((apart & (holders > 1)).sum())):
        yield suspects

    lone, own = _lone(x, rows.ids, columns.parts(PARTS, BITS_A_PART)), classes.of[rows.ids]
    for groups in (np.zeros_like(own), own):
        by_chance = np.maximum(
            REPEATED_SHARE_OF_LONE * np.bincount(groups, lone),
            REPEATED_SHARE_OF_ALL * np.bincount(groups),
        )
        beyond = np.sqrt(np.bincount(groups, lone & repeated)) - MARGIN > np.sqrt(by_chance)
        if are_copies(suspects := lone & repeated & beyond[groups]):
            yield suspects


def _lone(x: Examples, ids: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
    """Which of these different rows differ from every other in at least two parts."""
    each, lone = digests(x, parts, ids), np.ones(len(ids), bool)
    for rest in each.sum(0) - each:
        _, which, counts = np.unique(rest, return_inverse=True, return_counts=True)
        lone &= counts[which] == 1
    return lone


def _far_apart(levels: np.ndarray) -> np.ndarray:
    """Which sorted values lie many steps from the next. A step is the smallest gap nearby."""
    if len(levels) < SMALL_SUPPORT:
        return np.zeros(len(levels), bool)
    gaps = np.diff(levels, prepend=-np.inf, append=np.inf)
    nearest = np.minimum(gaps[:-1], gaps[1:])
    starts = np.arange(0, len(levels), GAPS_FOR_A_STEP)
    steps = np.fmin.reduceat(nearest, starts).repeat(GAPS_FOR_A_STEP)[: len(levels)]
    # Even gaps are steps themselves, as among the logarithms of counts.
    uneven = np.maximum(gaps[:-1], gaps[1:]) > EVEN_GAPS * nearest
    return uneven & (nearest > STEPS_APART * steps)
