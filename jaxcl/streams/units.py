"""What takes a role in a stream: an example or, where examples are related, a whole group.

One member, picked at random, stands for each group. Only it can be a bound, test or reserve
example. The others train if it does, and are otherwise never used.
"""

import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.data.groups import one_of_each, with_relatives
from jaxcl.errors import InputError
from jaxcl.streams.given_pools import require_apart
from jaxcl.streams.roles import Pools, Roles, pool_order
from jaxcl.types import PADDING

OVER_GROUPS = (
    "Each group gave at most one bound example, picked at random, so this is a mean over groups, "
    "which are assumed to be i.i.d. Each counts in a task by the share of its members there."
)
POOLING = " Or let jaxcl split it, with `official_test=False`."


class Units:
    def __init__(self, dataset: Dataset, roles: Roles, views: np.ndarray) -> None:
        """`views` has, for each id, the first of those that show the same example."""
        self._groups, self._firsts = dataset.groups, views
        self.is_drawn = np.ones(len(views), bool)
        """Which examples the pools draw on."""
        if dataset.groups is not None:
            _, firsts, which = np.unique(dataset.groups, return_index=True, return_inverse=True)
            self._firsts = firsts[which]
            self.is_drawn = np.isin(views, one_of_each(self._firsts, np.unique(views)))
            self._require_whole_groups(roles, dataset.groups)
        if roles.official_test and dataset.test_ids is not None:
            # Beside another test pool, the data's own split is left unused.
            listed = np.concatenate([views[:0], *roles.given_pools.values()])
            unused = self._firsts[np.setdiff1d(dataset.test_ids, listed)]
            self.is_drawn[np.isin(self._firsts, unused)] = False

    def originals(self, ids: np.ndarray) -> np.ndarray:
        """For each id, the first of those that show the same example or one of its group."""
        return np.where(ids == PADDING, PADDING, self._firsts[ids])

    def drawn(self, ids: np.ndarray) -> np.ndarray:
        return ids[self.is_drawn[ids]]

    def with_relatives(self, ids: np.ndarray) -> np.ndarray:
        return ids if self._groups is None else with_relatives(self._firsts, ids)

    def pools(
        self, roles: Roles, parts: np.ndarray | None = None, order: np.ndarray | None = None
    ) -> Pools:
        """Takes examples in `order`, and with `parts`, the same share of each of those."""
        examples = len(self.is_drawn)
        order = self.drawn(pool_order(examples) if order is None else order)
        drawn = roles.pools(examples, order) if parts is None else roles.pools_by_part(parts, order)
        pools = Pools(*map(self.drawn, drawn))
        pools = pools if roles.certify else pools._replace(bound=pools.train)
        return pools._replace(train=self.with_relatives(pools.train))

    def _require_whole_groups(self, roles: Roles, names: np.ndarray) -> None:
        require_apart(roles.given_pools, len(names))
        for role, ids in roles.given_pools.items():
            if len(outside := self.with_relatives(ids)[len(ids) :]):
                is_split = role == "test" and roles.official_test
                raise InputError(
                    f"the {role} pool has only part of the group {names[outside[0]].item()!r:.40}: "
                    f"example {outside[0]} is not in it. A group takes one role, so split the data "
                    "by whole groups." + POOLING * bool(is_split)
                )
