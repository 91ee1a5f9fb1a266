"""A stream of the user's own tasks, each with its own examples."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.data.copies import Use
from jaxcl.data.dataset import Dataset
from jaxcl.data.joining import join
from jaxcl.data.trees import leaves
from jaxcl.errors import InputError, require_choice
from jaxcl.options import checked
from jaxcl.streams.dataset_stream import DatasetStream
from jaxcl.streams.grouped import INCREMENTAL, GroupedStream
from jaxcl.streams.roles import Pools, Roles, Sizes, pool_order
from jaxcl.types import PADDING, TaskInfo, Tree


class GivenTasks(GroupedStream):
    """Tasks whose labels are the same, in the same order, may be views of the same examples.

    So they form a family: an example has one role in all of them, and is a bound example in one.
    """

    _most_variants = 1

    def __init__(
        self, dataset: Dataset, lengths: list[int], own: np.ndarray, incremental: str, **roles: Any
    ) -> None:
        self.incremental, self.lengths = incremental, lengths
        self._starts = np.append(0, np.cumsum(lengths))
        self._group_of = np.repeat(np.arange(len(lengths)), lengths)
        self._firsts = _first_views(dataset, self._starts)
        so_far = np.logical_or.accumulate(own)
        self._own = own
        self._active = {"task": own, "class": so_far, "domain": np.ones_like(own)}[incremental]
        super().__init__(dataset, len(lengths), **roles)
        self._require_known_classes()

    @property
    def adds_classes(self) -> bool:  # type: ignore[override]
        return bool((self._own & ~self._own[:1]).any())

    @property
    def _old_classes_compete(self) -> bool:
        told_apart = self.incremental == "task" and self.roles.boundaries
        return not told_apart and bool((np.logical_or.accumulate(self._own) != self._own).any())

    @property
    def heads(self) -> int:
        return self.tasks if self.incremental == "task" else 1

    @property
    def _period(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def _families(self) -> np.ndarray:
        return self._firsts[: self.tasks]

    def _share_out(self) -> tuple[Pools, Sizes]:
        # By its own length, so that a task is split alike in any stream, such as one for tuning.
        orders = (
            start + pool_order(n) for start, n in zip(self._starts, self.lengths, strict=False)
        )
        order = np.concatenate([*orders], dtype=np.int32)
        drawn = self._units.pools(self.roles, self._group_of, order)
        each = [self.pools_for(task, drawn) for task in range(self.tasks)]
        self.pools = Pools(*map(np.concatenate, zip(*each, strict=True)))
        everyone = np.arange(self.examples)
        for role, ids in self.roles.given_pools.items():
            if not np.array_equal(np.isin(self._views(everyone), ids), np.isin(everyone, ids)):
                raise InputError(
                    "tasks with the same labels in the same order are taken to hold the same "
                    f"examples, so the {role} pool must have the same positions in each of them."
                )
        return self.pools, self.choose_sizes()

    def pools_for(self, number: int, pools: Pools) -> Pools:
        first = self._firsts[number]
        shift = np.int32(self._starts[number] - self._starts[first])
        return Pools(*(ids + shift for ids in super().pools_for(first, pools)))

    def _views(self, ids: np.ndarray) -> np.ndarray:
        tasks = self._group_of[ids]
        shifts = self._starts[tasks] - self._starts[self._firsts[tasks]]
        return np.where(ids == PADDING, PADDING, ids - shifts)

    def _require_known_classes(self) -> None:
        """A mask that only the bound examples could have given would tell of their labels."""
        if self._active.all():
            return
        known = self._classes_among(self.pools.train, self.pools.test)
        certified = self._classes_among(self.pools.bound, self.pools.reserve)
        if (lone := certified & ~known).any():
            task, label = np.argwhere(lone)[0]
            raise InputError(
                f"task {task + 1} has the class {self.dataset.class_names[label]!r} only among its "
                "bound or reserve examples, so its list of classes would rest on them. Leave that "
                'class out, set a larger test_pool, or set incremental="domain".'
            )

    def _classes_among(self, *pools: np.ndarray) -> np.ndarray:
        """For each task, a mask."""
        ids = self._units.with_relatives(np.concatenate(pools))
        # The spare column takes the positions that have no label.
        found = np.zeros((len(self._own), self._own.shape[1] + 1), bool)
        found[self._group_of[ids], self.dataset.y[ids].T] = True
        return found[:, :-1]

    def _reserve_for(self, number: int) -> np.ndarray:
        """Test sets with the same labels in the same order may be one, so tasks share it out."""
        ids, family = super()._reserve_for(number), self._firsts[number]
        if self._reserve_from != "test":
            return ids
        labels = self._test_labels
        alike = [first for first in labels if labels[first] == labels[family]]
        return np.sort(ids)[pool_order(len(ids))][alike.index(family) :: len(alike)]

    @functools.cached_property
    def _test_labels(self) -> dict[int, list[bytes]]:
        def labels(first: int) -> list[bytes]:
            ids = np.sort(self.pools_for(first, self.pools).test)
            return [y[ids].tobytes() for y in leaves(self.dataset.y)]

        return {first: labels(first) for first in np.unique(self._families)}

    def _use(self) -> Use:
        use = super()._use()
        ids = np.sort(np.concatenate([use.scored, use.train]))
        return use._replace(disguisable=self._units.drawn(ids))

    @property
    def caveats(self) -> list[str]:
        return [*super().caveats, "Tasks are assumed not to share examples in disguise."]

    def describe(self, number: int, random: np.random.RandomState) -> np.ndarray:
        return self._active[number]

    def transform(self, description: jax.Array, x: Tree, y: Tree) -> tuple[Tree, Tree]:
        return x, y

    def info(self, number: jax.Array, description: jax.Array) -> TaskInfo:
        return TaskInfo(number, number if self.heads > 1 else jnp.zeros_like(number), description)


def _first_views(dataset: Dataset, starts: np.ndarray) -> np.ndarray:
    """For each task, the first one that has the same targets and groups, in the same order."""
    marks = leaves(dataset.y) + ([] if dataset.groups is None else [dataset.groups])
    firsts: dict[tuple[bytes, ...], int] = {}
    keys = (tuple(each[a:b].tobytes() for each in marks) for a, b in itertools.pairwise(starts))
    return np.array([firsts.setdefault(key, task) for task, key in enumerate(keys)])


@checked(Roles)
def from_tasks(
    tasks: Iterable[Any],
    *,
    incremental: str = "task",
    allow_repeats: bool = False,
    regression: bool = False,
    **roles: Any,
) -> DatasetStream:
    """A stream from a list of tasks: `(x, y)`, `(x, y, x_test, y_test)` or a `Dataset` for each.

    Tasks may differ in size, and are held in memory. One without a test set is tested on a seventh
    of its examples. One test set may serve every task: except under `domain`, each leaves out the
    classes that only other tasks train on, and for the final certificate they share it out.

    Args:
        tasks: their inputs and targets are as for `from_arrays`, and have one shape in all. A label
            means the same class in every task, and a group's name the same group. A task's own
            test set is what it is tested on, and never trains.
        incremental: what a prediction chooses from: the task's own classes (`task`), all so far
            (`class`), or all there are (`domain`). Only under `task` can a model have a head for
            each.
        allow_repeats: declares that equal or nearly equal examples are independent observations.
        regression: declares that the targets are numbers to predict, even if they are whole.
        roles: the options of `Roles`.

    >>> random = np.random.default_rng(0)
    >>> tasks = [(random.normal(size=(n, 4)), random.integers(2, size=n)) for n in (70, 140)]
    >>> stream = from_tasks(tasks)
    >>> stream.tasks, stream.sizes.sample
    (2, 10)
    """
    require_choice("incremental form", incremental, INCREMENTAL)
    own_tests = incremental != "domain" and roles.get("official_test") is not False
    dataset, lengths, own = join(tasks, allow_repeats, regression, own_tests)
    if incremental == "class" and not dataset.has_classes:
        raise InputError('these targets are not one array of classes. Set incremental="domain".')
    if incremental == "task" and dataset.has_classes and (lone := own.sum(1) < 2).any():
        raise InputError(
            f"task {lone.argmax() + 1} has one class, so it has nothing to choose from. Set "
            'incremental="class".'
        )
    return GivenTasks(dataset, lengths, own, incremental, **roles)
