"""Groups of related examples, such as one patient's visits. The groups are what is i.i.d."""

import numpy as np

# Fixed, like the pools, and apart from their seed: the pick must say nothing of a group's role.
PICKING_SEED = 2


def one_of_each(groups: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """One of `ids` from each of their groups, picked at random. They keep their order."""
    order = np.random.RandomState(PICKING_SEED).permutation(len(ids))
    return ids[np.sort(order[np.unique(groups[ids[order]], return_index=True)[1]])]


def with_relatives(groups: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """`ids`, and then the other members of their groups."""
    is_relative = np.isin(groups, groups[ids])
    is_relative[ids] = False
    return np.concatenate([ids, np.flatnonzero(is_relative)], dtype=ids.dtype)
