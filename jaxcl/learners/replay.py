"""Experience replay from a reservoir (Chaudhry et al., 2019)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.errors import require_positive
from jaxcl.learners.buffers import buffered
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.part import Examples, Now, Part
from jaxcl.options import recorded
from jaxcl.types import Model, PlainLearner, Tree


@recorded()
def rehearse(
    size: int = 1000,
    *,
    weight: float = 1.0,
    every_step: bool = False,
    keep: Callable[[Now], Tree] | None = None,
    loss: Callable[[Tree, Examples], jax.Array] | None = None,
    batch_size: int | None = None,
) -> Part:
    """Joins each minibatch with as many examples from a `Reservoir` of `size` examples.

    The loss becomes (new + `weight` · old) / (1 + `weight`), of the two mean losses.

    Args:
        every_step: offers the buffer each minibatch, and not each task once it is over.
        keep: `keep(now)` gives anything to store beside the examples of `now.batch`, with a row for
            each, such as `now.outputs`. It comes back as their `extra`.
        loss: `loss(outputs, examples)` for each replayed example, in place of the training loss.
        batch_size: how many are replayed at each step, if not as many as a minibatch has.
    """
    require_positive("replay_weight", weight, or_zero=True)

    def mixed(now: Now, new: jax.Array) -> jax.Array:
        outputs, examples = now.replayed_outputs, now.replayed
        old = (
            loss(outputs, examples).mean() if loss else now.training.mean_loss(outputs, examples.y)
        )
        share = jnp.where(now.memory.filled > 0, now.hyper["replay_weight"], 0)
        return (new + share * old) / (1 + share)

    part = buffered("replay", size, batch_size, every_step=every_step, keep=keep)
    return part._replace(hyper={"replay_weight": weight}, loss=mixed)


@composed_learner
def replay(
    model: Model,
    *,
    buffer_size: int = 1000,
    replay_weight: float = 1.0,
    every_step: bool = False,
    replay_batch_size: int | None = None,
    **training: Any,
) -> PlainLearner:
    """Joins each minibatch with as many examples from a buffer of earlier tasks.

    The buffer is a uniform sample of all examples seen, refreshed after each task or, as in the
    paper, at `every_step`. The loss is the mean of the new examples' and, with `replay_weight`, the
    old ones'. Replayed examples train their own heads.

    Args:
        model: the network to train.
        buffer_size: how many old examples are kept.
        replay_weight: the weight of the old examples' loss.
        every_step: adds to the buffer at every step, and not only after a task.
        replay_batch_size: old examples in each step. By default, as many as new ones.

    >>> from jaxcl.models import mlp
    >>> replay(mlp([100]), buffer_size=500, replay_weight=2.0).hyper["replay_weight"]
    2.0
    """
    rehearsal = rehearse(
        buffer_size, weight=replay_weight, every_step=every_step, batch_size=replay_batch_size
    )
    return compose(model, rehearsal, **training)
