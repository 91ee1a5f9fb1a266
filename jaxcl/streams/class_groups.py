"""Disjoint groups of classes, in the three incremental forms."""

import contextlib
import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.errors import InputError
from jaxcl.streams.dataset_stream import DatasetStream
from jaxcl.streams.grouped import INCREMENTAL, GroupedStream
from jaxcl.streams.roles import Pools, Sizes
from jaxcl.types import Key, Numeric, TaskInfo, Tree

CLASSES_PER_TASK = 2
RARE = 5
"""A group is rare if the median one has this many times its examples."""
WORTH_SHARING = 3
"""Sharing out by group replaces a bound sample of one only if it gives this many."""

_log = logging.getLogger(__name__)


class ClassGroups(GroupedStream):
    adds_classes = True
    _ATTRIBUTES = (*DatasetStream._ATTRIBUTES, "groups", "incremental", "tasks")

    def __init__(
        self, dataset: Dataset, tasks: int, groups: Any, incremental: str, **roles: Any
    ) -> None:
        """`groups` has each group's classes: a matrix, or a list if their sizes differ."""
        self.groups, self.incremental = groups[:tasks], incremental
        of_class = np.full(len(dataset.class_names), len(self.groups))
        for number, group in enumerate(self.groups):
            of_class[group] = number
        self._group_of_class, self._group_of = of_class, of_class[dataset.y]
        self._require_examples(dataset)
        super().__init__(dataset, tasks, **roles)
        if self.roles.samples is None and (rarity := self._rarity()):
            _log.warning("every task has only %d bound examples: %s", self.sizes.sample, rarity)

    @property
    def classes(self) -> int:
        return len(self.groups[0]) if self.incremental == "domain" else super().classes

    @property
    def _old_classes_compete(self) -> bool:
        told_apart = self.incremental == "task" and self.roles.boundaries
        return not told_apart and self.incremental != "domain"

    @property
    def _scenario(self) -> str:
        used, total = sum(map(len, self.groups)), len(self.dataset.class_names)
        share = f"all {total:,}" if used == total else f"only {used:,} of the {total:,}"
        return f"The tasks are {self.incremental}-incremental, over {share} classes."

    @property
    def identity(self) -> dict[str, Any]:  # type: ignore[override]
        order, sizes = np.concatenate(self.groups), list(map(len, self.groups))
        size = sizes[0]
        in_order = (order == np.arange(len(order))).all()
        # Groups that come round again tell a shortened order from the whole one.
        whole = len(self.dataset.class_names) // size
        in_order &= len(self.groups) == min(self.tasks, whole)
        options = {
            "tasks": (int(self.tasks), whole),
            "classes_per_task": (size if len(set(sizes)) == 1 else sizes, CLASSES_PER_TASK),
            "incremental": (self.incremental, INCREMENTAL[0]),
            "class_order": (None if in_order else given_labels(self.dataset)[order].tolist(), None),
        }
        changed = {name: value for name, (value, default) in options.items() if value != default}
        return changed | super().identity

    def _require_examples(self, dataset: Dataset) -> None:
        """A task with a single class would be certified as all but perfect."""
        present = np.bincount(dataset.y, minlength=len(dataset.class_names)) > 0
        for task, group in enumerate(self.groups, 1):
            if present[group].sum() < (1 if self.incremental == "class" else 2):
                raise InputError(
                    f"task {task} has too few classes, since no example has the label "
                    f"{_names(dataset, group[~present[group]])}. List the classes that have "
                    "examples in class_order, or drop the others from the data set's classes."
                )

    def _share_out(self) -> tuple[Pools, Sizes]:
        as_drawn = None
        with contextlib.suppress(InputError):
            as_drawn = super()._share_out()
            if as_drawn[1].sample > 1 or self.roles.samples:
                return as_drawn
        # Chance left a group short. Sharing out by class, not by group, would not be i.i.d.
        self.pools, rarity = self._units.pools(self.roles, self._group_of), self._rarity()
        try:
            sizes = self.choose_sizes()
        except InputError as error:
            if as_drawn is None:
                raise InputError(f"{error} Note that {rarity}" if rarity else str(error)) from None
            sizes = as_drawn[1]
        if self.roles.samples is None and rarity:
            raise InputError(
                f"every task's bound sample would be cut to {sizes.sample}, since {rarity} To run "
                f"it as it is, set samples to {sizes.sample}."
            )
        return as_drawn if as_drawn and sizes.sample < WORTH_SHARING else (self.pools, sizes)

    def _rarity(self) -> str | None:
        counts = self._counts(slice(None))
        if RARE * counts.min() > np.median(counts) or len(set(map(len, self.groups))) > 1:
            return None
        return (
            f"the task of the rare classes {_names(self.dataset, self.groups[counts.argmin()])} "
            f"has {counts.min():,} examples, and the median task {np.median(counts):,.0f}. Leave "
            "them out of class_order, or group them with common classes."
        )

    @property
    def _period(self) -> int:
        return len(self.groups)

    def _places(self, key: Key) -> tuple[Numeric, Numeric]:
        """For each class, in the run with that key: its group, and its position within that."""
        within = np.zeros_like(self._group_of_class)
        for group in self.groups:
            within[group] = np.arange(len(group))
        return self._group_of_class, within

    def _description(self, key: Key, number: jax.Array, stock: Tree) -> dict[str, jax.Array]:
        (group_of, within), count = self._places(key), len(self.groups)
        is_own = group_of == number % count
        if self.incremental == "domain":
            labels = jnp.where(is_own, within, 0).astype(jnp.int32)
            return {"labels": labels, "active": jnp.ones(self.classes, bool)}
        so_far = group_of <= jnp.minimum(number, count - 1)
        active = is_own if self.incremental == "task" else so_far
        return {"labels": jnp.arange(len(group_of), dtype=jnp.int32), "active": jnp.asarray(active)}

    def transform(
        self, description: dict[str, jax.Array], x: jax.Array, y: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return x, description["labels"][y]

    def info(self, number: jax.Array, description: dict[str, jax.Array]) -> TaskInfo:
        return TaskInfo(number, jnp.zeros_like(number), description["active"])


def given_labels(dataset: Dataset) -> np.ndarray:
    total = len(dataset.class_names)
    return np.array(dataset.label_numbers if len(dataset.label_numbers) == total else range(total))


def _names(dataset: Dataset, positions: np.ndarray) -> str:
    return ", ".join(repr(dataset.class_names[position]) for position in positions[:10])
