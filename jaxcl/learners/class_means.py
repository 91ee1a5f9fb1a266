"""A head that predicts the class with the nearest mean, by the cosine of their features."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcl.errors import InputError
from jaxcl.models.heads import first_task, is_head
from jaxcl.outputs import require_classes, wide
from jaxcl.types import Model, Spec, Tree, Weights

TINY = 1e-12


def require_a_head(name: str, spec: Spec, weights: Weights) -> None:
    require_classes(jax.eval_shape(spec.padding).y, name)
    if spec.classes < 2 or not is_head(weights.heads):
        raise InputError(
            f"{name} needs classes to predict, and a model with a linear head to replace. Make "
            'the model with heads="shared", or use another learner.'
        )


def unit_features(model: Model, weights: Weights, x: Tree) -> jax.Array:
    """What the model gives its head, at length 1."""
    width, dtype = weights.heads["kernel"].shape[1], weights.heads["kernel"].dtype
    through = {"kernel": jnp.eye(width, dtype=dtype)[None], "bias": jnp.zeros((1, width), dtype)}
    return unit(wide(model.apply(weights._replace(heads=through), first_task(width), x)))


def no_sums(weights: Weights) -> jax.Array:
    """Room for a sum of features for each head and class."""
    return jnp.zeros_like(wide(weights.heads["kernel"]).mT)


def with_added(sums: jax.Array, head: Any, y: jax.Array, features: jax.Array) -> jax.Array:
    """Rows of zeros add nothing."""
    return sums.at[head % len(sums), y].add(features)


def with_nearest_mean(weights: Weights, sums: jax.Array, temperature: Any = 1.0) -> Weights:
    heads = optax.tree.zeros_like(weights.heads)
    kernel = (unit(sums).mT / temperature).astype(heads["kernel"].dtype)
    return weights._replace(heads=heads | {"kernel": kernel})


def unit(rows: jax.Array) -> jax.Array:
    return rows * jax.lax.rsqrt((rows**2).sum(-1, keepdims=True) + TINY)
