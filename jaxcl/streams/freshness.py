"""Whether a data set's examples are copies of each other, across the roles that a stream gives."""

from collections.abc import Collection

import numpy as np

from jaxcl.data.copies import COPIES
from jaxcl.data.dataset import Dataset
from jaxcl.data.near_copies import find_near_copies
from jaxcl.data.row_parts import Examples, row_keys
from jaxcl.streams.roles import Pools

REMEDY = (
    "Give related examples one name in groups= (--group), and augment only in training. If they "
    "really are independent, set allow_repeats (--allow-repeats)"
)


def failed_across_roles(
    dataset: Dataset, pools: Pools, given: Collection[str], tasks: np.ndarray | None = None
) -> dict[int, str]:
    """The data set's failed premises, as they bear on these pools. `given` ones were listed."""
    failed = dict(dataset.failed_premises)
    if failed.get(1, "").endswith(COPIES):
        x = dataset.x if dataset.texts is None else dataset.texts
        ids = np.sort(np.concatenate(_without_harmless_copies(x, pools, given)))
        if len(ids) < len(dataset) and not dataset.copies_among(x, ids):
            del failed[1]
    if 1 in failed or dataset.allow_repeats:
        return failed
    scored = np.concatenate([pools.bound, pools.reserve])
    others = np.concatenate([scored, pools.train])
    # Token ids are names, so their distances say nothing.
    inputs = dataset.x if dataset.tokeniser is None else None
    for x in (each for each in (dataset.texts, inputs) if each is not None):
        if (found := find_near_copies(x, dataset.y, scored, others, tasks)).are_many:
            example = "{} and {}".format(*min(found.pairs.items()))
            return {1: f"{found}, such as examples {example}. {REMEDY}", **failed}
    return failed


def _without_harmless_copies(x: Examples, pools: Pools, given: Collection[str]) -> Pools:
    """A user may give one test set with every task, or oversample a training pool."""
    listed = {role: getattr(pools, role) for role in ("train", "test") if role in given}
    firsts = {role: np.unique(row_keys(x, ids), True)[1] for role, ids in listed.items()}
    return pools._replace(**{role: ids[firsts[role]] for role, ids in listed.items()})
