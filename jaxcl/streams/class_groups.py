"""Disjoint groups of classes, in the three incremental forms."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.streams.dataset_stream import STREAMS, DatasetStream
from jaxcl.streams.roles import Pools, Sizes
from jaxcl.types import TaskInfo

INCREMENTAL = ("task", "domain", "class")


class ClassGroups(DatasetStream):
    has_padding = True

    def __init__(
        self, dataset: Dataset, tasks: int, groups: np.ndarray, incremental: str, **roles: Any
    ) -> None:
        self.groups, self.incremental = groups[:tasks], incremental
        super().__init__(dataset, tasks, **roles)

    @property
    def classes(self) -> int:
        return self.groups.shape[1] if self.incremental == "domain" else super().classes

    @property
    def heads(self) -> int:
        # The mask of classes already gives each task outputs of its own.
        return 1

    def choose_sizes(self) -> Sizes:
        per_group = [self.pools_for(group, self.pools)[0] for group in range(len(self.groups))]
        counts = np.array([[len(ids) for ids in pools] for pools in per_group])
        # Training sets are padded to the largest; the other roles take what every group has.
        available = Sizes(int(counts[:, 0].max()), *counts[:, 1:].min(0).tolist())
        return self.roles.sizes(available, -(-self.tasks // len(self.groups)))

    def pools_for(self, number: int, pools: Pools) -> tuple[Pools, int]:
        turn, group = divmod(number, len(self.groups))
        wanted = np.isin(self.dataset.y, self.groups[group])
        return Pools(*(ids[wanted[ids]] for ids in pools)), turn

    def describe(self, number: int, random: np.random.RandomState) -> dict[str, np.ndarray]:
        group = self.groups[number % len(self.groups)]
        labels = np.arange(len(self.dataset.class_names), dtype=np.int32)
        if self.incremental == "domain":
            labels = np.zeros_like(labels)
            labels[group] = np.arange(len(group))
            return {"labels": labels, "active": np.ones(len(group), bool)}
        active = group if self.incremental == "task" else self.groups[: number + 1]
        return {"labels": labels, "active": np.isin(labels, active)}

    def transform(
        self, description: dict[str, jax.Array], x: jax.Array, y: jax.Array
    ) -> tuple[jax.Array, ...]:
        return x, description["labels"][y]

    def info(self, number: jax.Array, description: dict[str, jax.Array]) -> TaskInfo:
        return TaskInfo(number, jnp.zeros_like(number), description["active"])


@STREAMS.add
def classes(
    dataset: Dataset,
    tasks: int | None = None,
    *,
    classes_per_task: int = 2,
    incremental: str = "task",
    class_order: Sequence[int] | None = None,
    **roles: Any,
) -> DatasetStream:
    """Each task has its own group of classes. After the last group, the groups come round again.

    `incremental` says what a prediction chooses from: under `task`, the task's own classes;
    under `class`, all classes so far; under `domain`, positions within a group, with no word
    of which group. By default there is one task per group, in the order of the labels. Other
    keyword arguments are those of `Roles`.
    """
    require_choice("incremental form", incremental, INCREMENTAL)
    require_count("classes_per_task", classes_per_task, minimum=1 if incremental == "class" else 2)
    total = len(dataset.class_names)
    order = list(range(total) if class_order is None else class_order)
    if len(set(order) & set(range(total))) < len(order):
        raise InputError(f"class_order must list labels from 0 to {total - 1}, each at most once.")
    count, left_over = divmod(len(order), classes_per_task)
    if count == 0 or (left_over and (tasks is None or tasks > count)):
        fewer = f", or ask for at most {count} tasks" if count else ""
        raise InputError(
            f"{len(order)} classes do not divide into groups of {classes_per_task}. Change "
            f"classes_per_task{fewer}."
        )
    groups = np.reshape(order[: count * classes_per_task], (count, classes_per_task))
    return ClassGroups(dataset, count if tasks is None else tasks, groups, incremental, **roles)
