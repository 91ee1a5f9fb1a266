"""Which searches for copies are made, on which examples, and what a failure says.

A data set is searched for exact copies when it is made. Near copies matter only for the examples
that are scored, so those are searched for once the data set's `Use` is known.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from jaxcl.data.copies.exact import COPIES, TOLERATED_SHARE, exact_copies
from jaxcl.data.copies.near import equal_tasks, find_near_copies
from jaxcl.data.examples import Examples, Rows, as_one, blocks, digests, row_keys
from jaxcl.data.trees import leaves, map_leaves
from jaxcl.types import Tree

REMEDY = (
    "Give related examples one name in `groups`, and augment only in training. If they really "
    "are independent, set `allow_repeats`"
)
SHARED = (
    "several tasks hold the same examples, perhaps with their inputs permuted, so the samples are "
    "not fresh. Give each such task all of them, in the same order and with the same labels, or "
    "write a DatasetStream"
)
# A tolerated copy and its original each have a twin.
TOLERATED_TWINS, DEVIATIONS = 2 * TOLERATED_SHARE, 3
BEYOND_CHANCE = 5


class Checked(Protocol):
    """What the check reads of a `Dataset`."""

    @property
    def x(self) -> Tree: ...
    @property
    def y(self) -> Tree: ...
    @property
    def groups(self) -> np.ndarray | None: ...
    @property
    def made_from(self) -> Examples | None: ...
    @property
    def tokeniser(self) -> str | None: ...
    @property
    def allow_repeats(self) -> bool: ...
    @property
    def failed_premises(self) -> Mapping[int, str]: ...


class Use(NamedTuple):
    """The ids of the examples that a stream uses, by role."""

    scored: np.ndarray
    """Those that may be bound or reserve examples."""
    train: np.ndarray
    test: np.ndarray
    tasks: np.ndarray
    """The task of each example in the data set."""
    listed: Collection[str] = ()
    """The roles that the user gave by ids."""
    disguisable: np.ndarray | None = None
    """Those among which one task may hold another's examples with their values permuted."""
    remedy: str = REMEDY


def check_for_copies(data: Checked, use: Use | None = None) -> dict[int, str]:
    """The data set's failed premises, with premise 1 as its copies leave it under that `use`."""
    failed = dict(data.failed_premises)
    has_copies = failed.get(1, "").endswith(COPIES)
    if data.allow_repeats:
        return {number: why for number, why in failed.items() if number != 1 or not has_copies}
    if use is None:
        why = failed.get(1) or _exact(data, data.x)
    elif has_copies and not _are_harmless(data, use):
        why = f"{failed[1]}. {use.remedy}"
    elif 1 in failed and not has_copies:
        why = failed[1]
    elif found := _twins(data, use) or _near(data, use):
        why = f"{found}. {use.remedy}"
    else:
        ids = use.disguisable
        is_shared = ids is not None and _share_permuted(as_one(data.x), ids, use.tasks)
        why = SHARED if is_shared else None
    failed.pop(1, None)
    return {1: why, **failed} if why else failed


def _originals(data: Checked) -> Tree:
    return data.x if data.made_from is None else data.made_from


def _forms(x: Tree) -> list[Examples]:
    """Whole examples, and any images among their parts, which other parts must not hide."""
    images = [leaf for leaf in leaves(x) if leaf.dtype == np.uint8 and len(leaf.shape) > 2]
    return [as_one(x), *(images if len(leaves(x)) > 1 else ())]


def _classes(y: Tree) -> np.ndarray:
    """Without one class for each example, all count as one."""
    first, *others = leaves(y)
    are_classes = not others and first.ndim == 1 and first.dtype.kind != "f"
    return np.unique(first, return_inverse=True)[1] if are_classes else np.zeros(len(first), int)


def _exact(
    data: Checked, x: Tree, ids: np.ndarray | None = None, tolerated: float = TOLERATED_SHARE
) -> str | None:
    y, groups = data.y, data.groups
    if ids is not None:
        x, y = map_leaves(lambda leaf: Rows(leaf, ids), x), map_leaves(lambda leaf: leaf[ids], y)
        groups = None if groups is None else groups[ids]
    if not len(classes := _classes(y)):
        return None
    targets = np.unique(row_keys(y, np.arange(len(classes))), return_inverse=True)[1]
    found = (exact_copies(form, targets, classes, groups, tolerated) for form in _forms(x))
    return next(filter(None, found), None)


def _are_harmless(data: Checked, use: Use) -> bool:
    """A user may give one test set with every task, or oversample a training pool."""
    x, kept = _originals(data), [use.scored]
    for role, ids in ("train", use.train), ("test", use.test):
        kept.append(ids[np.unique(row_keys(x, ids), True)[1]] if role in use.listed else ids)
    ids = np.sort(np.concatenate(kept))
    return len(ids) < len(use.tasks) and not _exact(data, x, ids)


def _twins(data: Checked, use: Use) -> str | None:
    """A few copies in the whole data set may be many in a small bound pool, or in a small task."""
    x, used = _originals(data), np.concatenate([use.scored, use.train])
    weights = equal_tasks(use.tasks[use.scored])
    tolerated = TOLERATED_TWINS + DEVIATIONS * np.sqrt(TOLERATED_TWINS * weights @ weights)
    for form in _forms(x):
        _, which, counts = np.unique(row_keys(form, used), return_inverse=True, return_counts=True)
        has_twin = counts[which[: len(use.scored)]] > 1
        # Coarse rows have twins by chance, so copying must account for at least half of them.
        half = has_twin.sum() / 2 / len(used)
        if weights @ has_twin > tolerated and _exact(data, form, np.sort(used), half):
            return f"{has_twin.sum():,} of {len(use.scored):,} bound examples have exact copies"
    return None


def _near(data: Checked, use: Use) -> str | None:
    forms = [] if data.made_from is None else [data.made_from]
    # Token ids are names, so their distances say nothing.
    forms += _forms(data.x) if data.tokeniser is None else []
    used, classes = np.concatenate([use.scored, use.train]), _classes(data.y)
    for x in forms:
        if (found := find_near_copies(x, classes, use.scored, used, use.tasks)).are_many:
            return "{}, such as examples {} and {}".format(found, *min(found.pairs.items()))
    return None


def _share_permuted(x: Examples, ids: np.ndarray, task_of: np.ndarray) -> bool:
    """Whether tasks hold the same sorted rows, more often than those of one task are equal."""
    ordered = (np.sort(block, axis=1, kind="stable") for block in blocks(x, ids))
    hashes = np.concatenate([digests(block, [slice(None)])[0] for block in ordered])
    kinds, tasks = np.unique(hashes, return_inverse=True)[1], task_of[ids]
    equal_within, within = _pairs(kinds * (tasks.max() + 1) + tasks), _pairs(tasks)
    by_chance = (equal_within + 1) / (within + 1) * (_pairs(0 * tasks) - within)
    return _pairs(kinds) - equal_within > max(BEYOND_CHANCE * by_chance, TOLERATED_SHARE * len(ids))


def _pairs(keys: np.ndarray) -> float:
    counts = np.unique(keys, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1) / 2)
