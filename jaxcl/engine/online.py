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
ANYTIME, LEARNED = "anytime_accuracy", "learned_examples"
"""The metrics: the accuracy at evenly spaced moments of a task, and the examples that it had."""
CHECKPOINTS = 64
"""Test examples are shared out among so many evenly spaced moments of a task."""
GOLDEN = (math.sqrt(5) - 1) / 2

Look = Callable[[Callable[[TaskInfo, Tree], Tree], jax.Array], jax.Array]
"""`look(predict, learned)`: the accuracy on all that was met, after so many of a task's rows."""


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
    order_key: Key | None,
    learner: Learner,
    hyper: Hyper,
    scoring: Scoring,
    state: Tree,
    info: TaskInfo,
    examples: Batch,
    test: Batch,
    watch: Look | None = None,
) -> Pass:
    """One pass over a task's examples. The learner gets `key`, and never `order_key`."""
    plain = learner.plain
    assert plain is not None
    steps, length = steps_of(plain, scoring.boundaries), len(examples.mask)
    # Batch statistics need whole minibatches, so that padding changes nothing.
    size = plain.batch_size if plain.model.apply_training else min(plain.batch_size, length)
    rows, most = examples.mask.sum(), count_minibatches(length, size)
    count = count_minibatches(rows, size)
    order = (
        jnp.argsort(~examples.mask)
        if order_key is None
        else shuffled_rows(order_key, examples.mask)
    )
    # Rows that have been scored fill up the last minibatch.
    places = jnp.arange(most * size)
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

    moments = min(CHECKPOINTS, len(test.mask))
    shares, watched = _shares(len(test.mask), moments), scoring.watch.moments - 1 if watch else 0

    def look(carry: Tree, place: jax.Array, taken: jax.Array) -> tuple[jax.Array, jax.Array]:
        losses, accuracy = jnp.zeros(0), jnp.zeros(())
        if moments:
            some = jax.tree.map(lambda leaf: leaf[shares[place % moments]], test)
            losses = scores(functools.partial(steps.predict, carry[0]), some)[:, 0]
        if watch and watched:
            predict = functools.partial(steps.predict_any, state, carry[0], told)
            is_due = (place >= moments) & (place < moments + watched)
            accuracy = lax.cond(is_due, lambda: watch(predict, taken * size), lambda: accuracy)
        return losses, accuracy

    # At the precision of scoring, so that the compiler can give both one forward pass.
    with jax.default_matmul_precision("highest"):
        # `begin` may look at the first minibatch, so that is scored before it.
        first = scores(functools.partial(learner.predict_latest, state), minibatch(0))
        during = steps.begin(begin_key, hyper, state, told, minibatch(0))
        carry = during, jnp.zeros((most, *first.shape), first.dtype)
        if moments or watched:
            # Not at random, so that runs under `vmap` stop together.
            offset = (info.number + 1) * GOLDEN % 1
            tested = (jnp.arange(moments) + offset) / max(moments, 1)
            # Half a row later, so that rounding cannot leave out a step that has just ended.
            due = jnp.arange(1, watched + 1) / (watched + 1) + 0.5 / length
            stops = jnp.append(tested, due)
            longest = -(-most // max(moments, watched + 1)) + 1
            carry, seen = _in_stretches(one_step, look, carry, stops, rows, size, longest)
            test_losses = seen[0][np.argsort(_spread(moments))].T.ravel()[: len(test.mask)]
            accuracies = seen[1][moments : moments + watched]
        else:
            carry, test_losses = repeat(count, most, one_step, carry), jnp.zeros(0)
    scored = carry[1].at[0].set(first).reshape(most * size, -1)[:length]
    losses = jnp.zeros(length, scored.dtype).at[order].set(scored[:, 0])
    state, metrics = steps.end(end_key, hyper, state, carry[0], told, examples)
    metrics = {**metrics, ONLINE_RISK: losses.sum() / jnp.maximum(rows, 1)}
    metrics |= {ANYTIME: accuracies} if watched else {}
    counts = scored[:, 1:].astype(jnp.int32).sum(0)
    return Pass(state, metrics, losses, counts, test_losses)


def _spread(moments: int) -> np.ndarray:
    """The first shares may be larger, so they are spread over the task."""
    return np.argsort(np.arange(moments) * GOLDEN % 1)


def _shares(length: int, moments: int) -> jax.Array:
    """The test examples of each moment."""
    size = -(-length // max(moments, 1))
    return jnp.minimum(
        np.arange(size * moments).reshape(size, moments).T[_spread(moments)], length - 1
    )


def _in_stretches(
    one_step: Callable[[jax.Array, Tree], Tree],
    look: Callable[[Tree, jax.Array, jax.Array], Tree],
    carry: Tree,
    stops: jax.Array,
    rows: jax.Array,
    size: int,
    longest: int,
) -> tuple[Tree, Tree]:
    """Takes all the steps, and gives `look(carry, place, steps)` for each of the `stops`.

    Those are shares of the rows, in any order, and at most `longest` steps apart.
    """
    count, order = count_minibatches(rows, size), jnp.argsort(jnp.append(stops, 1))
    ends = jnp.minimum(stops * rows // size, count - 1)
    ends = jnp.append(ends, count).astype(jnp.int32)[order]

    @jax.jit
    def stretch(carry: Tree, inputs: Tree) -> Tree:
        start, end, place = inputs
        carry = repeat(
            end - start,
            longest,
            lambda index, carry: one_step(start + index, carry),
            carry,
            skip=True,
            never_ask=True,
        )
        return carry, look(carry, place, end)

    inputs = jnp.append(jnp.zeros(1, ends.dtype), ends[:-1]), ends, order
    first = jax.tree.map(lambda leaf: leaf[0], inputs)
    carry = settled(carry, lambda carry: stretch.eval_shape(carry, first)[0])
    carry, seen = lax.scan(stretch, carry, inputs)
    return carry, jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], seen)
