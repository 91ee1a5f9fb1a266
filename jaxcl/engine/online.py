"""The online protocol: the engine scores each minibatch, and only then hands it to the learner."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcl import prng
from jaxcl.engine.losses import measure
from jaxcl.engine.scoring import Scoring
from jaxcl.learners.loops import repeat, settled
from jaxcl.learners.minibatches import count_minibatches, rows_of, shuffled_rows
from jaxcl.learners.steps import steps_of
from jaxcl.learners.training import Progress
from jaxcl.types import Batch, Hyper, Key, Learner, Metrics, TaskInfo, Tree

ONLINE_RISK = "online_risk"
"""The metric: a task's mean loss on examples as they came, before each was learned."""
CHECKPOINTS = 64
"""Test examples are shared out among so many evenly spaced moments of a task."""
GOLDEN = (math.sqrt(5) - 1) / 2


class Pass(NamedTuple):
    state: Tree
    metrics: Metrics
    losses: jax.Array
    """For each of the examples, in their own order."""
    counts: jax.Array
    """Of the clipped and of the unscored losses."""
    test_losses: jax.Array


def learn_online(
    key: Key,
    order_key: Key,
    learner: Learner,
    hyper: Hyper,
    scoring: Scoring,
    state: Tree,
    info: TaskInfo,
    examples: Batch,
    test: Batch,
) -> Pass:
    """One pass over a task's examples. The learner gets `key`, and never `order_key`."""
    plain = learner.plain
    assert plain is not None
    steps, length = steps_of(plain, scoring.boundaries), len(examples.mask)
    # Batch statistics need whole minibatches, so that padding changes nothing.
    size = plain.batch_size if plain.model.apply_training else min(plain.batch_size, length)
    rows, most = examples.mask.sum(), count_minibatches(length, size)
    count = count_minibatches(rows, size)
    # Shuffled here, since a stream's own order might tell of the examples still to come. Rows that
    # have been scored fill up the last minibatch.
    order, places = shuffled_rows(order_key, examples.mask), jnp.arange(most * size)
    chosen = order[places % jnp.maximum(rows, 1)].reshape(most, size)
    is_real = (places < rows).reshape(most, size)
    told = info if scoring.boundaries else info._replace(number=jnp.zeros_like(info.number))
    begin_key, step_key, end_key = prng.split(key, 3)

    def minibatch(index: jax.Array | int) -> Batch:
        return Batch(
            rows_of(examples.x, chosen[index]), rows_of(examples.y, chosen[index]), is_real[index]
        )

    def scores(predict: Callable[..., jax.Array], some: Batch) -> jax.Array:
        measured = jnp.stack(measure(scoring.loss, predict, told, some.x, some.y), axis=-1)
        return jnp.where(some.mask[:, None], measured, 0)

    def one_step(index: jax.Array, carry: Tree) -> Tree:
        (during, scored), some = carry, minibatch(index)
        latest = scores(functools.partial(steps.predict, during), some)
        scored = lax.dynamic_update_index_in_dim(scored, latest, index, 0)
        own_key, progress = prng.fold_in(step_key, index), Progress(index, count, rows)
        return steps.step(own_key, hyper, during, told, some, progress), scored

    def tested(carry: Tree, some: Batch) -> jax.Array:
        return scores(functools.partial(steps.predict, carry[0]), some)[:, 0]

    # At the precision of scoring, so that the compiler can give both one forward pass.
    with jax.default_matmul_precision("highest"):
        # `begin` may look at the first minibatch, so that is scored before it.
        first = scores(functools.partial(learner.predict_latest, state), minibatch(0))
        during = steps.begin(begin_key, hyper, state, told, minibatch(0))
        carry = during, jnp.zeros((most, *first.shape), first.dtype)
        if len(test.mask) == 0:
            carry, test_losses = repeat(count, most, one_step, carry), jnp.zeros(0)
        else:
            moments = min(CHECKPOINTS, len(test.mask))
            # Not at random, so that runs under `vmap` stop together.
            offset = (info.number + 1) * GOLDEN % 1
            stops = ((jnp.arange(moments) + offset) * rows / moments // size).astype(jnp.int32)
            ends = jnp.append(jnp.minimum(stops, count - 1), count).astype(jnp.int32)
            carry, test_losses = _in_stretches(one_step, tested, carry, ends, most, test)
    scored = carry[1].at[0].set(first).reshape(most * size, -1)[:length]
    losses = jnp.zeros(length, scored.dtype).at[order].set(scored[:, 0])
    state, metrics = steps.end(end_key, hyper, state, carry[0], told, examples)
    metrics = {**metrics, ONLINE_RISK: losses.sum() / jnp.maximum(rows, 1)}
    counts = scored[:, 1:].astype(jnp.int32).sum(0)
    return Pass(state, metrics, losses, counts, test_losses)


def _in_stretches(
    one_step: Callable[[jax.Array, Tree], Tree],
    tested: Callable[[Tree, Batch], jax.Array],
    carry: Tree,
    ends: jax.Array,
    most: int,
    test: Batch,
) -> tuple[Tree, jax.Array]:
    """Takes all the steps, and after each stretch but the last, tests on a share of `test`."""
    moments, length = len(ends) - 1, len(test.mask)
    shares = jnp.arange(-(-length // moments) * moments).reshape(-1, moments).T
    # The first shares may be larger, so they are spread over the task.
    spread = np.argsort(np.arange(moments) * GOLDEN % 1)
    shares = jnp.minimum(shares[np.append(spread, 0)], length - 1)

    @jax.jit
    def stretch(carry: Tree, inputs: Tree) -> Tree:
        start, end, share = inputs
        carry = repeat(
            end - start,
            -(-most // moments) + 1,
            lambda index, carry: one_step(start + index, carry),
            carry,
            skip=True,
        )
        return carry, tested(carry, jax.tree.map(lambda leaf: leaf[share], test))

    inputs = jnp.append(jnp.zeros(1, ends.dtype), ends[:-1]), ends, shares
    first = jax.tree.map(lambda leaf: leaf[0], inputs)
    carry = settled(carry, lambda carry: stretch.eval_shape(carry, first)[0])
    carry, losses = lax.scan(stretch, carry, inputs)
    return carry, losses[np.argsort(spread)].T.ravel()[:length]
