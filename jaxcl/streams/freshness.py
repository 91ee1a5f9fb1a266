"""Whether a data set's examples are copies of each other, across the roles that a stream gives."""

from collections.abc import Collection

import numpy as np

from jaxcl.data.copies import Use, check_for_copies
from jaxcl.data.dataset import Dataset
from jaxcl.streams.roles import Pools


def failed_across_roles(
    dataset: Dataset,
    pools: Pools,
    listed: Collection[str],
    tasks: np.ndarray,
    disguisable: np.ndarray | None = None,
) -> dict[int, str]:
    """The data set's failed premises, as they bear on these pools.

    `listed` names the pools that were given by ids, and `tasks` has each example's task.
    """
    scored = np.concatenate([pools.bound, pools.reserve])
    return check_for_copies(
        dataset, Use(scored, pools.train, pools.test, tasks, listed, disguisable)
    )
