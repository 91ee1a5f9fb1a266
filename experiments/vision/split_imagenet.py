"""What Table 2 needs beyond the library: a head for each group of classes, and its optimiser."""

from typing import Any

import jax
import numpy as np
import optax

from jaxcl.data import Dataset
from jaxcl.streams.class_groups import ClassGroups
from jaxcl.types import Numeric, TaskInfo

HEAD_RATE = 10
"""The heads' learning rate over the trunk's. A rate that suits a new head spoils the trunk."""
LARGEST_GRADIENT = 1.0
"""For each weight. Without it, steps diverge wherever rate × strength × EWC's Fisher passes 2."""


class GroupsWithHeads(ClassGroups):
    """Task t has the t-th group of classes, and a head that no other task's penalty touches."""

    def __init__(self, dataset: Dataset, tasks: int, classes_per_task: int, **roles: Any) -> None:
        groups = np.arange(tasks * classes_per_task).reshape(tasks, classes_per_task)
        super().__init__(dataset, tasks, groups, "domain", **roles)

    @property
    def heads(self) -> int:
        return self.tasks

    def info(self, number: jax.Array, description: dict[str, jax.Array]) -> TaskInfo:
        return super().info(number, description)._replace(head=number)


def fine_tuning_sgd(learning_rate: Numeric) -> optax.GradientTransformation:
    def hasten_heads(updates: dict[str, Any], _: object) -> dict[str, Any]:
        return updates | {"heads": optax.tree.scale(HEAD_RATE, updates["heads"])}

    return optax.chain(
        optax.clip(LARGEST_GRADIENT), optax.sgd(learning_rate), optax.stateless(hasten_heads)
    )
