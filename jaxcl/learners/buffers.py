"""Buffers of old examples, and when the methods that replay fill them and draw from them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl import prng
from jaxcl.errors import require_count
from jaxcl.learners.minibatches import row_keys, rows_of
from jaxcl.learners.part import Examples, Now, Part
from jaxcl.outputs import is_one_class
from jaxcl.types import Batch, Key, Spec, TaskInfo, Tree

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
        x, y, info, _, extra = rows_of(self, _random_slots(key, count, self.filled))
        return Examples(x, y, info.as_of(now), extra)

    def offer(self, key: Key, info: TaskInfo, batch: Batch, extra: Tree = None) -> "Reservoir":
        """The buffer once it has been offered a batch. The whole buffer is rewritten."""
        new = self._candidates(key, info, batch, extra)
        # Ties go to the earlier entry, so an empty slot is never filled with padding.
        _, kept = lax.top_k(jnp.concatenate([self.priority, new.priority]), len(self.priority))
        return jax.tree.map(lambda old, new: jnp.concatenate([old, new])[kept], self, new)

    def offer_balanced(
        self, key: Key, info: TaskInfo, batch: Batch, priority: jax.Array | None = None
    ) -> "Reservoir":
        """As `offer`, but each class of each head gets an equal share, or all that it has.

        A `priority` above 0 for each example takes the place of a random one.
        """
        new = self._candidates(key, info, batch, None)
        if priority is not None:
            new = new._replace(priority=jnp.where(batch.mask, priority, EMPTY).astype(jnp.float32))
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
        highest, rows = lax.top_k(new.priority, count)
        _, slots = lax.top_k(-self.priority, count)
        slots = jnp.where(highest > self.priority[slots], slots, size)
        return jax.tree.map(lambda old, new: old.at[slots].set(new[rows], mode="drop"), self, new)

    def _candidates(self, key: Key, info: TaskInfo, batch: Batch, extra: Tree) -> "Reservoir":
        rows = len(batch.mask)
        keys = row_keys(prng.unrolled(key), rows)
        drawn = jax.vmap(lambda own: jax.random.uniform(own, dtype=jnp.float32))(keys)
        infos = jax.tree.map(
            lambda leaf, old: jnp.broadcast_to(leaf, (rows, *old.shape[1:])), info, self.info
        )
        new = Reservoir(batch.x, batch.y, infos, jnp.where(batch.mask, drawn, EMPTY), extra)
        return jax.tree.map(lambda old, new: new.astype(old.dtype), self, new)


class Recent(NamedTuple):
    """A ring of the latest examples. It is written in place, so it can hold a whole data set."""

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
        return _random_slots(key, count, self.filled)


def _random_slots(key: Key, count: int, filled: jax.Array) -> jax.Array:
    return jax.random.randint(prng.unrolled(key), (count,), 0, jnp.maximum(filled, 1))


class Stocked(NamedTuple):
    """The memory during a task, where every step writes to the buffer.

    Each step draws the next one's examples after it has written. If it read first, XLA would copy
    the whole buffer to keep the two apart.
    """

    buffer: Reservoir
    drawn: Examples

    @property
    def filled(self) -> jax.Array:
        return self.buffer.filled


def buffered(
    name: str,
    size: int,
    batch_size: int | None,
    *,
    every_step: bool,
    batches: int = 1,
    keep: Callable[[Now], Tree] | None = None,
) -> Part:
    """A part that replays `batches` batches at each step, and lacks only a loss for them."""
    require_count("buffer_size", size, maximum=MAX_SIZE)
    if batch_size is not None:
        require_count("replay_batch_size", batch_size, maximum=MAX_SIZE)

    def init(now: Now) -> Reservoir:
        return Reservoir.empty(size, now.info, now.batch, keep and keep(now))

    def draw(now: Now, key: Key, buffer: Reservoir) -> Examples:
        return buffer.draw(key, batches * (batch_size or now.training.batch_size), now.info)

    def store_task(now: Now) -> Now:
        buffer = now.memory.offer(now.key, now.info, now.batch, keep and keep(now))
        return now.replace(memory=buffer)

    def stocked(now: Now, key: Key, buffer: Reservoir) -> Now:
        return now.replace(memory=Stocked(buffer, draw(now, key, buffer)))

    def store_minibatch(now: Now) -> Now:
        offer_key, draw_key = prng.split(now.key)
        offered = now.batch_info, now.batch, keep and keep(now)
        return stocked(now, draw_key, now.memory.buffer.offer_in_place(offer_key, *offered))

    part = Part(name, init=init, every_head=True)
    if not every_step:
        return part._replace(
            replay=lambda now: draw(now, now.key, now.memory), after_task=store_task
        )
    return part._replace(
        before_task=lambda now: stocked(now, now.key, now.memory),
        replay=lambda now: now.memory.drawn,
        after_step=store_minibatch,
        after_task=lambda now: now.replace(memory=now.memory.buffer),
    )
