"""Rotated-MNIST and its like."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl import prng
from jaxcl.data.dataset import Dataset
from jaxcl.errors import InputError, require_count
from jaxcl.options import checked
from jaxcl.streams.dataset_stream import STREAMS, DatasetStream
from jaxcl.streams.pooled import require_movable_inputs
from jaxcl.streams.roles import Roles
from jaxcl.types import Key, Numeric

OUTSIDE = -1


class Rotations(DatasetStream):
    def __init__(
        self, dataset: Dataset, tasks: int, angles: list[float] | None, **roles: Any
    ) -> None:
        self.angles = angles
        super().__init__(dataset, tasks, **roles)

    def draw_description(self, key: Key, number: jax.Array) -> jax.Array:
        if self.angles is None:
            angle = jax.random.uniform(prng.unrolled(key), (), jnp.float32, 0, math.pi)
            return self.sources(jnp.cos(angle), jnp.sin(angle))
        angles = np.radians(self.angles)
        return self.sources(*jnp.asarray([np.cos(angles), np.sin(angles)], jnp.float32)[:, number])

    def sources(self, cos: Numeric, sin: Numeric) -> jax.Array:
        """For each pixel, the one that it comes from."""
        height, width = self.dataset.x.shape[1:3]
        down, right = np.mgrid[:height, :width] + 0.5 - np.reshape([height, width], (2, 1, 1)) / 2
        row = jnp.floor(cos * down + sin * right + height / 2).astype(jnp.int32)
        column = jnp.floor(cos * right - sin * down + width / 2).astype(jnp.int32)
        is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        return jnp.where(is_inside, row * width + column, OUTSIDE).ravel()

    def transform(
        self, description: jax.Array, x: jax.Array, y: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        pixels = x.reshape(len(x), len(description), math.prod(x.shape[3:]))
        turned = jnp.where((description == OUTSIDE)[None, :, None], 0, pixels[:, description])
        return turned.reshape(x.shape), y


@STREAMS.add
@checked(Roles)
def rotated(
    dataset: Dataset, tasks: int, *, angles: Sequence[float] | None = None, **roles: Any
) -> DatasetStream:
    """Each task turns the images anticlockwise by an angle of its own, and keeps the labels.

    A pixel takes its nearest source's value, and corners are zero.

    Args:
        dataset: the examples, as from `jaxcl.data.load`.
        tasks: how many tasks there are.
        angles: each task's, in degrees. By default they are uniform from 0 to 180.
    """
    require_movable_inputs(dataset, "rotated")
    require_count("tasks", tasks)
    if len(shape := dataset.x.shape[1:]) not in (2, 3):
        raise InputError(
            f"rotated needs images with any channels last, not inputs of shape {shape}. Reshape "
            "them, and drop any fixed features."
        )
    if angles is None:
        return Rotations(dataset, tasks, None, **roles)
    given = np.asarray(angles)
    if given.shape != (tasks,) or given.dtype.kind not in "iuf" or not np.isfinite(given).all():
        raise InputError(f"angles must list a number of degrees for each of the {tasks:,} tasks.")
    return Rotations(dataset, tasks, given.astype(float).tolist(), **roles)
