"""Finding, naming and casting the nodes of a pytree."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.types import Tree


def nodes_of(kind: Any, tree: Tree) -> list[Any]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def map_nodes(kind: type, function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Applies `function` to the nodes of that kind. Other leaves come from the last tree."""
    return jax.tree.map(
        lambda *nodes: function(*nodes) if isinstance(nodes[0], kind) else nodes[-1],
        tree,
        *others,
        is_leaf=lambda node: isinstance(node, kind),
    )


def places_of(tree: Tree) -> Tree:
    """Each leaf's place among the leaves."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, range(len(leaves)))


def path_name(path: Any) -> str:
    """Such as `Dense_0/kernel`."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def typed_like(tree: Tree, original: Tree) -> Tree:
    """A float32 hyperparameter promotes narrower weights, and a loop's carry must not change."""

    def cast(leaf: Any, like: Any) -> Any:
        is_float = jnp.issubdtype(jnp.result_type(like), jnp.floating)
        changed = is_float and jnp.result_type(leaf) != jnp.result_type(like)
        return jnp.asarray(leaf, jnp.result_type(like)) if changed else leaf

    return jax.tree.map(cast, tree, original)
