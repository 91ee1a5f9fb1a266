"""LoRA adapters (Hu et al., 2021): a matrix W acts as W + BA."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from jaxcl.types import Key, Tree

DOWN, UP = "lora_a", "lora_b"
RANK_AXES = {DOWN: -2, UP: -1}


def new_adapter(key: Key, matrix: jax.Array, rank: int) -> dict[str, jax.Array]:
    """For a stack of matrices. B is 0, so it changes nothing yet."""
    *layers, outputs, inputs = matrix.shape
    down = jax.random.normal(key, (*layers, rank, inputs), matrix.dtype) / math.sqrt(inputs)
    return {DOWN: down, UP: jnp.zeros((*layers, outputs, rank), matrix.dtype)}


def merged(frozen: Tree, trained: Tree) -> Tree:
    """One tree. Where both have an adapter, it has their sum, as one of a higher rank."""

    def joined(name: str, own: Tree) -> Tree:
        if name in RANK_AXES:
            return jnp.concatenate([frozen[name], own], RANK_AXES[name])
        return merged(frozen[name], own)

    frozen = frozen or {}
    return frozen | {n: joined(n, own) if n in frozen else own for n, own in trained.items()}


def adapters_in(tree: Tree, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], Tree]:
    """The nodes that hold one, by their paths."""
    if not isinstance(tree, Mapping):
        return {}
    if DOWN in tree:
        return {path: tree}
    inner = (adapters_in(node, (*path, name)) for name, node in tree.items())
    return {at: node for each in inner for at, node in each.items()}


def with_adapters(tree: Tree, adapters: Mapping[tuple[str, ...], Tree]) -> Tree:
    """`tree`, with these in the nodes at their paths."""

    def placed(node: Tree, path: tuple[str, ...], adapter: Tree) -> Tree:
        return node | ({path[0]: placed(node[path[0]], path[1:], adapter)} if path else adapter)

    for path, adapter in adapters.items():
        tree = placed(tree, path, adapter)
    return tree
