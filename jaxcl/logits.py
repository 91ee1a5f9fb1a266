"""Logits over so many classes that they are worked out a block of positions at a time."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxcl.errors import InputError
from jaxcl.types import Tree

LOGITS_AT_ONCE = 2**24


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Logits:
    """`features @ table.T`, which a model may give in place of that product.

    `jnp.asarray` multiplies them out.
    """

    features: jax.Array
    """(rows, *positions, width)"""
    table: jax.Array
    """(classes, width)"""

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.features.shape[:-1], len(self.table)

    @property
    def ndim(self) -> int:
        return self.features.ndim

    def __getitem__(self, rows: Any) -> "Logits":
        return Logits(self.features[rows], self.table)

    def __jax_array__(self) -> jax.Array:
        return self.features @ self.table.T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.__jax_array__(), dtype)


def is_factored(node: Tree) -> bool:
    return isinstance(node, Logits)


def whole(outputs: Tree) -> Tree:
    """The outputs as arrays."""
    return jax.tree.map(lambda z: jnp.asarray(z), outputs, is_leaf=is_factored)


def require_whole(outputs: Tree) -> Tree:
    if is_factored(outputs):
        raise InputError(
            "this method needs all the logits at once, and a language model has too many. Use sgd, "
            "replay, ewc, lwf or olora."
        )
    return outputs


def by_position(function: Callable[..., Tree], logits: Sequence[Any], *others: jax.Array) -> Tree:
    """`function(*logits, *others)`, where that treats each position by itself.

    `others` have a value for each position, as has every result.
    """
    if not is_factored(logits[0]):
        return function(*logits, *others)

    def on_block(features: Sequence[jax.Array], others: Sequence[jax.Array]) -> Tree:
        pairs = zip(features, logits, strict=True)
        return function(*(some @ each.table.T for some, each in pairs), *others)

    return _in_blocks(on_block, logits[0], [each.features for each in logits], others)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def smooth_by_position(loss: Callable[..., jax.Array], logits: Logits, y: jax.Array) -> jax.Array:
    """`by_position`, for a loss whose gradient should not have to work the logits out again."""
    return by_position(loss, [logits], y)


@functools.partial(smooth_by_position.defjvp, symbolic_zeros=True)
def _with_slopes(loss: Callable[..., jax.Array], primals: Tree, tangents: Tree) -> Tree:
    (logits, y), (change, _) = primals, tangents
    if not isinstance(change.table, SymbolicZero):
        moved = change.features
        moved = jnp.zeros_like(logits.features) if isinstance(moved, SymbolicZero) else moved
        change = Logits(moved, change.table)
        return jax.jvp(lambda own: by_position(loss, [own], y), (logits,), (change,))

    # A position's loss depends on its own features alone, so one pass back gives every slope.
    def on_block(features: jax.Array, y: jax.Array) -> Tree:
        values, back = jax.vjp(lambda own: loss(own @ logits.table.T, y), features)
        return values, back(jnp.ones_like(values))[0]

    values, slopes = _in_blocks(on_block, logits, logits.features, y)
    return values, (slopes * change.features).sum(-1)


def _in_blocks(function: Callable[..., Tree], like: Logits, *arguments: Tree) -> Tree:
    *positions, classes = like.shape
    count = math.prod(positions)
    flat = jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[len(positions) :]), arguments)
    if (blocks := -(-count // max(LOGITS_AT_ONCE // classes, 1))) < 2:
        results = function(*flat)
    else:
        # Equal blocks, since a shorter last one would be compiled a second time.
        places = jnp.minimum(jnp.arange(blocks * -(-count // blocks)), count - 1)
        stacked = jax.tree.map(lambda leaf: leaf[places.reshape(blocks, -1)], flat)
        results = lax.map(jax.checkpoint(lambda some: function(*some), prevent_cse=False), stacked)
        results = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)
    return jax.tree.map(lambda leaf: leaf.reshape(*positions, *leaf.shape[1:]), results)
