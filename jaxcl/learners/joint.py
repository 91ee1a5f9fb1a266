"""Joint training on every example so far: the ceiling that continual methods are held against."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.errors import InputError, require_count
from jaxcl.learners.buffers import MAX_SIZE, Recent
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.gdumb import from_scratch
from jaxcl.learners.part import Examples, Now, Part
from jaxcl.options import recorded
from jaxcl.types import Model, PlainLearner


def _capacity(size: int | None, needed: int | None) -> int:
    if (capacity := needed if size is None else size) is None:
        raise InputError(
            "joint must hold every example, and this stream does not say how many will come. Give "
            "buffer_size, or use gdumb."
        )
    if needed is not None and needed > min(capacity, MAX_SIZE):
        raise InputError(
            f"joint must hold every example, and this stream has up to {needed:,}, more than "
            f"its buffer's {min(capacity, MAX_SIZE):,}. Leave buffer_size out, or use fewer tasks, "
            "or gdumb."
        )
    return capacity


@recorded()
def all_examples(size: int | None = None, *, train_from: int = 1) -> Part:
    """Trains on all the examples so far, in place of the task's own.

    Args:
        size: the `buffer_size` of `joint`.
        train_from: as for `joint`.
    """
    require_count("buffer_size", 1 if size is None else size, maximum=MAX_SIZE)
    require_count("train_from", train_from, maximum=MAX_SIZE)

    def init(now: Now) -> Recent:
        assert now.spec is not None
        return Recent.empty(_capacity(size, now.spec.most_examples), now.spec)

    def store(now: Now) -> Now:
        # Where `init` could not tell, the run stops as if it had diverged.
        fits = now.memory.filled + now.batch.mask.sum() <= now.memory.size
        weights = jax.tree.map(lambda leaf: jnp.where(fits, leaf, jnp.nan), now.weights)
        return now.replace(weights=weights, memory=now.memory.add(now.info, now.batch))

    def examples(now: Now) -> tuple[Examples, jax.Array]:
        x, y, info, filled, _ = now.memory
        is_due = now.info.number + 1 >= train_from
        return Examples(x, y, info), (jnp.arange(now.memory.size) < filled) & is_due

    part = Part("joint", init=init, before_task=store, examples=examples, every_head=True)
    return part._replace(counts_tasks=train_from > 1)


@composed_learner
def joint(
    model: Model,
    *,
    buffer_size: int | None = None,
    train_from: int = 1,
    reset_optimizer: bool = True,
    **training: Any,
) -> PlainLearner:
    """After each task, trains a new model on Σ_s loss(task s), over all the tasks so far.

    Its buffer is made once, by default with room for the whole stream, and a stream that may not
    fit is refused. T tasks cost as much as T²/2 do for `sgd`. If only the last model matters, set
    `train_from=T`: earlier tasks then only fill the buffer.

    Args:
        model: the network to train.
        buffer_size: how many old examples there is room for. By default, all.
        train_from: tasks before this one only fill the buffer.
        reset_optimizer: starts each new model with a fresh optimiser state.

    >>> from jaxcl.models import mlp
    >>> joint(mlp([100, 100]), train_from=20).name
    'joint'
    """
    parts = from_scratch(), all_examples(buffer_size, train_from=train_from)
    training |= {"reset_optimizer": reset_optimizer}
    return compose(model, *parts, name="joint", **training)
