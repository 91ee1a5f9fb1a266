"""Averaged gradient episodic memory (Chaudhry et al., 2019)."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcl.learners.buffers import buffered
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.part import Now, Part
from jaxcl.learners.training import key_for
from jaxcl.models.heads import in_training
from jaxcl.models.pytrees import typed_like
from jaxcl.options import recorded
from jaxcl.outputs import wide
from jaxcl.types import Model, PlainLearner, Weights


def _dot(one: Weights, other: Weights) -> jax.Array:
    return optax.tree.sum(jax.tree.map(lambda a, b: wide(a) * wide(b), one, other))


@recorded()
def project_gradients(size: int = 1000, *, batch_size: int | None = None) -> Part:
    """The buffer of `agem`, and its projection.

    Args:
        size: the `buffer_size` of `agem`.
        batch_size: old examples in each step. By default, as many as new ones.
    """
    part = buffered("agem", size, batch_size, every_step=False)

    def gradients(now: Now, gradient: Weights) -> Weights:
        assert part.replay is not None
        old = part.replay(now)
        x, key = now.training.augmented(now.key, old.x), key_for("dropout", now.key)

        def old_loss(weights: Weights) -> jax.Array:
            weights = weights._replace(frozen=now.frozen)
            outputs, _ = in_training(now.model, weights, old.info, x, key)
            return now.training.mean_loss(outputs, old.y)

        reference = jax.grad(old_loss)(now.weights)
        overlap, length = _dot(gradient, reference), _dot(reference, reference)
        conflicts = (overlap < 0) & (length > 0) & (now.memory.filled > 0)
        share = jnp.where(conflicts, overlap / jnp.where(conflicts, length, 1), 0)
        projected = jax.tree.map(lambda g, r: g - share * r, gradient, reference)
        return typed_like(projected, gradient)

    return part._replace(replay=None, gradients=gradients)


@composed_learner
def agem(
    model: Model, *, buffer_size: int = 1000, replay_batch_size: int | None = None, **training: Any
) -> PlainLearner:
    """Steps along g − min(0, g·r) r / ‖r‖², which to first order raises no loss on the past.

    g is the minibatch's gradient, and r is that of a batch from a uniform sample of the earlier
    tasks.

    Args:
        model: the network to train.
        buffer_size: how many old examples are kept.
        replay_batch_size: old examples in each step. By default, as many as new ones.

    >>> from jaxcl.models import mlp
    >>> agem(mlp([100, 100]), buffer_size=500, replay_batch_size=128).name
    'agem'
    """
    part = project_gradients(buffer_size, batch_size=replay_batch_size)
    return compose(model, part, **training)
