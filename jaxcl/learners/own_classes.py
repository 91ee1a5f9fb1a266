"""A loss among the classes that new examples have, so that it pushes no old class down."""

import jax
import jax.numpy as jnp

from jaxcl.learners.part import Now, Part
from jaxcl.options import recorded
from jaxcl.outputs import are_classes, masked


def classes_in(now: Now) -> jax.Array:
    """A mask of those in `now.batch`."""
    (_, y, mask), classes = now.batch, len(now.info.classes)
    labels = jnp.where(mask[:, None], y.reshape(len(y), -1).astype(int), -1)
    return jnp.zeros(classes, bool).at[labels].set(True, wrap_negative_indices=False)


def among(now: Now, allowed: jax.Array, given: jax.Array) -> jax.Array:
    """The `given` loss, as it is among these classes. What other parts have added to it stays."""
    (_, y, mask), mean_loss = now.batch, now.training.mean_loss
    return (
        given + mean_loss(masked(now.outputs, allowed), y, mask) - mean_loss(now.outputs, y, mask)
    )


@recorded()
def own_classes() -> Part:
    """Trains among the classes that the task's examples have. Other targets are left as they are.

    Under `online` they are those met so far in the task, or without boundaries, in the minibatch.
    """

    def init(now: Now) -> jax.Array | None:
        has_classes = hasattr(now.batch.y, "ndim") and are_classes(now.batch.y)
        return classes_in(now) if has_classes else None

    def loss(now: Now, given: jax.Array) -> jax.Array:
        return given if now.memory is None else among(now, now.memory | classes_in(now), given)

    def after_step(now: Now) -> Now:
        return now if now.memory is None else now.replace(memory=now.memory | classes_in(now))

    return Part(
        "own_classes",
        init=init,
        before_task=lambda now: now.replace(memory=init(now)),
        loss=loss,
        after_step=after_step,
    )
