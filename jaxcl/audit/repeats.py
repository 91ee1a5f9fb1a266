"""The one check that no row counts twice: by its id, or else by what it holds.

Rows of few columns are often equal by chance, so each test asks for what chance cannot explain.
"""

import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcl.audit.state import Audit
from jaxcl.errors import InputError
from jaxcl.store.folder import Folder
from jaxcl.store.migrations.traces import former_traces
from jaxcl.store.traces import MAIN, ROWS_KEPT, Cells, Trace, as_bytes, joined
from jaxcl.tables.table import Table

NOTHING_REMEMBERED = np.zeros(0, np.uint64)
MAX_REMEMBERED_ROWS, MAX_COMPARED_ROWS, MOST_TRACES = 20_000_000, 2_000_000, 100
RUN_LENGTHS = (32, 64, 128, 256, 512, ROWS_KEPT)
SURPRISE = math.log(1e12)
FEWEST_COPIES, TIMES_CHANCE = 5, 3
"""Beyond this many equal rows, and this multiple of chance, they were copied."""
IRREGULAR_BYTES = 16
REMEDY = (
    "A row counts once: give only new rows or, if these are new and merely equal, "
    "`allow_repeats`. Nothing was changed."
)


class Fingerprint(NamedTuple):
    """The ways in which a batch can be known again. Each command gives those that it has."""

    id_column: str | None
    digests: np.ndarray | None
    """Of its ids, in the file's order. Without ids: of its whole rows, if they hold labels."""
    views: Sequence[Cells] = ()
    """Each is compared with the earlier batches' traces, and the last leaves one."""
    undated: str | None = None
    """Its hash without its times, since a stuck export may get each day's date."""


def remember_new_batch(
    stored: Folder, path: Path, audit: Audit, table: Table, batch: Fingerprint, allow_repeats: bool
) -> dict[str, Any]:
    """The changes to the folder's state, unless the batch repeats earlier rows."""
    (id_column, digests, views, undated), state = batch, stored.state
    earlier, traces = state["remembered"], [Trace(**each) for each in state["traces"]]
    if not (traces or id_column):
        traces = list(former_traces(path, audit.questions.loss, state))
    if digests is not None and id_column:
        _refuse_used_ids(table, id_column, digests, earlier)
    elif digests is not None:
        if not allow_repeats:
            refuse_copied_rows(table, digests, earlier)
        # This check only guards against slips, so a full memory starts afresh.
        earlier = earlier if len(earlier) < MAX_COMPARED_ROWS else NOTHING_REMEMBERED
    if not allow_repeats:
        # Two batches with ids go by those.
        compared = [trace for trace in traces[::-1] if not (id_column and trace.has_ids)]
        for view, trace in itertools.product(map(_Batch, views), compared):
            if view.has_run_of(trace) or view.has_rows_of(trace):
                raise InputError(
                    f"{table.path} repeats rows of an earlier batch, that of task {trace.task}: "
                    f"more are the same than chance explains. {REMEDY}"
                )
        if undated and undated in state["undated"]:
            raise InputError(f"{table.path} is an earlier batch with other times. {REMEDY}")
    if views:
        # The first stays, since an export of everything so far has it.
        own = Trace.of(len(audit.batches) + 1, views[-1], bool(id_column))
        traces = [*traces[:1], *traces[1:][2 - MOST_TRACES :], own]
    return {
        "remembered": earlier if digests is None else remember(earlier, digests),
        "traces": [trace._asdict() for trace in traces],
        **({"undated": [*state["undated"], undated]} if undated else {}),
    }


def _refuse_used_ids(table: Table, name: str, ids: np.ndarray, used: np.ndarray) -> None:
    if (again := _among(ids, used)).any():
        raise table.error(
            int(again.argmax()),
            table.require(name),
            f"an earlier batch had this id, as it had {again.sum() - 1:,} more of this one's. "
            "Give only new rows; nothing was changed.",
        )


def refuse_copied_rows(table: Table, digests: np.ndarray, earlier: np.ndarray) -> None:
    """Without ids, notices a batch that overlaps earlier ones more than chance explains."""
    distinct = np.unique(digests)
    copied = int(_among(distinct, earlier).sum())
    if copied <= FEWEST_COPIES:
        return
    # Either side gives an estimate, and copies within one side inflate only its own.
    chance = min(
        _repeat_rate(earlier) * len(distinct), _repeat_rate(np.sort(digests)) * len(earlier)
    )
    if copied > FEWEST_COPIES + TIMES_CHANCE * chance:
        raise InputError(
            f"{copied:,} of the {len(digests):,} rows of {table.path} were in earlier batches, "
            f"and the model has learned them. {REMEDY}"
        )


def remember(earlier: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Both, sorted."""
    if len(earlier) + len(digests) > MAX_REMEMBERED_ROWS:
        raise InputError(
            f"a folder remembers at most {MAX_REMEMBERED_ROWS:,} rows, and this one is full. "
            "Start a new folder."
        )
    added = np.sort(digests)
    return np.insert(earlier, np.searchsorted(earlier, added), added)


def _among(digests: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, digests, "right") > np.searchsorted(ordered, digests)


def _repeat_rate(ordered: np.ndarray) -> float:
    """Good and Turing's chance that a new row equals one of these, with room for three more."""
    same = ordered[1:] == ordered[:-1]
    return (np.count_nonzero(np.append(same, False) | np.append(False, same)) + 3) / len(ordered)


class _Batch:
    def __init__(self, cells: Cells) -> None:
        self.cells, self.rows = cells, len(cells[MAIN])
        self.order = as_bytes(cells[MAIN]).tobytes()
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
        whole = joined(list(earlier.values()))
        _, rows, places = np.unique(whole, return_index=True, return_inverse=True)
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
            whole = joined([self.cells[name] for name in names])
            self._tallies[names] = np.unique(whole, return_counts=True)
        return self._tallies[names]

    def _counts(self, rows: Cells) -> np.ndarray:
        """How often each of these is here."""
        (distinct, counts), sought = self._tally(tuple(rows)), joined(list(rows.values()))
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
