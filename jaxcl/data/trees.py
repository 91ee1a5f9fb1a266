"""Inputs and targets that are dicts of arrays, in JAX's order of leaves, but without JAX."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxcl.types import Tree


def named_leaves(tree: Tree, name: str) -> dict[str, Any]:
    """Each array, under the expression that picks it from a tree called `name`."""
    if not isinstance(tree, Mapping):
        return {name: tree}
    below = (named_leaves(tree[key], f"{name}[{key!r}]") for key in sorted(tree))
    return {path: leaf for each in below for path, leaf in each.items()}


def leaves(tree: Tree) -> list[Any]:
    return list(named_leaves(tree, "").values())


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    if not isinstance(tree, Mapping):
        return function(tree, *others)
    return {
        key: map_leaves(function, tree[key], *(other[key] for other in others))
        for key in sorted(tree)
    }
