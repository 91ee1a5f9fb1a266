"""A ring buffer of the latest examples.

Unlike `replay`'s reservoir it is written in place, so it can be as large as a data set.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcl.types import Batch, Key, Spec, TaskInfo, Tree


class Recent(NamedTuple):
    x: Tree
    y: Tree
    info: TaskInfo
    """Each example's task."""
    filled: jax.Array
    next_slot: jax.Array

    @classmethod
    def empty(cls, size: int, spec: Spec) -> "Recent":
        zeros = jnp.zeros(size, jnp.int32)
        info = TaskInfo(zeros, zeros, jnp.ones((size, spec.classes), bool))
        x, y, _ = spec.padding(size)
        return cls(x, y, info, jnp.int32(0), jnp.int32(0))

    @property
    def size(self) -> int:
        return len(self.info.head)

    def add(self, info: TaskInfo, batch: Batch) -> "Recent":
        size, ranks = self.size, jnp.cumsum(batch.mask, dtype=jnp.int32) - 1
        # Padding, and rows beyond the buffer's size, go to a slot that does not exist.
        slots = jnp.where(batch.mask & (ranks < size), (self.next_slot + ranks) % size, size)
        x, y, infos = jax.tree.map(
            lambda old, new: old.at[slots].set(jnp.asarray(new, old.dtype), mode="drop"),
            (self.x, self.y, self.info),
            (batch.x, batch.y, info),
        )
        added = jnp.minimum(ranks[-1] + 1, size)
        filled = jnp.minimum(self.filled + added, size)
        return Recent(x, y, infos, filled, (self.next_slot + added) % size)

    def random_slots(self, key: Key, count: int) -> jax.Array:
        return jax.random.randint(key, (count,), 0, jnp.maximum(self.filled, 1))
