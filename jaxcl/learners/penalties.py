"""What the methods that anchor the weights share."""

import jax
import jax.numpy as jnp
import optax

from jaxcl.outputs import wide
from jaxcl.types import Tree


def importances(weights: Tree) -> Tree:
    """A zero for each weight. Sums of small terms need at least float32."""
    return jax.tree.map(lambda w: wide(jnp.zeros(w.shape, w.dtype)), weights)


def quadratic_penalty(weights: Tree, stiffness: Tree, anchor: Tree) -> jax.Array:
    """Σ stiffness · (weights − anchor)²."""
    return optax.tree.sum(
        jax.tree.map(lambda w, k, a: k * (w - a) ** 2, weights, stiffness, anchor)
    )
