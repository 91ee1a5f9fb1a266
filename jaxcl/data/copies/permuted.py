"""Notices tasks that hold the same examples, each with the values in an order of its own."""

import numpy as np

from jaxcl.data.copies.exact import TOLERATED_SHARE
from jaxcl.data.examples import Examples, blocks, digests

BEYOND_CHANCE = 5


def share_permuted_examples(x: Examples, ids: np.ndarray, task_of: np.ndarray) -> bool:
    """How often two examples of one task are equal tells what chance would give."""
    ordered = (np.sort(block, axis=1, kind="stable") for block in blocks(x, ids))
    hashes = np.concatenate([digests(block, [slice(None)])[0] for block in ordered])
    kinds, tasks = np.unique(hashes, return_inverse=True)[1], task_of[ids]
    equal_within, within = _pairs(kinds * (tasks.max() + 1) + tasks), _pairs(tasks)
    by_chance = (equal_within + 1) / (within + 1) * (_pairs(0 * tasks) - within)
    return _pairs(kinds) - equal_within > max(BEYOND_CHANCE * by_chance, TOLERATED_SHARE * len(ids))


def _pairs(keys: np.ndarray) -> float:
    counts = np.unique(keys, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1) / 2)
