"""Whether a data set's examples are copies of each other, across the roles that a stream gives."""

from collections.abc import Collection

import numpy as np

from jaxcl.data.copies import COPIES, TOLERATED_SHARE, premise_on_copies
from jaxcl.data.dataset import Dataset
from jaxcl.data.near_copies import equal_tasks, find_near_copies
from jaxcl.data.row_parts import Examples, Rows, row_keys
from jaxcl.streams.roles import Pools

REMEDY = (
    "Give related examples one name in groups= (--group), and augment only in training. If they "
    "really are independent, set allow_repeats (--allow-repeats)"
)
# A tolerated copy and its original each have a twin.
TOLERATED_TWINS, DEVIATIONS = 2 * TOLERATED_SHARE, 3


def failed_across_roles(
    dataset: Dataset, pools: Pools, listed: Collection[str], tasks: np.ndarray
) -> dict[int, str]:
    """The data set's failed premises, as they bear on these pools.

    `listed` names the pools that were given by ids, and `tasks` has each example's task.
    """
    failed = dict(dataset.failed_premises)
    x = dataset.x if dataset.made_from is None else dataset.made_from
    if failed.get(1, "").endswith(COPIES):
        ids = np.sort(np.concatenate(_without_harmless_copies(x, pools, listed)))
        if len(ids) < len(dataset) and not _has_copies(dataset, x, ids):
            del failed[1]
        else:
            failed[1] += f". {REMEDY}"
    if 1 in failed or dataset.allow_repeats:
        return failed
    scored = np.concatenate([pools.bound, pools.reserve])
    used = np.concatenate([scored, pools.train])
    why = _exact_copies(dataset, x, scored, used, tasks)
    why = why or _near_copies(dataset, scored, used, tasks)
    return {1: f"{why}. {REMEDY}", **failed} if why else failed


def _without_harmless_copies(x: Examples, pools: Pools, listed: Collection[str]) -> Pools:
    """A user may give one test set with every task, or oversample a training pool."""
    own = {role: getattr(pools, role) for role in ("train", "test") if role in listed}
    firsts = {role: np.unique(row_keys(x, ids), True)[1] for role, ids in own.items()}
    return pools._replace(**{role: ids[firsts[role]] for role, ids in own.items()})


def _has_copies(
    dataset: Dataset, x: Examples, ids: np.ndarray, tolerated: float = TOLERATED_SHARE
) -> bool:
    groups = None if dataset.groups is None else dataset.groups[ids]
    return bool(premise_on_copies(Rows(x, ids), dataset.y[ids], False, groups, tolerated))


def _exact_copies(
    dataset: Dataset, x: Examples, scored: np.ndarray, used: np.ndarray, tasks: np.ndarray
) -> str | None:
    """A few copies in the whole data set may be many in a small bound pool, or in a small task."""
    _, which, counts = np.unique(row_keys(x, used), return_inverse=True, return_counts=True)
    has_twin, weights = counts[which[: len(scored)]] > 1, equal_tasks(tasks[scored])
    chance = DEVIATIONS * np.sqrt(TOLERATED_TWINS * weights @ weights)
    if weights @ has_twin <= TOLERATED_TWINS + chance:
        return None
    # Coarse rows have twins by chance, so copying must account for at least half of them.
    if _has_copies(dataset, x, np.sort(used), has_twin.sum() / 2 / len(used)):
        return f"{has_twin.sum():,} of {len(scored):,} bound examples have exact copies"
    return None


def _near_copies(
    dataset: Dataset, scored: np.ndarray, used: np.ndarray, tasks: np.ndarray
) -> str | None:
    # Token ids are names, so their distances say nothing.
    inputs = dataset.x if dataset.tokeniser is None else None
    for x in (each for each in (dataset.made_from, inputs) if each is not None):
        if (found := find_near_copies(x, dataset.y, scored, used, tasks)).are_many:
            return "{}, such as examples {} and {}".format(found, *min(found.pairs.items()))
    return None
