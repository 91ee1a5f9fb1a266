"""Streams in which each task draws on a group of examples of its own."""

import numpy as np

from jaxcl.errors import InputError
from jaxcl.streams.dataset_stream import DatasetStream
from jaxcl.streams.roles import Pools, Sizes

INCREMENTAL = ("task", "domain", "class")


class GroupedStream(DatasetStream):
    has_padding = True

    @property
    def heads(self) -> int:
        # The mask of classes already gives each task outputs of its own.
        return 1

    def _counts(self, ids: np.ndarray | slice) -> np.ndarray:
        return np.bincount(self._group_of[ids], minlength=self._period)[: self._period]

    def choose_sizes(self) -> Sizes:
        train, bound, test, reserve = map(self._counts, self.pools)
        if self.roles.tests_on_all and not test.all():
            raise InputError(
                f"the test pool has no example of task {test.argmin() + 1}. Choose another."
            )
        # Training sets are padded to the largest; the other roles take what every group has.
        tested = test.max() if self.roles.tests_on_all else test.min()
        available = Sizes(*map(int, (train.max(), bound.min(), tested, reserve.min())))
        return self.roles.sizes(available, int(np.bincount(self._families).max()))

    def pools_for(self, number: int, pools: Pools) -> Pools:
        return Pools(*(ids[self._group_of[ids] == number % self._period] for ids in pools))
