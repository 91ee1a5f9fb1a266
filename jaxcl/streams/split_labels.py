"""The paper's Split-MNIST and Split-CIFAR10."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.errors import InputError
from jaxcl.options import checked
from jaxcl.streams.dataset_stream import STREAMS, DatasetStream
from jaxcl.streams.pooled import require_class_labels
from jaxcl.streams.roles import Roles
from jaxcl.streams.shuffles import shuffled
from jaxcl.types import Key


class SplitLabels(DatasetStream):
    def __init__(self, dataset: Dataset, tasks: int, **roles: Any) -> None:
        require_class_labels(dataset, "split")
        super().__init__(dataset, tasks, **roles)
        if len(self.present) < 2:
            raise InputError(f"{dataset.name}: every example has the same label; split needs two.")

    @functools.cached_property
    def present(self) -> np.ndarray:
        """The classes that have examples."""
        return np.unique(self.dataset.y).astype(int)

    @property
    def classes(self) -> int:
        return 2

    def draw_description(self, key: Key, number: jax.Array) -> jax.Array:
        """Each class's side."""
        classes = len(self.dataset.class_names)

        def sides(attempt: Any) -> jax.Array:
            order = shuffled(key, jnp.arange(classes), classes, attempt)
            return (order < classes // 2).astype(jnp.int32)

        if len(self.present) > classes - classes // 2:
            return sides(0)
        # Classes with no example must not make up a side: the task would have one answer.
        first = 0 * sides(0)[0]
        has_one_answer = lambda attempt: jnp.ptp(sides(attempt)[self.present]) == 0  # noqa: E731
        return sides(jax.lax.while_loop(has_one_answer, lambda attempt: attempt + 1, first))

    def transform(
        self, description: jax.Array, x: jax.Array, y: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return x, description[y]


@STREAMS.add
@checked(Roles)
def split(dataset: Dataset, tasks: int, **roles: Any) -> DatasetStream:
    """Each task calls a random half of the classes positive and the rest negative.

    The learner sees those two labels only.

    Args:
        dataset: the examples, as from `jaxcl.data.load`.
        tasks: how many tasks there are.
        roles: the options of `Roles`.
    """
    return SplitLabels(dataset, tasks, **roles)
