"""Telling rows apart, so that none counts twice."""

import numpy as np

from jaxcl.errors import InputError
from jaxcl.tables import columns
from jaxcl.tables.columns import Categories
from jaxcl.tables.table import Table

MAX_REMEMBERED_ROWS = 20_000_000
NOTHING_REMEMBERED = np.zeros(0, np.uint64)
# Rows can be equal by chance. Beyond this many, and this multiple of chance, they were copied.
FEWEST_COPIES, TIMES_CHANCE = 5, 3
MAX_COMPARED_ROWS = 2_000_000


def read_ids(table: Table, name: str) -> Categories:
    """A column in which every row has a value of its own."""
    column = table.require(name)
    ids = columns.categories(table, column, "id")
    if (ids.codes < 0).any():
        raise table.error(int(ids.codes.argmin()), column, "the id is missing. Fill it in.")
    repeated = np.ones(len(table), bool)
    repeated[np.unique(ids.codes, return_index=True)[1]] = False
    if repeated.any():
        row = int(repeated.argmax())
        problem = f"the id {ids.values[ids.codes[row]]!r} is there twice. Keep one row for each."
        raise table.error(row, column, problem)
    return ids


def read_groups(table: Table, column: int) -> np.ndarray:
    """A column of names that related rows share."""
    names = np.array(columns.label_cells(table, column).to_pylist(), str)
    if (is_missing := names == "").any():
        raise table.error(int(is_missing.argmax()), column, "the group is missing. Fill it in.")
    return names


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
            "and the model has learned them. Give only new rows, or `allow_repeats` if these are "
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


def _repeat_rate(ordered: np.ndarray) -> float:
    """Good and Turing's chance that a new row equals one of these, with room for three more."""
    same = ordered[1:] == ordered[:-1]
    return (np.count_nonzero(np.append(same, False) | np.append(False, same)) + 3) / len(ordered)
