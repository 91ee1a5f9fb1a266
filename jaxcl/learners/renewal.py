"""What the methods that put fresh weights into a trained network share."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcl import prng
from jaxcl.errors import InputError
from jaxcl.learners.loops import repeat
from jaxcl.types import Key, Tree, Weights


class Origins(NamedTuple):
    """The mean and the deviation that each array of weights started with, in the leaves' order."""

    means: jax.Array
    deviations: jax.Array

    @classmethod
    def of(cls, weights: Weights) -> "Origins":
        # Of the first head alone, so that the room for later ones changes nothing.
        leaves = jax.tree.leaves((weights.shared, jax.tree.map(lambda h: h[0], weights.heads)))
        means = jnp.stack([leaf.mean() for leaf in leaves])
        variances = jnp.stack([leaf.var() for leaf in leaves])
        # An array of zeros has a deviation of 0, where the root has no slope.
        varies = variances > 0
        return cls(means, jnp.where(varies, jnp.sqrt(jnp.where(varies, variances, 1)), 0))

    def centres(self, weights: Weights) -> Weights:
        return jax.tree.unflatten(jax.tree.structure(weights), list(self.means))

    def noise(self, key: Key, turn: jax.Array, weights: Weights) -> Weights:
        """With `centres`, a fresh draw of the weights. All heads get the same."""
        one_head = weights._replace(heads=jax.tree.map(lambda h: h[:1], weights.heads))
        leaves, structure = jax.tree.flatten(one_head)
        keys = jax.random.split(prng.fold_in(prng.unrolled(key), turn), len(leaves))
        each = zip(keys, leaves, self.deviations, strict=True)
        noises = [deviation * jax.random.normal(own, leaf.shape) for own, leaf, deviation in each]
        return jax.tree.unflatten(structure, noises)


def when(is_due: jax.Array, change: Callable[[jax.Array, Tree], Tree], arrays: Tree) -> Tree:
    """`change(0, arrays)`, if it is due.

    A loop of one turn or none works in place, where `lax.cond` would copy at every step. Costly
    work must use the 0, or XLA moves it out of the loop and does it every time.
    """
    return repeat(is_due.astype(jnp.int32), 1, change, arrays, skip=True)


def require_share(name: str, value: float) -> None:
    if not isinstance(value, jax.core.Tracer) and value > 1:
        raise InputError(f"{name} is a share, and {value} is above 1. Write 5% as 0.05.")
