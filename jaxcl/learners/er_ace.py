"""Experience replay with an asymmetric cross-entropy (Caccia et al., 2022)."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.learners.buffers import buffered
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.own_classes import among, classes_in
from jaxcl.learners.part import Now, Part
from jaxcl.options import recorded
from jaxcl.outputs import require_classes
from jaxcl.types import Model, PlainLearner


@recorded()
def asymmetric_replay(size: int = 1000, *, batch_size: int | None = None) -> Part:
    """The buffer of `er_ace`, and its loss.

    Args:
        size: the `buffer_size` of `er_ace`.
        batch_size: old examples in each step. By default, as many as new ones.
    """

    def loss(now: Now, given: jax.Array) -> jax.Array:
        require_classes(now.batch.y, "er_ace", one_each=False)
        old = now.training.mean_loss(now.replayed_outputs, now.replayed.y)
        return among(now, classes_in(now), given) + jnp.where(now.memory.filled > 0, old, 0)

    return buffered("er_ace", size, batch_size, every_step=True)._replace(loss=loss)


@composed_learner
def er_ace(
    model: Model, *, buffer_size: int = 1000, replay_batch_size: int | None = None, **training: Any
) -> PlainLearner:
    """Minimises loss(new batch, among its own classes) + loss(replayed batch, among all so far).

    New examples then never push the old classes' logits down. Every step offers its examples to the
    reservoir.

    Args:
        model: the network to train.
        buffer_size: how many old examples are kept.
        replay_batch_size: old examples in each step. By default, as many as new ones.

    >>> from jaxcl.models import mlp
    >>> er_ace(mlp([100, 100]), buffer_size=500, batch_size=10).name
    'er_ace'
    """
    part = asymmetric_replay(buffer_size, batch_size=replay_batch_size)
    return compose(model, part, **training)
