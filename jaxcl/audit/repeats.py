"""Knows a batch without ids that is given again, in another export.

Rows of few columns are often equal by chance, so each test asks for what chance cannot explain.
"""

import itertools
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables.digests import row_digests
from jaxcl.tables.table import Table

MAIN = ""
"""The name of the column that every export has: the predictions, or a digest of each whole row."""
MOST_TRACES, MOST_COLUMNS = 100, 16
ROWS_KEPT, ROWS_KEPT_WITH_IDS = 1024, 64
RUN_LENGTHS = (32, 64, 128, 256, 512, ROWS_KEPT)
SURPRISE = math.log(1e12)
FEWEST_COPIES, TIMES_CHANCE = 5, 3
IRREGULAR_BYTES = 16

Cells = Mapping[str, np.ndarray]
"""32 bits for each cell, by column."""


class Trace(NamedTuple):
    """What a folder keeps of a batch, to know it by."""

    task: int
    rows: int
    has_ids: bool
    names: list[str]
    cells: np.ndarray
    """Some of its distinct rows, each followed by how often it was there at least."""
    ends: np.ndarray
    """A byte for `MAIN` in each of its first rows, and in each of its last."""

    @classmethod
    def of(cls, task: int, cells: Cells, has_ids: bool = False) -> "Trace":
        """With ids, only `MAIN` need be whole."""
        kept = ROWS_KEPT_WITH_IDS if has_ids else ROWS_KEPT
        columns = [column[:kept] if has_ids else column for column in cells.values()]
        _, rows, counts = np.unique(_joined(columns), return_index=True, return_counts=True)
        some = np.column_stack([*(column[rows[:kept]] for column in columns), counts[:kept]])
        ends = _as_bytes(np.stack([cells[MAIN][:ROWS_KEPT], cells[MAIN][-ROWS_KEPT:]]))
        return cls(task, len(cells[MAIN]), has_ids, list(cells), some.astype(np.uint32), ends)


def cells_of(table: Table, columns: Sequence[int], rows: int | None = None) -> Cells:
    """Of the first `rows`. A number is the same however it is stored."""
    cells = {}
    for column in columns[:MOST_COLUMNS]:
        with suppress(pa.ArrowException):  # Nested values.
            cells[table.names[column]] = _cells(table.columns[column][:rows])
    return cells


def as_main(digests: np.ndarray) -> Cells:
    return {MAIN: (digests ^ digests >> np.uint64(32)).astype(np.uint32)}


def with_trace(stored: Sequence[Mapping[str, Any]], trace: Trace) -> list[Mapping[str, Any]]:
    """The first stays, since an export of everything so far has it."""
    return [*stored[:1], *stored[1:][2 - MOST_TRACES :], trace._asdict()]


def refuse_repeat(table: Table, cells: Cells, traces: Sequence[Mapping[str, Any]]) -> None:
    batch = _Batch(cells)
    for trace in (Trace(**each) for each in reversed(traces)):
        if batch.has_run_of(trace) or batch.has_rows_of(trace):
            raise InputError(
                f"{table.path} repeats rows of an earlier batch, that of task {trace.task}: more "
                "are the same than chance explains, and a row counts once. Give only new rows or, "
                "if these are new and merely equal, `allow_repeats`. Nothing was "
                "changed."
            )


