"""The paper's Split-MNIST and Split-CIFAR10."""

from typing import Any

import jax
import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.errors import InputError
from jaxcl.options import checked
from jaxcl.streams.dataset_stream import STREAMS, DatasetStream
from jaxcl.streams.roles import Roles


class SplitLabels(DatasetStream):
    def __init__(self, dataset: Dataset, tasks: int, **roles: Any) -> None:
        super().__init__(dataset, tasks, **roles)
        self._present = np.unique(dataset.y).astype(int)
        if len(self._present) < 2:
            raise InputError(f"{dataset.name}: every example has the same label; split needs two.")

    @property
    def classes(self) -> int:
        return 2

    def describe(self, number: int, random: np.random.RandomState) -> np.ndarray:
        classes = len(self.dataset.class_names)
        while True:
            sides = (random.permutation(classes) < classes // 2).astype(np.int32)
            # Classes with no example must not make up a side: the task would have one answer.
            if np.ptp(sides[self._present]):
                return sides

    def transform(
        self, description: jax.Array, x: jax.Array, y: jax.Array
    ) -> tuple[jax.Array, ...]:
        return x, description[y]


@STREAMS.add
@checked(Roles)
def split(dataset: Dataset, tasks: int, **roles: Any) -> DatasetStream:
    """Each task calls a random half of the classes positive and the rest negative.

    The learner sees those two labels only. Keyword arguments are those of `Roles`.
    """
    return SplitLabels(dataset, tasks, **roles)
