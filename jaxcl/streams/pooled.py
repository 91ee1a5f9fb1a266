"""A data set shared out among the roles: its pools, and their sizes."""

import copy
import functools
import logging
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from jaxcl.bounds.premises import ONLINE, SEEN
from jaxcl.data.dataset import Dataset, require_numbers
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.streams import quotas
from jaxcl.streams.roles import MAX_TASKS, Pools, Roles, Sizes
from jaxcl.streams.schedule import largest_mixed_sample
from jaxcl.streams.units import Units
from jaxcl.types import (
    Stream,
)

TUNING_SHARE = 3
"""Under `holdout`, a tuning stream keeps a third of its examples for bound samples."""
KEPT_IN_COPIES = {"_group_of", "_examples", "_described"}
"""Cached properties that are costly, and the same whatever the pools and roles."""

_log = logging.getLogger(__name__)


def require_dataset(dataset: object) -> None:
    if not isinstance(dataset, Dataset):
        raise InputError("a stream needs a Dataset: use jaxcl.data.load or from_arrays.")
    require_numbers(dataset)


def require_class_labels(dataset: Dataset, stream: str) -> None:
    require_dataset(dataset)
    if not dataset.has_class_labels:
        raise InputError(
            f"the stream {stream} needs one class for each example, which {dataset.name} does not "
            "have. Use from_tasks."
        )


def require_movable_inputs(dataset: Dataset, stream: str) -> None:
    require_dataset(dataset)
    if isinstance(dataset.x, Mapping) or (dataset.has_classes and not dataset.has_class_labels):
        raise InputError(
            f"the stream {stream} moves the values of one array of inputs, and {dataset.name} has "
            "several, or a label for each position. Use from_tasks."
        )