class _Batch:
    def __init__(self, cells: Cells) -> None:
        self.cells, self.rows = cells, len(cells[MAIN])
        self.order = _as_bytes(cells[MAIN]).tobytes()
        self._tallies: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray]] = {}

    def has_run_of(self, trace: Trace) -> bool:
        """Whether the earlier batch's first rows, or its last, are here in their order."""
        for end, step in zip(trace.ends, (1, -1), strict=True):
            runs = (end[::step][:length][::step] for length in RUN_LENGTHS)
            found = list(itertools.takewhile(lambda run: run.tobytes() in self.order, runs))
            if found and is_irregular(found[-1]):
                return True
        return False

    def has_rows_of(self, trace: Trace) -> bool:
        """In any order, and by the columns that both have."""
        earlier, counts = dict(self._shared(trace)), trace.cells[:, -1]
        # Such as the day, or the time of the export. It tells plain batches apart, but no others.
        stamps = [
            name
            for name, old in earlier.items()
            if name != MAIN and not np.ptp(old) and not self._counts({name: old[:1]})[0]
        ]
        if stamps and not is_irregular(trace.ends[0]):
            return False
        earlier = {name: old for name, old in earlier.items() if name not in stamps}
        joined = _joined(list(earlier.values()))
        _, rows, places = np.unique(joined, return_index=True, return_inverse=True)
        earlier = {name: old[rows] for name, old in earlier.items()}
        then, now = np.bincount(places, counts), self._counts(earlier)
        varied = np.count_nonzero(np.ptp(trace.cells[:, :-1], axis=0))
        is_whole = sum(np.ptp(old) > 0 for old in earlier.values()) == varied
        are_exact = counts.sum() == trace.rows or (is_whole and not trace.has_ids)
        if are_exact and _holds_all(then, now, trace.rows / (trace.rows + self.rows)):
            return True
        return self._has_rare_rows({name: old[then == 1] for name, old in earlier.items()})

    def _has_rare_rows(self, rare: Cells) -> bool:
        """Whether too many rows that the earlier batch had once are here once too."""
        found, rows = self._counts(rare), len(rare[MAIN])
        if (found == 1).sum() <= FEWEST_COPIES + TIMES_CHANCE * rows * self._chance(rare, 3):
            return False
        # The same shops or sensors may come every day. Then some differ in the other columns.
        others = {name: old for name, old in rare.items() if name != MAIN}
        keys = [others, *({name: old} for name, old in others.items())] if others else []
        return all(
            (self._counts(key)[found == 0] == 1).sum()
            # One column of several, such as an amount, has a few values in common by chance.
            <= TIMES_CHANCE * rows * self._chance(key, 0) + FEWEST_COPIES * (len(key) < len(others))
            for key in keys
        )

    def _shared(self, trace: Trace) -> Iterator[tuple[str, np.ndarray]]:
        """The earlier columns under their names here. A renamed one is known by its values."""
        added = [name for name in self.cells if name not in trace.names]
        for name, old in zip(trace.names, trace.cells.T, strict=False):
            if name in self.cells:
                yield name, old
            elif added:
                shares = [(self._counts({new: old}) > 0).mean() for new in added]
                if max(shares) > 0.5:
                    yield added.pop(int(np.argmax(shares))), old

    def _tally(self, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        if names not in self._tallies:
            joined = _joined([self.cells[name] for name in names])
            self._tallies[names] = np.unique(joined, return_counts=True)
        return self._tallies[names]

    def _counts(self, rows: Cells) -> np.ndarray:
        """How often each of these is here."""
        (distinct, counts), sought = self._tally(tuple(rows)), _joined(list(rows.values()))
        places = np.searchsorted(distinct, sought).clip(max=len(distinct) - 1)
        return np.where(distinct[places] == sought, counts[places], 0)

    def _chance(self, names: Cells, room: int) -> float:
        """Good and Turing's, that a rare row from elsewhere equals one that is here once."""
        counts = self._tally(tuple(names))[1]
        return (2 * int((counts == 2).sum()) + room) / max(int((counts == 1).sum()), 1)


def _holds_all(then: np.ndarray, now: np.ndarray, share: float) -> bool:
    """Whether no row is rarer than it was, although a random split of both would make some so."""
    if (now < then).any():
        return False
    totals = then + now
    margins = (totals // 2 + 0.5 - totals * share) / np.sqrt(2 * totals * share * (1 - share))
    chances = np.array([math.erfc(-margin) / 2 for margin in margins.tolist()])
    return bool(-np.log(chances.clip(1e-300)).sum() > SURPRISE)


def is_irregular(run: np.ndarray) -> bool:
    """Whether its order is one of very many, and is neither sorted nor periodic."""
    counts = np.bincount(run).tolist()
    orders = math.lgamma(len(run) + 1) - sum(math.lgamma(count + 1) for count in counts)
    packed, if_sorted = (len(zlib.compress(each.tobytes())) for each in (run, np.sort(run)))
    return orders > SURPRISE and packed >= min(if_sorted + IRREGULAR_BYTES, len(run))


def _cells(column: pa.ChunkedArray) -> np.ndarray:
    if column.type == pa.string():
        column = pc.if_else(pc.equal(column, ""), None, column)
    with suppress(pa.ArrowException), np.errstate(over="ignore"):
        numbers = column.cast(pa.float64(), safe=False).to_numpy()
        return numbers.astype(np.float32).view(np.uint32)
    texts = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    sums = [zlib.crc32(text.encode()) for text in texts.dictionary.to_pylist()]
    return np.array(sums, np.uint32)[texts.indices.to_numpy()]


def _joined(columns: Sequence[np.ndarray]) -> np.ndarray:
    return row_digests(columns, np.zeros(len(columns[0])))


def _as_bytes(cells: np.ndarray) -> np.ndarray:
    return (cells % 251).astype(np.uint8)
