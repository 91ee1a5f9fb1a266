"""Loops over a batch in which padding changes no result."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxcl import prng
from jaxcl.learners.loops import repeat
from jaxcl.types import Batch, Key, Numeric, Tree


def masked_mean(values: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def row_keys(key: Key, rows: int) -> Key:
    """A key for each row, the same however many rows follow."""
    return jax.vmap(prng.fold_in, (None, 0))(key, jnp.arange(rows))


def shuffled_rows(key: Key, mask: jax.Array) -> jax.Array:
    """The rows in random order, with the padding last."""
    ranks = jax.vmap(jax.random.bits)(row_keys(prng.unrolled(key), len(mask))) >> 1
    return jnp.argsort(jnp.where(mask, ranks, jnp.uint32(2**31)))


def rows_of(tree: Tree, rows: jax.Array) -> Tree:
    """Each array's `rows`, which must exist. XLA copies an image faster as one row than as many."""

    def of_leaf(x: jax.Array) -> jax.Array:
        flat = jnp.asarray(x).reshape(len(x), math.prod(x.shape[1:]))
        return flat.at[rows].get(wrap_negative_indices=False).reshape(*rows.shape, *x.shape[1:])

    return jax.tree.map(of_leaf, tree)


def count_minibatches(rows: Numeric, size: int) -> Numeric:
    return (rows + size - 1) // size


def fold_minibatches(
    step: Callable[[jax.Array, Tree, Batch], Tree],
    carry: Tree,
    batch: Batch,
    order: jax.Array,
    rows: jax.Array,
    size: int,
) -> Tree:
    """Folds `step(index, carry, minibatch)` over the first `rows` entries of `order`.

    The last minibatch may be short, and is then masked. No example is dropped.
    """

    def body(index: jax.Array, carry: Tree) -> Tree:
        places = index * size + jnp.arange(size)
        # Padding may hold anything, even NaN. Real rows stand in, which batch statistics can use.
        chosen = order[places % jnp.maximum(rows, 1)]
        x, y = rows_of((batch.x, batch.y), chosen)
        return step(index, carry, Batch(x, y, places < rows))

    return repeat(count_minibatches(rows, size), count_minibatches(len(order), size), body, carry)