class PooledStream(Stream):
    """The host's side of a `DatasetStream`. Nothing here depends on a seed."""

    _is_tuning = False
    _is_in_sequence = False

    def __init__(self, dataset: Dataset, tasks: int, **roles: Any) -> None:
        require_dataset(dataset)
        require_count("tasks", tasks, maximum=MAX_TASKS)
        self.dataset, self.tasks, self.examples = dataset, tasks, len(dataset)
        for name in roles:
            require_choice("option", name, Roles.__dataclass_fields__)
        self.roles = Roles(**roles).with_official_test(dataset)
        self.protocol = self.roles.protocol
        self._units = Units(dataset, self.roles, self._views(np.arange(self.examples)))
        try:
            self.pools, self.sizes = self._scoped(*self._share_out())
        except InputError:
            units = int(self._units.is_drawn.sum())
            if (roomier := self.roles.with_room_for(tasks, units)) is self.roles:
                raise
            self.roles = roomier
            self.pools, self.sizes = self._scoped(*self._share_out())

    def _views(self, ids: np.ndarray) -> np.ndarray:
        """For each id, the first of those that show the same example."""
        return ids

    def _share_out(self) -> tuple[Pools, Sizes]:
        self.pools = self._units.pools(self.roles)
        return self.pools, self.choose_sizes()

    def _scoped(self, pools: Pools, sizes: Sizes) -> tuple[Pools, Sizes]:
        if self.roles.scope != SEEN:
            return pools, self._within_quotas(pools, sizes)
        if sizes.train == 0:
            raise InputError("the scope seen needs training examples, and the pools leave none.")
        largest = self._largest_mixed_sample(pools)
        return pools, sizes._replace(
            sample=self.roles.samples or self.roles.default_sample(largest)
        )

    def _largest_mixed_sample(self, pools: Pools) -> int:
        firsts = np.unique(self._families).tolist()
        room = {first: self._fewest(first, self.pools_for(first, pools).bound) for first in firsts}
        return largest_mixed_sample(self._families, room, self.roles.samples or 1)

    def _within_quotas(self, pools: Pools, sizes: Sizes) -> Sizes:
        if self.roles.samples is None or self._is_in_sequence:
            for family, turns in enumerate(np.bincount(self._families)):
                if turns and self._has_quotas(family, pools, sizes):
                    ids = self.pools_for(family, pools).bound
                    room = (
                        quotas.capacity(self.dataset.y[ids]) * self._fewest(family, ids) / len(ids)
                    )
                    most = max(int(room // turns) - sizes.train, 1)
                    sizes = sizes._replace(sample=min(sizes.sample, most))
        return sizes

    def _has_quotas(self, number: int, pools: Pools, sizes: Sizes) -> bool:
        """Whether a task is scored in sequence, on a pool that was built with equal classes."""
        is_in_sequence = self._is_in_sequence or (self.protocol == ONLINE and not sizes.train)
        return is_in_sequence and self._is_balanced(number, pools)

    def _is_balanced(self, number: int, pools: Pools) -> bool:
        if not (self.dataset.has_class_labels and self.roles.certify):
            return False
        # A source may have balanced its groups, or their members, or its training split alone.
        for members in (self._units.drawn, self._units.with_relatives):
            own = self.pools_for(number, Pools(*map(members, pools)))
            ids, split = np.concatenate(own), self.dataset.test_ids
            for test in (), own.test, () if split is None else split:
                if quotas.has_quotas(self.dataset.y[ids[~np.isin(ids, test)]]):
                    return True
        return False

    def in_sequence(self) -> Self:
        return self._in_sequence

    @functools.cached_property
    def _in_sequence(self) -> Self:
        other = self._changed(_is_in_sequence=True)
        other.sizes = other._within_quotas(self.pools, self.sizes)
        if self.roles.samples and other.sizes != self.sizes:
            _log.warning(
                "`samples` is cut to %d: the data was balanced by class, so labels are drawn at "
                "random, and no class may run out.",
                other.sizes.sample,
            )
        return other if other._with_quotas else self

    @property
    def _reserve_from(self) -> str:
        """Under `seen` no learner gets the bound pool, and it is larger than any task's sample."""
        is_sealed = self.roles.scope == SEEN and self.roles.certify
        return "reserve" if self.sizes.reserve else "sample" if is_sealed else "test"

    def _reserve_for(self, number: int) -> np.ndarray:
        """The examples that score the final model on a task, and on those of its family."""
        pool = "bound" if self._reserve_from == "sample" else self._reserve_from
        return getattr(self.pools_for(number, self.pools), pool)

    @functools.cached_property
    def _rows(self) -> Sizes:
        """`sizes`, with an equal share of another pool where there is no reserve."""
        families = enumerate(np.bincount(self._families))
        share = min(
            self._fewest(at, self._reserve_for(at)) // turns for at, turns in families if turns
        )
        return self.sizes._replace(reserve=self.sizes.reserve or int(share))

    def choose_sizes(self) -> Sizes:
        return self.roles.sizes(Sizes(*map(len, self.pools)), self.tasks)

    def pools_for(self, number: int, pools: Pools) -> Pools:
        """The examples that task `number` draws on."""
        return pools

    def _fewest(self, number: int, ids: np.ndarray) -> int:
        """How many of the examples that a task may draw on it has in every seed."""
        return len(ids)

    @functools.cached_property
    def _balanced(self) -> set[int]:
        families = np.unique(self._families).tolist()
        return {each for each in families if self._is_balanced(each, self.pools)}

    @functools.cached_property
    def _with_quotas(self) -> set[int]:
        """The families of tasks whose labels are drawn at random."""
        return {each for each in self._balanced if self._has_quotas(each, self.pools, self.sizes)}

    def for_tuning(self, tasks: int | None = None) -> Self:
        """A stream like this one, over its training pool alone, which certifies nothing.

        It has bound samples of the same size, and by default as many of the tasks as fit.

        Args:
            tasks: how many it has.
        """
        ids = self.pools.train
        if len(ids) == 0:
            raise InputError(
                f"under {self.protocol} every example may be a bound sample, so none is left to "
                "tune on. Make the stream with tuning_pool=, the number of examples to set aside."
            )
        # Evenly spaced, since a pool may be sorted by class.
        scored = self._units.drawn(ids)[:: TUNING_SHARE if self.roles.holds_out else 1]
        trained, kept = ids[~np.isin(ids, self._units.with_relatives(scored))], len(scored)
        other = self._changed(pools=Pools(trained, scored, ids[:0], ids[:0]), _is_tuning=True)
        bound, train = (
            [self._fewest(at, self.pools_for(at, other.pools)[role]) for at in range(self._period)]
            for role in (1, 0)
        )
        for_prior = min(self.sizes.train, max(train)) if len(trained) else self.sizes.train
        each = self.sizes.sample + for_prior * (not self.roles.holds_out)
        fit = self.tasks if self.protocol == "paper" else self._tasks_within(min(bound) // each)
        if tasks is not None:
            require_count("tasks", tasks, maximum=self.tasks)
        other.tasks = min(fit, self.tasks) if tasks is None else tasks
        if not 0 < other.tasks <= fit or min(bound) < each:
            raise InputError(
                f"tuning has {kept:,} examples for bound samples, too few for "
                f"{max(other.tasks, 1):,} × {each:,}. Tune on fewer tasks, or give the stream a "
                "lower `samples` or a larger pool to tune on."
            )
        other.sizes = Sizes(for_prior, self.sizes.sample, 0, 0)
        if (
            self.roles.scope == SEEN
            and other._largest_mixed_sample(other.pools) < self.sizes.sample
        ):
            other.sizes = other._scoped(other.pools, other.sizes)[1]
        return other

    def _changed(self, **changes: Any) -> Self:
        """A copy, without what was worked out from the old attributes."""
        other = copy.copy(self)
        for name in vars(self).keys() - KEPT_IN_COPIES:
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                del vars(other)[name]
        vars(other).pop("draw", None)
        vars(other).update(changes)
        return other

    def _tasks_within(self, turns: int) -> int:
        """How many of the first tasks there are, until one's pools have been used `turns` times."""
        families = (np.flatnonzero(self._families == each) for each in np.unique(self._families))
        return min((int(own[turns]) for own in families if len(own) > turns), default=self.tasks)

    @functools.cached_property
    def _group_of(self) -> np.ndarray:
        """The first task that draws on each example. Those from `_period` on are in no task."""
        return np.zeros(self.examples, int)

    @property
    def _period(self) -> int:
        """After how many tasks `pools_for` gives the same pools again."""
        return 1

    @functools.cached_property
    def _families(self) -> np.ndarray:
        """For each task, the first that draws on the same examples."""
        return np.arange(self.tasks) % self._period
