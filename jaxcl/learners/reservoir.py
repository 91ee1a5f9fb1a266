"""A buffer that holds a uniform sample of all the examples offered to it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.learners.minibatches import row_keys, rows_of
from jaxcl.learners.part import Examples
from jaxcl.outputs import is_one_class
from jaxcl.types import Batch, Key, TaskInfo, Tree

EMPTY = -1.0
MAX_SIZE = 2**30
"""Slots are numbered in 32 bits."""


class Reservoir(NamedTuple):
    """Every example gets a random priority and the highest stay, so all are equally likely to."""

    x: Tree
    y: Tree
    info: TaskInfo
    """Each example's task."""
    priority: jax.Array
    """The empty slots come last."""
    extra: Tree = None
    """Anything else, with a row for each example."""

    @classmethod
    def empty(cls, size: int, info: TaskInfo, batch: Batch, extra: Tree = None) -> "Reservoir":
        """With room for `size` examples like those of `batch`."""

        def slots(leaf: jax.Array) -> jax.Array:
            return jnp.zeros((size, *leaf.shape[1:]), leaf.dtype)

        # Empty slots are drawn until the first offer, so they must give a finite loss.
        infos = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape)), info)
        x, y, extra = jax.tree.map(slots, (batch.x, batch.y, extra))
        return cls(x, y, infos, jnp.full(size, EMPTY, jnp.float32), extra)

    @property
    def filled(self) -> jax.Array:
        return (self.priority > EMPTY).sum()

    def draw(self, key: Key, count: int, now: TaskInfo) -> Examples:
        """`count` random examples, with replacement, as they are met during the task `now`."""
        slots = jax.random.randint(key, (count,), 0, jnp.maximum(self.filled, 1))
        x, y, info, _, extra = rows_of(self, slots)
        return Examples(x, y, info.as_of(now), extra)

    def offer(self, key: Key, info: TaskInfo, batch: Batch, extra: Tree = None) -> "Reservoir":
        """The buffer once it has been offered a batch. The whole buffer is rewritten."""
        new = self._candidates(key, info, batch, extra)
        # Ties go to the earlier entry, so an empty slot is never filled with padding.
        _, kept = lax.top_k(jnp.concatenate([self.priority, new.priority]), len(self.priority))
        return jax.tree.map(lambda old, new: jnp.concatenate([old, new])[kept], self, new)

    def offer_balanced(self, key: Key, info: TaskInfo, batch: Batch) -> "Reservoir":
        """As `offer`, but each class of each head gets an equal share, or all that it has."""
        new = self._candidates(key, info, batch, None)
        both = jax.tree.map(lambda old, new: jnp.concatenate([old, new]), self, new)
        labels = both.y if is_one_class(both.y) else both.info.head
        order = jnp.lexsort((-both.priority, labels, both.info.head))
        groups, places = jnp.stack([labels, both.info.head])[:, order], jnp.arange(len(order))
        is_first = (groups != jnp.roll(groups, 1, axis=1)).any(0)
        ranks = (places - lax.cummax(jnp.where(is_first, places, 0)))[order.argsort()]
        # Every class's best example, then every class's second best, and so on.
        turns = jnp.where(both.priority > EMPTY, ranks, len(order))
        kept = jnp.lexsort((-both.priority, turns))[: len(self.priority)]
        return jax.tree.map(lambda leaf: leaf[kept], both)

    def offer_in_place(
        self, key: Key, info: TaskInfo, batch: Batch, extra: Tree = None
    ) -> "Reservoir":
        """Keeps the same examples as `offer`, and writes only those that enter: for every step."""
        new, size = self._candidates(key, info, batch, extra), len(self.priority)
        count = min(size, len(new.priority))
        # The best candidate meets the weakest slot, the second best the second weakest, and so on.
        (highest, rows), (_, slots) = (
            lax.top_k(new.priority, count),
            lax.top_k(-self.priority, count),
        )
        slots = jnp.where(highest > self.priority[slots], slots, size)
        return jax.tree.map(lambda old, new: old.at[slots].set(new[rows], mode="drop"), self, new)

    def _candidates(self, key: Key, info: TaskInfo, batch: Batch, extra: Tree) -> "Reservoir":
        rows = len(batch.mask)
        drawn = jax.vmap(lambda k: jax.random.uniform(k, dtype=jnp.float32))(row_keys(key, rows))
        infos = jax.tree.map(
            lambda leaf, old: jnp.broadcast_to(leaf, (rows, *old.shape[1:])), info, self.info
        )
        new = Reservoir(batch.x, batch.y, infos, jnp.where(batch.mask, drawn, EMPTY), extra)
        return jax.tree.map(lambda old, new: new.astype(old.dtype), self, new)
