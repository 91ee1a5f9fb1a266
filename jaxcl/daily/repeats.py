"""Refuses rows that a folder has been given before."""

from collections.abc import Sequence

import numpy as np

from jaxcl.data.table import Table
from jaxcl.errors import InputError
from jaxcl.store.contents import Event

MAX_REMEMBERED_ROWS = 20_000_000
NOTHING_REMEMBERED = np.zeros(0, np.uint64)
# Rows can be equal by chance. Beyond this multiple of the number expected, they were copied.
TIMES_CHANCE = 3


def refuse_same_batch(table: Table, data_hash: str, history: Sequence[Event]) -> None:
    for event in history:
        if event.data_hash == data_hash:
            raise InputError(
                f"{table.path} has the same rows as the batch of {event.time}, which ended with "
                f"task {event.tasks}. A batch counts once, so nothing was changed."
            )


def refuse_used_ids(table: Table, name: str, ids: np.ndarray, used: np.ndarray) -> None:
    """`ids` are digests, in the file's order."""
    if (again := _among(ids, used)).any():
        raise table.error(
            int(again.argmax()),
            table.require(name),
            f"an earlier batch had this id, as it had {again.sum() - 1:,} more of this one's. "
            "Give only new rows; nothing was changed.",
        )


def refuse_copied_rows(table: Table, digests: np.ndarray, earlier: np.ndarray) -> None:
    """Without ids, notices a batch that overlaps earlier ones more than chance explains."""
    copied = int(_among(np.unique(digests), earlier).sum())
    if copied <= TIMES_CHANCE:
        return
    (own, own_pairs), (past, past_pairs) = _equal_pairs(np.sort(digests)), _equal_pairs(earlier)
    # Seeing no equal pair leaves room for about three: the rule of three.
    chance = max(own / own_pairs, (own + past + 3) / (own_pairs + past_pairs))
    if copied > TIMES_CHANCE * (1 + chance * len(digests) * len(earlier)):
        raise InputError(
            f"{copied:,} of the {len(digests):,} rows of {table.path} were in earlier batches, "
            "and the model has learned them. Give only new rows, or --allow-repeats if these are "
            "new and merely equal. Nothing was changed."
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


def _equal_pairs(ordered: np.ndarray) -> tuple[float, float]:
    """How many pairs are equal, and how many there are."""
    breaks = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    counts = np.diff(breaks, prepend=0, append=len(ordered)).astype(float)
    return counts @ (counts - 1) / 2, len(ordered) * (len(ordered) - 1) / 2
