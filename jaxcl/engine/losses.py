"""The certified loss of a predictor on a batch."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.errors import InputError
from jaxcl.types import Loss

EXAMPLES_AT_ONCE = 256
CLIPPED = "clipped_losses"
"""The metric that counts them in a task's sample, for any loss but 0-1."""


def _misclassified(logits: jax.Array, y: jax.Array) -> jax.Array:
    return logits.argmax(-1) != y


ZERO_ONE = Loss(_misclassified, 1.0, "0-1")


def example_losses(
    loss: Loss, predict: Callable[[jax.Array], jax.Array], x: jax.Array, y: jax.Array
) -> jax.Array:
    """Each example's loss, in [0, `loss.range`]. One that is not finite counts in full."""
    return losses_and_clips(loss, predict, x, y)[0]


def losses_and_clips(
    loss: Loss, predict: Callable[[jax.Array], jax.Array], x: jax.Array, y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`example_losses`, and which of them lay outside the range."""

    # Each example is predicted alone, so that batch statistics cannot carry the sample around
    # the KL. `vmap` puts the batch back together.
    def one(x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        outputs = predict(x[None])
        value = jnp.asarray(loss.function(outputs, y[None]), jnp.float32)
        if value.shape != (1,):
            raise InputError(
                f"the loss {loss.name!r} must give one value per example, but for a batch of one "
                f"it gave the shape {value.shape}. Do not average it."
            )
        finite = jnp.isfinite(outputs).all() & jnp.isfinite(value[0])
        clipped = (value[0] < 0) | (value[0] > loss.range)
        return jnp.where(finite, jnp.clip(value[0], 0, loss.range), loss.range), clipped

    if len(y) == 0:
        return jnp.zeros(0, jnp.float32), jnp.zeros(0, bool)
    # Equal blocks, since a shorter last one would be compiled a second time.
    blocks = -(-len(y) // EXAMPLES_AT_ONCE)
    size = -(-len(y) // blocks)
    rows = jnp.minimum(jnp.arange(blocks * size), len(y) - 1).reshape(blocks, size)
    # A GPU would otherwise round the products to TF32.
    with jax.default_matmul_precision("highest"):
        losses, clips = lax.map(lambda block: jax.vmap(one)(x[block], y[block]), rows)
    return losses.ravel()[: len(y)], clips.ravel()[: len(y)]
