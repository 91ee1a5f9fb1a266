"""What lets the same code run on the host and inside a user's `jit`, `grad` or `shard_map`."""

from typing import Any, TypeVar

import jax
import numpy as np

from jaxcl.bounds.numerics import namespace
from jaxcl.errors import InputError, require_positive

Tree = TypeVar("Tree")


def is_traced(*trees: Any) -> bool:
    return namespace(trees) is not np


def continuous(name: str, value: Any, *, or_zero: bool = False) -> Any:
    """A positive setting, once checked. A traced one has no value yet, and must be a scalar."""
    if is_traced(value):
        if np.ndim(value):
            raise InputError(
                f"{name} must be one number, not an array of shape {np.shape(value)}. "
                "Use `jax.vmap` for several."
            )
        return value
    if isinstance(value, jax.Array | np.ndarray) and not value.ndim:
        value = value.item()
    require_positive(name, value, or_zero=or_zero)
    return value


def check_field(owner: Any, name: str, *, or_zero: bool = False) -> None:
    """`continuous`, for a field of a frozen dataclass, which stays hashable unless it is traced."""
    object.__setattr__(owner, name, continuous(name, getattr(owner, name), or_zero=or_zero))


def root(square: Any) -> Any:
    """The square root. Its slope at 0 is taken as 0, since infinity would make every slope NaN."""
    xp = namespace(square)
    if xp is np:
        return np.sqrt(square)
    return xp.where(square == 0, 0, xp.sqrt(xp.where(square == 0, 1, square)))


def vary_with(tree: Tree, *inputs: Any) -> Tree:
    """Under `shard_map`, marks `tree` as differing between devices wherever an input does.

    A scan's carry must be marked from the start. And the gradient with respect to an unmarked
    position would be summed over the devices, which would couple their chains.
    """

    def axes(leaf: Any) -> frozenset[str]:
        return jax.typeof(leaf).manual_axis_type.varying if is_traced(leaf) else frozenset()

    needed = frozenset[str]().union(*map(axes, jax.tree.leaves((tree, inputs))))
    return jax.tree.map(
        lambda leaf: jax.lax.pcast(leaf, tuple(sorted(needed - axes(leaf))), to="varying"), tree
    )
