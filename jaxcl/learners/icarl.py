"""iCaRL (Rebuffi et al., 2017): herded exemplars, distillation, and their nearest mean."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxcl.errors import require_count, require_positive
from jaxcl.learners.buffers import EMPTY, MAX_SIZE, Reservoir
from jaxcl.learners.class_means import (
    no_sums,
    require_a_head,
    unit_features,
    with_added,
    with_nearest_mean,
)
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.loops import repeat
from jaxcl.learners.minibatches import masked_mean
from jaxcl.learners.part import Examples, Now, Part
from jaxcl.options import recorded
from jaxcl.outputs import has_label, is_masked, wide
from jaxcl.types import Model, PlainLearner, Tree, Weights

ROWS_AT_ONCE = 256


class Exemplars(NamedTuple):
    buffer: Reservoir
    sums: jax.Array
    """Of their features, for each head and class."""


class Teacher(NamedTuple):
    weights: Weights
    is_old: jax.Array
    """For each head and class: whether earlier tasks had it, and this one does not."""


def herding_ranks(features: jax.Array, y: jax.Array, classes: int, turns: Any) -> jax.Array:
    """Each class takes in turn the row that brings its picks' mean nearest to its own.

    Rows have length 1. One that is not taken within so many `turns`, or whose class is −1, is −1.
    """
    members = jax.nn.one_hot(y, classes, dtype=features.dtype)
    means = members.T @ features / jnp.maximum(members.sum(0), 1)[:, None]

    def take(turn: jax.Array, so_far: Tree) -> Tree:
        ranks, lacking = so_far[0], so_far[1] + means
        is_free = (members > 0) & (ranks < 0)[:, None]
        best = jnp.where(is_free, features @ lacking.T, -jnp.inf).argmax(0)
        rows = jnp.where(is_free.any(0), best, len(y))
        return ranks.at[rows].set(turn, mode="drop"), lacking - features[best]

    first = jnp.full(len(y), -1), jnp.zeros_like(means)
    return repeat(jnp.minimum(turns, len(y)), len(y), take, first)[0]


def _features(now: Now, x: Tree, mask: jax.Array) -> jax.Array:
    def of_one(row: Tree) -> jax.Array:
        weights = now.weights._replace(frozen=now.frozen)
        return unit_features(now.model, weights, jax.tree.map(lambda leaf: leaf[None], row))[0]

    return jnp.where(mask[:, None], lax.map(of_one, x, batch_size=ROWS_AT_ONCE), 0)


@recorded()
def herded_exemplars(size: int = 2000) -> Part:
    """Trains on a task with the exemplars of `icarl`, and predicts by their nearest mean.

    Args:
        size: the `buffer_size` of `icarl`.
    """
    require_count("buffer_size", size, maximum=MAX_SIZE)

    def init(now: Now) -> Exemplars:
        assert now.spec is not None
        require_a_head("icarl", now.spec, now.weights)
        return Exemplars(Reservoir.empty(size, now.info, now.batch), no_sums(now.weights))

    def examples(now: Now) -> tuple[Examples, jax.Array]:
        old = now.memory.buffer
        new = Reservoir.empty(len(now.batch.mask), now.info, now.batch).info
        both = Examples(old.x, old.y, old.info), Examples(now.batch.x, now.batch.y, new)
        mask = jnp.concatenate([old.priority > EMPTY, now.batch.mask])
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *both), mask

    def after_task(now: Now) -> Now:
        (old, sums), batch = now.memory, now.batch
        y, classes = jnp.where(batch.mask, batch.y, -1), sums.shape[1]
        features = _features(now.replace(weights=lax.stop_gradient(now.weights)), batch.x, y >= 0)
        features = lax.stop_gradient(features)
        present = jax.nn.one_hot(y, classes).any(0).sum()
        ranks = herding_ranks(features, y, classes, -(-size // jnp.maximum(present, 1)))
        buffer = old.offer_balanced(
            now.key, now.info, batch._replace(mask=ranks >= 0), 1 / (1 + ranks)
        )
        kept = _features(now, buffer.x, buffer.priority > EMPTY)
        sums = with_added(0 * sums, buffer.info.head, buffer.y, kept)
        return now.replace(memory=Exemplars(buffer, sums))

    def evaluated(weights: Weights, memory: Exemplars) -> Weights:
        return with_nearest_mean(weights, memory.sums)

    hooks: dict[str, Any] = {"examples": examples, "after_task": after_task, "evaluated": evaluated}
    return Part("exemplars", init=init, every_head=True, **hooks)


@recorded()
def binary_distillation(temperature: float = 1.0) -> Part:
    """The loss of `icarl`, in place of the usual one.

    Args:
        temperature: as for `icarl`.
    """
    require_positive("temperature", temperature)

    def init(now: Now) -> jax.Array:
        assert now.spec is not None
        require_a_head("icarl", now.spec, now.weights)
        return jnp.zeros(now.weights.heads["bias"].shape, bool)

    def present(now: Now) -> jax.Array:
        y = jnp.where(now.batch.mask, now.batch.y, -1)
        none = jnp.zeros(now.weights.heads["bias"].shape, bool)
        return none.at[now.info.head % len(none)].set(jax.nn.one_hot(y, none.shape[1]).any(0))

    def before_task(now: Now) -> Now:
        teacher = Teacher(now.weights._replace(frozen=now.frozen), now.memory & ~present(now))
        return now.replace(memory=teacher)

    def loss(now: Now, _: jax.Array) -> jax.Array:
        (teacher, is_old), info, logits = now.memory, now.batch_info, wide(now.outputs)
        before = wide(now.model.apply(teacher, info, now.batch.x))
        old = jax.nn.sigmoid(jnp.where(is_masked(before), 0, before) / now.hyper["temperature"])
        labels = jax.nn.one_hot(now.batch.y, logits.shape[1], dtype=logits.dtype)
        is_old = jnp.broadcast_to(is_old[info.head % len(is_old)], logits.shape)
        each = optax.sigmoid_binary_cross_entropy(logits, jnp.where(is_old, old, labels))
        summed = jnp.where(is_masked(logits), 0, each).sum(1)
        return masked_mean(summed, now.batch.mask & has_label(now.batch.y))

    def after_task(now: Now) -> Now:
        return now.replace(memory=now.memory.is_old | present(now))

    return Part(
        "distillation",
        {"temperature": temperature},
        init,
        before_task,
        loss=loss,
        after_task=after_task,
        every_head=True,
    )


@composed_learner
def icarl(
    model: Model, *, buffer_size: int = 2000, temperature: float = 1.0, **training: Any
) -> PlainLearner:
    """Trains on each task with its exemplars, and predicts the class whose exemplars are nearest.

    The loss is a binary cross-entropy for each class. Its target is the label for the task's own
    classes, and what the model said before the task for earlier ones. Classes share the buffer
    equally, and fill their shares by herding.

    Args:
        model: the network to train.
        buffer_size: how many exemplars are kept.
        temperature: divides the earlier model's outputs, and so softens the targets.

    >>> from jaxcl.models import mlp
    >>> icarl(mlp([400, 400]), buffer_size=2000, min_steps=2000).name
    'icarl'
    """
    parts = herded_exemplars(buffer_size), binary_distillation(temperature)
    return compose(model, *parts, name="icarl", **training)
