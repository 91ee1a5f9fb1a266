"""Hyperparameters that are one number, or a `Weights` of numbers or arrays: one for each layer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.errors import InputError, require_positive
from jaxcl.types import Tree, Weights


def require_positive_weights(name: str, value: Any, *, or_zero: bool = False) -> None:
    if not isinstance(value, Weights):
        require_positive(name, value, or_zero=or_zero)
        return
    for leaf in jax.tree.leaves(value):
        if not isinstance(leaf, jax.core.Tracer) and np.size(leaf):
            for extreme in (np.min(leaf), np.max(leaf)):
                require_positive(name, extreme, or_zero=or_zero)


def require_share(name: str, value: float, *, or_one: bool = True) -> None:
    require_positive(name, value, or_zero=True)
    if not isinstance(value, jax.core.Tracer) and (value > 1 or (value == 1 and not or_one)):
        fault = "above 1" if or_one else "not below 1"
        raise InputError(f"{name} is a share, and {value} is {fault}: write 20% as 0.2.")


def is_zero(value: Any) -> bool:
    """Whether it is known to be, which a traced number is not."""
    return not isinstance(value, Weights | jax.core.Tracer) and value == 0


def for_each_weight(value: Any, tree: Tree) -> Tree:
    """`value` for each leaf of `tree`. A `Weights` of values must be a prefix of those in `tree`.

    Any other leaf, such as a Gaussian head's, then gets the mean of the values.
    """
    if not isinstance(value, Weights):
        return jax.tree.map(lambda _: value, tree)

    def on_node(node: Any) -> Any:
        if not isinstance(node, Weights):
            return jnp.stack(list(map(jnp.mean, jax.tree.leaves(value)))).mean()
        try:
            spread = Weights(*map(jax.tree.broadcast, value[:2], node[:2]))
            jax.tree.map(_require_fitting, spread, node._replace(frozen=None))
        except ValueError as error:
            raise InputError(
                "a hyperparameter's Weights do not fit the model's, whose shapes are "
                f"{jax.tree.map(jnp.shape, node[:2])!s:.300}. See program.initial_weights()."
            ) from error
        return spread

    return jax.tree.map(on_node, tree, is_leaf=lambda node: isinstance(node, Weights))


def _require_fitting(value: Any, weight: jax.Array) -> None:
    if np.broadcast_shapes(jnp.shape(value), weight.shape) != weight.shape:
        raise ValueError("it is larger than its weight")


def shaped_like(value: Any, tree: Tree) -> Tree:
    """`for_each_weight`, as arrays of the leaves' shapes and types."""
    return jax.tree.map(
        lambda each, leaf: jnp.broadcast_to(jnp.asarray(each, leaf.dtype), leaf.shape),
        for_each_weight(value, tree),
        tree,
    )


def times(value: Any, tree: Tree) -> Tree:
    return jax.tree.map(
        lambda each, leaf: leaf * (jnp.broadcast_to(each, leaf.shape) if jnp.ndim(each) else each),
        for_each_weight(value, tree),
        tree,
    )
