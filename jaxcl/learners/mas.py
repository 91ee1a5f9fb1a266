"""Memory aware synapses (Aljundi et al., 2018)."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcl.errors import require_count, require_positive
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.importance import GRADIENTS_AT_ONCE, importances, quadratic_penalty
from jaxcl.learners.minibatches import fold_minibatches, shuffled_rows
from jaxcl.learners.part import Now, Part
from jaxcl.options import recorded
from jaxcl.outputs import squared_distance, wide
from jaxcl.types import Batch, Model, PlainLearner, Weights


def _sensitivity(now: Now, together: int) -> Weights:
    """Σ |∇ Σ ‖f(x)‖²| / n, where each inner sum is over `together` of the task's n examples."""
    together, rows = min(together, len(now.batch.mask)), now.batch.mask.sum()
    at_once = max(GRADIENTS_AT_ONCE // together, 1)

    def squared_outputs(weights: Weights, some: Batch) -> jax.Array:
        outputs = now.predict(some.x, weights=weights)
        squares, _ = squared_distance(outputs, optax.tree.zeros_like(outputs), some.y)
        return jnp.where(some.mask, squares, 0).sum()

    def add(_: jax.Array, total: Weights, batch: Batch) -> Weights:
        apart = jax.tree.map(lambda leaf: leaf.reshape(at_once, together, *leaf.shape[1:]), batch)
        gradients = jax.vmap(jax.grad(squared_outputs), (None, 0))(now.weights, apart)
        return jax.tree.map(lambda sum_, each: sum_ + sum(abs(wide(each))), total, gradients)

    order, zeros = shuffled_rows(now.key, now.batch.mask), importances(now.weights)
    total = fold_minibatches(add, zeros, now.batch, order, rows, at_once * together)
    return jax.tree.map(lambda sum_: sum_ / jnp.maximum(rows, 1), total)


@recorded()
def sensitivity_penalty(strength: float = 1.0, *, batch_size: int = 1) -> Part:
    """The penalty of `mas`. Its memory is Ω, and during a task the first weights too.

    Args:
        strength: as for `mas`.
        batch_size: the `importance_batch_size` of `mas`.
    """
    require_positive("strength", strength, or_zero=True)
    require_count("importance_batch_size", batch_size)

    def after_task(now: Now) -> Now:
        omega, _ = now.memory
        return now.replace(memory=jax.tree.map(jnp.add, omega, _sensitivity(now, batch_size)))

    return Part(
        "mas",
        {"strength": strength},
        init=lambda now: importances(now.weights),
        before_task=lambda now: now.replace(memory=(now.memory, now.weights)),
        penalty=lambda now: now.hyper["strength"] * quadratic_penalty(now.weights, *now.memory),
        after_task=after_task,
    )


@composed_learner
def mas(
    model: Model, *, strength: float = 1.0, importance_batch_size: int = 1, **training: Any
) -> PlainLearner:
    """Adds strength · Σ Ω (w − w_previous)² to the loss.

    Each task adds to Ω the mean over its inputs of |∂‖f(x)‖² / ∂w|, where f gives the outputs that
    are not masked. Much published code averages the gradient over a batch before it takes the size,
    which is faster and gives less: `importance_batch_size` does that.

    Args:
        model: the network to train.
        strength: the penalty's weight.
        importance_batch_size: examples in each gradient that estimates importance.

    >>> from jaxcl.models import mlp
    >>> mas(mlp([100]), strength=0.5, importance_batch_size=128).hyper["strength"]
    0.5
    """
    penalty = sensitivity_penalty(strength, batch_size=importance_batch_size)
    return compose(model, penalty, **training)
