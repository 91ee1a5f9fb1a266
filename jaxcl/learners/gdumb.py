"""GDumb (Prabhu, Torr and Dokania, 2020): a balanced buffer, and training on it from scratch."""

from typing import Any

import jax

from jaxcl.errors import require_count
from jaxcl.learners.buffers import EMPTY, MAX_SIZE, Reservoir
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.part import Examples, Now, Part
from jaxcl.options import recorded
from jaxcl.types import Model, PlainLearner


@recorded()
def from_scratch() -> Part:
    """Starts every task from the run's first weights. Frozen ones stay as they are."""
    return Part(
        "scratch",
        init=lambda now: now.weights,
        before_task=lambda now: now.replace(weights=now.memory),
        every_head=True,
    )


@recorded()
def balanced_examples(size: int = 1000, *, train_from: int = 1) -> Part:
    """Trains on the buffer of `gdumb`, in place of the task's examples.

    Args:
        size: the `buffer_size` of `gdumb`.
        train_from: as for `gdumb`.
    """
    require_count("buffer_size", size, maximum=MAX_SIZE)
    require_count("train_from", train_from, maximum=MAX_SIZE)

    def store(now: Now) -> Now:
        return now.replace(memory=now.memory.offer_balanced(now.key, now.info, now.batch))

    def examples(now: Now) -> tuple[Examples, jax.Array]:
        x, y, info, priority, _ = now.memory
        return Examples(x, y, info), (priority > EMPTY) & (now.info.number + 1 >= train_from)

    return Part(
        "gdumb",
        init=lambda now: Reservoir.empty(size, now.info, now.batch),
        before_task=store,
        examples=examples,
        every_head=True,
        counts_tasks=train_from > 1,
    )


@composed_learner
def gdumb(
    model: Model,
    *,
    buffer_size: int = 1000,
    train_from: int = 1,
    epochs: int = 20,
    reset_optimizer: bool = True,
    **training: Any,
) -> PlainLearner:
    """After each task, trains a new model on a buffer alone, in which classes have equal shares.

    A class's examples are a uniform sample of those seen, and a rare class leaves its spare room to
    the others.

    Args:
        model: the network to train.
        buffer_size: how many old examples are kept.
        train_from: tasks before this one only fill the buffer.
        epochs: passes over the buffer.
        reset_optimizer: starts each new model with a fresh optimiser state.

    >>> from jaxcl.models import mlp
    >>> gdumb(mlp([400, 400]), buffer_size=4400, epochs=10).name
    'gdumb'
    """
    parts = from_scratch(), balanced_examples(buffer_size, train_from=train_from)
    training |= {"epochs": epochs, "reset_optimizer": reset_optimizer}
    return compose(model, *parts, name="gdumb", **training)
