"""The certified loss of a predictor on a batch."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxcl.errors import InputError
from jaxcl.logits import LOGITS_AT_ONCE
from jaxcl.losses import soft_error
from jaxcl.outputs import are_alike, are_classes, are_finite, has_label, without_missing_slopes
from jaxcl.precision import in_full_precision
from jaxcl.types import Loss, TaskInfo, Tree

EXAMPLES_AT_ONCE = 256
CLIPPED = "clipped_losses"
"""The metric that counts them in a task's sample, for any loss but 0-1."""
UNSCORED = "unscored_losses"
"""The metric that counts those that are full for want of a label or a finite value."""
VARIANCE = "loss_spread"
"""The metric that has the variance of a sample's losses, for the bound that adapts to it."""


class Measured(NamedTuple):
    """For each example."""

    losses: jax.Array
    clipped: jax.Array
    unscored: jax.Array


def count_outputs(y: Tree, classes: int) -> int:
    """How many values a model gives for each example of a batch with these targets."""
    sizes = (
        math.prod(z.shape[1:]) * (classes if are_classes(z) else 1) for z in jax.tree.leaves(y)
    )
    return max(sum(sizes), 1)


@in_full_precision
def measure(
    loss: Loss, predict: Callable[..., Tree], info: TaskInfo | None, x: Tree, y: Tree
) -> Measured:
    """The losses of `predict(info, x)`, in [0, `loss.range`]. One that is not finite is full.

    `info` is one for all examples, or has a row for each.
    """
    is_mixed = info is not None and jnp.ndim(info.number) > 0
    examples, count = (x, y, info if is_mixed else None), len(jax.tree.leaves(y)[0])

    # Each example is predicted alone, so that batch statistics cannot carry the sample around
    # the KL. `vmap` puts the batch back together.
    def one(x: Tree, y: Tree, own: TaskInfo | None) -> Measured:
        x, y = jax.tree.map(lambda leaf: leaf[None], (x, y))
        outputs = without_missing_slopes(predict(own if is_mixed else info, x), y)
        value = jnp.asarray(loss.function(outputs, y), jnp.result_type(float))
        if value.shape != (1,):
            raise InputError(
                f"the loss {loss.name!r} must give one value per example, but for a batch of one "
                f"it gave the shape {value.shape}. Average over an example's positions, and not "
                "over the batch."
            )
        is_scored = (has_label(y) & are_finite(outputs, y) & jnp.isfinite(value))[0]
        clipped = (value[0] < 0) | (value[0] > loss.range)
        value = _never_flat(loss, value, outputs, y)[0]
        full = ~is_scored | (value > loss.range)
        value = jnp.where(full, loss.range, jnp.where(value < 0, 0, value))
        return Measured(value, clipped, ~is_scored)

    def block(rows: jax.Array) -> Measured:
        return jax.vmap(one)(*jax.tree.map(lambda leaf: leaf[rows], examples))

    if count == 0:
        return Measured(jnp.zeros(0), jnp.zeros(0, bool), jnp.zeros(0, bool))
    outputs = count_outputs(y, 1 if info is None else info.classes.shape[-1])
    at_once = min(max(LOGITS_AT_ONCE // outputs, 1), EXAMPLES_AT_ONCE)
    if (blocks := -(-count // at_once)) == 1:
        return jax.vmap(one)(*examples)
    # Equal blocks, since a shorter last one would be compiled a second time.
    rows = jnp.minimum(jnp.arange(blocks * -(-count // blocks)), count - 1).reshape(blocks, -1)
    return Measured(*(leaf.ravel()[:count] for leaf in lax.map(block, rows)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _never_flat(loss: Loss, value: jax.Array, outputs: Tree, y: Tree) -> jax.Array:
    return value


@functools.partial(_never_flat.defjvp, symbolic_zeros=True)
def _own_slope_or_soft_errors(loss: Loss, primals: Tree, tangents: Tree) -> Tree:
    (value, outputs, y), (slope, change, _) = primals, tangents
    if not _is_zero(slope) or all(map(_is_zero, jax.tree.leaves(change))):
        return value, slope
    if not (are_classes(y) and are_alike(outputs, y)):
        raise InputError(f"the loss {loss.name!r} has no gradient. Differentiate a smooth one.")
    warnings.warn(
        f"the loss {loss.name!r} has no gradient, so that of jaxcl.losses.soft_error() stands in. "
        "For an exact gradient, give the program a smooth loss.",
        stacklevel=1,
    )
    change = jax.tree.map(lambda z, by: jnp.zeros_like(z) if _is_zero(by) else by, outputs, change)
    slope = jax.jvp(lambda logits: soft_error().function(logits, y), (outputs,), (change,))[1]
    return value, loss.range * slope.astype(value.dtype)


def _is_zero(tangent: Tree) -> bool:
    return isinstance(tangent, SymbolicZero)
