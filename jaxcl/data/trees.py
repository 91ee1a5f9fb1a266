"""Inputs and targets that are dicts of arrays, in JAX's order of leaves, but without JAX."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxcl.types import Tree


def named_leaves(tree: Tree, name: str) -> dict[str, Any]:
    """Each array, under the expression that picks it from a tree called `name`."""
    found: dict[str, Any] = {}
    map_named_leaves(found.setdefault, tree, name)
    return found


def leaves(tree: Tree) -> list[Any]:
    return list(named_leaves(tree, "").values())


def map_named_leaves(function: Callable[[str, Any], Any], tree: Tree, name: str) -> Tree:
    if not isinstance(tree, Mapping):
        return function(name, tree)
    return {key: map_named_leaves(function, tree[key], f"{name}[{key!r}]") for key in sorted(tree)}


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    if not isinstance(tree, Mapping):
        return function(tree, *others)
    return {
        key: map_leaves(function, tree[key], *(other[key] for other in others))
        for key in sorted(tree)
    }
