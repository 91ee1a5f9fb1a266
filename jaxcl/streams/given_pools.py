"""Pools that the user gives by the ids of their examples."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcl.errors import InputError

POOL_OPTIONS = {
    "bound_pool": "bound",
    "test_pool": "test",
    "reserve_pool": "reserve",
    "tuning_pool": "train",
    "train_pool": "train",
}
"""The pool that each option of `Roles` sets."""
LARGEST_ID = 2**31 - 1


def as_ids(name: str, pool: Any) -> Any:
    """A list of ids as a sorted tuple. Anything else, such as a size, is left as it is."""
    if isinstance(pool, str) or not hasattr(pool, "__len__") or getattr(pool, "ndim", 1) == 0:
        return pool
    ids = np.asarray(list(pool) if isinstance(pool, set | frozenset) else pool)
    if ids.ndim != 1 or ids.size == 0 or ids.dtype.kind not in "iu":
        hint = " For a mask, use np.flatnonzero." * (ids.dtype == bool)
        raise InputError(f"{name} must be a size, or a list of at least one whole-number id.{hint}")
    distinct, counts = np.unique(ids, return_counts=True)
    if counts.max() > 1:
        raise InputError(f"{name} lists the id {distinct[counts.argmax()]} twice. List it once.")
    if distinct[0] < 0 or distinct[-1] > LARGEST_ID:
        outside = distinct[0] if distinct[0] < 0 else distinct[-1]
        raise InputError(f"{name} has the id {outside}. Ids are positions in the data, from 0.")
    return tuple(distinct.tolist())


def require_apart(pools: Mapping[str, np.ndarray], examples: int) -> None:
    for role, ids in pools.items():
        if ids.max() >= examples:
            raise InputError(
                f"the {role} pool has the id {ids.max()}, but the data's run from 0 to "
                f"{examples - 1}."
            )
    for one, other in itertools.combinations(pools, 2):
        if len(shared := np.intersect1d(pools[one], pools[other])):
            raise InputError(
                f"the {one} and {other} pools share {len(shared):,} examples, such as "
                f"{shared[0]}. Give each example one role."
            )
