"""Permuted-MNIST and its like."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.data.dataset import Dataset
from jaxcl.options import checked
from jaxcl.streams.dataset_stream import STREAMS, DatasetStream
from jaxcl.streams.pooled import require_movable_inputs
from jaxcl.streams.roles import Roles
from jaxcl.streams.shuffles import shuffled
from jaxcl.types import Key


class PermutedPixels(DatasetStream):
    def draw_description(self, key: Key, number: jax.Array) -> jax.Array:
        pixels = math.prod(self.spec.input_shape[:2])
        return shuffled(key, jnp.arange(pixels), pixels)

    def transform(
        self, description: jax.Array, x: jax.Array, y: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        pixels = jnp.asarray(x).reshape(len(x), len(description), *x.shape[3:])
        return pixels.at[:, description].get(wrap_negative_indices=False).reshape(x.shape), y


@STREAMS.add
@checked(Roles)
def permuted(dataset: Dataset, tasks: int, **roles: Any) -> DatasetStream:
    """Each task shuffles the pixels in its own way, and keeps the labels.

    Args:
        dataset: the examples, as from `jaxcl.data.load`.
        tasks: how many tasks there are.
        roles: the options of `Roles`.
    """
    require_movable_inputs(dataset, "permuted")
    return PermutedPixels(dataset, tasks, **roles)
