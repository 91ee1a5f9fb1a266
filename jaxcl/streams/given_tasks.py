"""A stream of the user's own tasks, each with its own examples."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.data.joining import join, share_examples
from jaxcl.errors import InputError, require_choice
from jaxcl.options import checked
from jaxcl.streams.dataset_stream import DatasetStream
from jaxcl.streams.grouped import INCREMENTAL, GroupedStream
from jaxcl.streams.roles import Pools, Roles, Sizes, pool_order
from jaxcl.types import PADDING, TaskInfo


class GivenTasks(GroupedStream):
    """Tasks whose labels are the same, in the same order, may be views of the same examples.

    So they form a family: an example has one role in all of them, and is a bound example in one.
    """

    def __init__(
        self, dataset: Dataset, lengths: list[int], own: np.ndarray, incremental: str, **roles: Any
    ) -> None:
        self.incremental, self.lengths = incremental, lengths
        self._starts = np.append(0, np.cumsum(lengths))
        self._group_of = np.repeat(np.arange(len(lengths)), lengths)
        firsts: dict[bytes, int] = {}
        marks = [column for column in (dataset.y, dataset.groups) if column is not None]
        labels = enumerate(np.split(np.rec.fromarrays(marks), self._starts[1:-1]))
        self._firsts = np.array([firsts.setdefault(y.tobytes(), task) for task, y in labels])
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
        each = [self.pools_for(task, drawn)[0] for task in range(self.tasks)]
        self.pools = Pools(*map(np.concatenate, zip(*each, strict=True)))
        everyone = np.arange(self.examples)
        for role, ids in self.roles.given_pools.items():
            if not np.array_equal(np.isin(self._views(everyone), ids), np.isin(everyone, ids)):
                raise InputError(
                    "tasks with the same labels in the same order are taken to hold the same "
                    f"examples, so the {role} pool must have the same positions in each of them."
                )
        return self.pools, self.choose_sizes()

    def pools_for(self, number: int, pools: Pools) -> tuple[Pools, int]:
        first = self._firsts[number]
        shift = np.int32(self._starts[number] - self._starts[first])
        of_first = super().pools_for(first, pools)[0]
        return Pools(*(ids + shift for ids in of_first)), int(sum(self._firsts[:number] == first))

    def _views(self, ids: np.ndarray) -> np.ndarray:
        tasks = self._group_of[ids]
        shifts = self._starts[tasks] - self._starts[self._firsts[tasks]]
        return np.where(ids == PADDING, PADDING, ids - shifts)

    def _require_known_classes(self) -> None:
        """A mask that only the bound examples could have given would tell of their labels."""
        if self._active.all():
            return
        ids = self._units.with_relatives(np.concatenate([self.pools.train, self.pools.test]))
        known, certified = np.zeros((2, *self._own.shape), bool)
        known[self._group_of[ids], self.dataset.y[ids]] = True
        ids = self._units.with_relatives(np.concatenate([self.pools.bound, self.pools.reserve]))
        certified[self._group_of[ids], self.dataset.y[ids]] = True
        if (lone := certified & ~known).any():
            task, label = np.argwhere(lone)[0]
            raise InputError(
                f"task {task + 1} has the class {self.dataset.class_names[label]!r} only among its "
                "bound or reserve examples, so its list of classes would rest on them. Leave that "
                "class out, or set a larger test_pool."
            )

    @functools.cached_property
    def failed_premises(self) -> Mapping[int, str]:  # type: ignore[override]
        failed = super().failed_premises
        ids = np.sort(np.concatenate([self.pools.train, self.pools.bound, self.pools.reserve]))
        ids = self._units.drawn(ids[self._views(ids) == ids])
        if self.dataset.allow_repeats or not share_examples(self.dataset, ids, self._group_of):
            return failed
        reuse = (
            "several tasks hold the same examples, perhaps with their inputs permuted, so the "
            "samples are not fresh. Give each such task all of them, in the same order and with "
            "the same labels, or write a DatasetStream"
        )
        return {1: reuse, **failed}

    @property
    def caveats(self) -> list[str]:
        return [*super().caveats, "Tasks are assumed not to share examples in disguise."]

    def describe(self, number: int, random: np.random.RandomState) -> np.ndarray:
        return self._active[number]

    def transform(
        self, description: jax.Array, x: jax.Array, y: jax.Array
    ) -> tuple[jax.Array, ...]:
        return x, y

    def info(self, number: jax.Array, description: jax.Array) -> TaskInfo:
        return TaskInfo(number, number if self.heads > 1 else jnp.zeros_like(number), description)


@checked(Roles)
def from_tasks(
    tasks: Iterable[Any], *, incremental: str = "task", allow_repeats: bool = False, **roles: Any
) -> DatasetStream:
    """A stream from a list of tasks: `(x, y)`, `(x, y, x_test, y_test)` or a `Dataset` for each.

    A label means the same class in every task. `incremental` says what a prediction chooses from:
    the task's own classes (`task`), all so far (`class`), or all there are (`domain`). Only under
    `task` can a model have a head for each. A task's own test set is what it is tested on, and
    never trains. A group's name, too, means the same in every task. Other keyword arguments are
    those of `Roles`.

    >>> random = np.random.default_rng(0)
    >>> tasks = [(random.normal(size=(n, 4)), random.integers(2, size=n)) for n in (70, 140)]
    >>> stream = from_tasks(tasks)
    >>> stream.tasks, stream.sizes.sample
    (2, 10)
    """
    require_choice("incremental form", incremental, INCREMENTAL)
    own_tests = incremental != "domain" and roles.get("official_test") is not False
    dataset, lengths, own = join(tasks, allow_repeats, own_tests)
    if incremental == "task" and (lone := own.sum(1) < 2).any():
        raise InputError(
            f"task {lone.argmax() + 1} has one class, so it has nothing to choose from. Set "
            'incremental="class".'
        )
    return GivenTasks(dataset, lengths, own, incremental, **roles)
