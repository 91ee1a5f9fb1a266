"""Scoring in blocks: every example trains, and half of them are scored before they do."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.bounds.numerics import namespace
from jaxcl.engine.losses import measure
from jaxcl.learners.minibatches import rows_of, shuffled_rows
from jaxcl.types import Batch, Hyper, Key, Learner, Loss, Numeric, Task, Tree

BLOCK_COUNT = 10


class ScoredBlocks(NamedTuple):
    losses: jax.Array
    """For each of the sample's examples, in their own order, as is the next."""
    is_scored: jax.Array
    counts: jax.Array
    """Of the clipped and of the unscored losses."""
    test_losses: jax.Array


def count_scored(samples: Numeric, train: int) -> Numeric:
    """Half of a task's examples, or all of its sample if the others are the larger part."""
    return samples - namespace(samples).maximum(samples - train, 0) // 2


def joined(train: Batch, sample: Batch) -> Batch:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), train, sample)


def score_in_blocks(
    key: Key, order_key: Key, learner: Learner, hyper: Hyper, loss: Loss, state: Tree, task: Task
) -> ScoredBlocks:
    """Scores each block with the learner as it would be, had the task ended before that block.

    Every snapshot starts from `state`, so a method meets one task, and not eleven. The learner gets
    `key`, and never `order_key`.
    """
    sample, length, tested = task.sample, len(task.sample.mask), len(task.test.mask)
    order, rows = shuffled_rows(order_key, sample.mask), sample.mask.sum()
    scored = count_scored(rows, len(task.train.mask))
    edges = rows - scored + jnp.arange(BLOCK_COUNT + 1) * scored // BLOCK_COUNT
    width = -(-int(count_scored(length, len(task.train.mask))) // BLOCK_COUNT)
    # Test example i goes to snapshot i mod `BLOCK_COUNT`.
    shares = jnp.arange(-(-tested // BLOCK_COUNT) * BLOCK_COUNT).reshape(-1, BLOCK_COUNT).T

    def one_block(inputs: tuple[jax.Array, jax.Array, jax.Array]) -> Tree:
        start, end, share = inputs
        known = joined(task.train, _first(sample, order, start))
        prior = learner.prepare(key, hyper, state, task.info, known)[1]
        mean = None if prior.gaussian is None else prior.gaussian.mean
        predict, places = functools.partial(learner.predict, prior.context, mean), jnp.arange(width)
        chosen = order[jnp.minimum(start + places, length - 1)]
        block = rows_of(sample, chosen)._replace(mask=start + places < end)
        both = joined(block, rows_of(task.test, jnp.minimum(share, tested - 1)))
        measured = jnp.stack(measure(loss, predict, task.info, both.x, both.y), axis=-1)
        return jnp.where(block.mask, chosen, length), jnp.where(both.mask[:, None], measured, 0)

    chosen, measured = lax.map(one_block, (edges[:-1], edges[1:], shares))
    own, test_losses = measured[:, :width], measured[:, width:, 0].T.ravel()[:tested]
    losses = jnp.zeros(length, own.dtype).at[chosen].set(own[..., 0], mode="drop")
    is_scored = jnp.zeros(length, bool).at[chosen].set(True, mode="drop")
    return ScoredBlocks(losses, is_scored, own[..., 1:].astype(jnp.int32).sum((0, 1)), test_losses)


def _first(sample: Batch, order: jax.Array, count: jax.Array) -> Batch:
    """So many of the examples. A learner that ignores the mask still meets none of the others."""
    places = jnp.arange(len(order))
    shown = rows_of((sample.x, sample.y), order[places % jnp.maximum(count, 1)])
    x, y = jax.tree.map(lambda leaf: jnp.where(count > 0, leaf, jnp.zeros_like(leaf)), shown)
    return Batch(x, y, places < count)
