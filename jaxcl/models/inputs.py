"""A batch of inputs, which is an array or a pytree of them, as networks take it."""

import math

import jax
import jax.numpy as jnp

from jaxcl.errors import InputError
from jaxcl.outputs import shapes_for
from jaxcl.types import Spec, Tree


def count_rows(x: Tree) -> int:
    return len(jax.tree.leaves(x)[0])


def with_pixels_scaled(x: Tree) -> Tree:
    """Pixels go to [0, 1]. The scale is a constant, so no statistic of the data leaks in."""
    return jax.tree.map(
        lambda leaf: leaf.astype(jnp.float32) / 255 if leaf.dtype == jnp.uint8 else leaf, x
    )


def as_float(x: jax.Array) -> jax.Array:
    x = with_pixels_scaled(x)
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(jnp.float32)


def require_one_array(x: Tree, user: str) -> None:
    if not hasattr(x, "shape"):
        raise InputError(
            f"{user} needs inputs that are one array, not a {type(x).__name__} of them. Pass on "
            "the array that it should read."
        )


def positions_in(spec: Spec) -> tuple[int, ...]:
    """The shape of the targets' positions, if the inputs have a vector for each. Otherwise ()."""
    wanted = (leaf.shape[:-1] for leaf in jax.tree.leaves(shapes_for(spec)))
    given = [leaf.shape[1:-1] for leaf in jax.tree.leaves(jax.eval_shape(spec.padding).x)]
    shared = (shape for shape in wanted if any(shape == own[: len(shape)] for own in given))
    return max(shared, key=len, default=())


def flattened(x: Tree, positions: tuple[int, ...] = ()) -> jax.Array:
    """All inputs side by side as floats, of shape (rows, *positions, features).

    An array that does not run along the positions is repeated at each.
    """

    def of_leaf(leaf: jax.Array) -> jax.Array:
        is_along = leaf.shape[1 : 1 + len(positions)] == positions
        own = positions if is_along else (1,) * len(positions)
        width = math.prod(leaf.shape[1:]) // math.prod(own)
        leaf = as_float(leaf).reshape(len(leaf), *own, width)
        return jnp.broadcast_to(leaf, (len(leaf), *positions, width))

    return jnp.concatenate(list(map(of_leaf, jax.tree.leaves(x))), axis=-1)
