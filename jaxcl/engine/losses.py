"""The certified loss of a predictor on a batch."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxcl.errors import InputError
from jaxcl.losses import soft_error
from jaxcl.precision import in_full_precision
from jaxcl.types import Loss, TaskInfo, Tree

EXAMPLES_AT_ONCE = 256
CLIPPED = "clipped_losses"
"""The metric that counts them in a task's sample, for any loss but 0-1."""
UNSCORED = "unscored_losses"
"""The metric that counts those that are full for want of a label or a finite value."""


class Measured(NamedTuple):
    """For each example."""

    losses: jax.Array
    clipped: jax.Array
    unscored: jax.Array


def example_losses(
    loss: Loss, predict: Callable[[jax.Array], jax.Array], x: jax.Array, y: jax.Array
) -> jax.Array:
    """Each example's loss, in [0, `loss.range`]. One that is not finite counts in full."""
    return measure(loss, lambda _, x: predict(x), None, x, y).losses


@in_full_precision
def measure(
    loss: Loss, predict: Callable[..., jax.Array], info: TaskInfo | None, x: jax.Array, y: jax.Array
) -> Measured:
    """The losses of `predict(info, x)`. `info` is one for all examples, or has a row for each."""
    is_mixed = info is not None and jnp.ndim(info.number) > 0

    # Each example is predicted alone, so that batch statistics cannot carry the sample around
    # the KL. `vmap` puts the batch back together.
    def one(x: jax.Array, y: jax.Array, own: TaskInfo | None) -> Measured:
        outputs = predict(own if is_mixed else info, x[None])
        # A missing label's loss is full whatever is predicted, and its slope must not be NaN.
        outputs = jnp.where(jnp.isfinite(y).all(), outputs, lax.stop_gradient(outputs))
        value = jnp.asarray(loss.function(outputs, y[None]), jnp.result_type(float))
        if value.shape != (1,):
            raise InputError(
                f"the loss {loss.name!r} must give one value per example, but for a batch of one "
                f"it gave the shape {value.shape}. Do not average it."
            )
        finite = jnp.isfinite(outputs).all() & jnp.isfinite(value[0])
        clipped = (value[0] < 0) | (value[0] > loss.range)
        value = _never_flat(loss, value, outputs, y[None])[0]
        full = ~finite | (value > loss.range)
        value = jnp.where(full, loss.range, jnp.where(value < 0, 0, value))
        is_missing = (y < 0).any() if jnp.issubdtype(y.dtype, jnp.integer) else jnp.isnan(y).any()
        return Measured(value, clipped, ~finite | is_missing)

    def block(rows: jax.Array) -> Measured:
        chosen = jax.tree.map(lambda leaf: leaf[rows], (x, y, info if is_mixed else None))
        return jax.vmap(one)(*chosen)

    if len(y) == 0:
        return Measured(jnp.zeros(0), jnp.zeros(0, bool), jnp.zeros(0, bool))
    # Equal blocks, since a shorter last one would be compiled a second time.
    blocks = -(-len(y) // EXAMPLES_AT_ONCE)
    size = -(-len(y) // blocks)
    rows = jnp.minimum(jnp.arange(blocks * size), len(y) - 1).reshape(blocks, size)
    if blocks == 1:
        return jax.vmap(one)(x, y, info if is_mixed else None)
    return Measured(*(leaf.ravel()[: len(y)] for leaf in lax.map(block, rows)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _never_flat(loss: Loss, value: jax.Array, outputs: jax.Array, y: jax.Array) -> jax.Array:
    return value


@functools.partial(_never_flat.defjvp, symbolic_zeros=True)
def _own_slope_or_soft_errors(loss: Loss, primals: Tree, tangents: Tree) -> Tree:
    (value, outputs, y), (slope, change, _) = primals, tangents
    if not isinstance(slope, SymbolicZero) or isinstance(change, SymbolicZero):
        return value, slope
    if outputs.ndim != 2 or not jnp.issubdtype(y.dtype, jnp.integer):
        raise InputError(f"the loss {loss.name!r} has no gradient. Differentiate a smooth one.")
    warnings.warn(
        f"the loss {loss.name!r} has no gradient, so that of jaxcl.losses.soft_error() stands in. "
        "For an exact gradient, give the program a smooth loss.",
        stacklevel=1,
    )
    slope = jax.jvp(lambda logits: soft_error().function(logits, y), (outputs,), (change,))[1]
    return value, loss.range * slope.astype(value.dtype)
