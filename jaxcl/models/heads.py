"""Linear heads on a trunk, and the part of the weights that one task uses."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxcl.errors import require_choice
from jaxcl.models.layers import affine
from jaxcl.types import Key, Model, Spec, TaskInfo, Tree, Weights

HEADS = ("shared", "task")

# Finite, since an output that is not counts as a full loss.
MASKED_LOGIT = -1e30


def as_float(x: jax.Array) -> jax.Array:
    """Pixels go to [0, 1]. The scale is a constant, so no statistic of the data leaks in."""
    return x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 else x


def mask_classes(logits: jax.Array, info: TaskInfo) -> jax.Array:
    return jnp.where(jnp.broadcast_to(info.classes, logits.shape), logits, MASKED_LOGIT)


def task_part(weights: Weights, info: TaskInfo) -> Weights:
    """The trainable weights that the task's forward pass uses: the shared ones and one head."""
    return Weights(weights.shared, jax.tree.map(lambda x: x[_slot(x, info)][None], weights.heads))


def with_task_part(weights: Weights, part: Weights, info: TaskInfo) -> Weights:
    """`weights`, with `task_part` replaced by `part`."""
    heads = jax.tree.map(lambda x, new: x.at[_slot(x, info)].set(new[0]), weights.heads, part.heads)
    return Weights(part.shared, heads, weights.frozen)


def _slot(heads: jax.Array, info: TaskInfo) -> jax.Array:
    # A bank of one serves every task. That covers a shared head and a `task_part` alike.
    return info.head if len(heads) > 1 else jnp.zeros_like(info.head)


def with_heads(
    init_trunk: Callable[[Key, jax.Array], Weights],
    features: Callable[[Weights, jax.Array, bool], jax.Array],
    heads: str,
    name: str,
    can_square: bool = False,
) -> Model:
    """A model from a trunk, `features(weights, x, squaring)`, and one head or one per task."""
    require_choice("kind of heads", heads, HEADS)

    def init(key: Key, spec: Spec) -> Weights:
        trunk_key, head_key = jax.random.split(key)
        example = jnp.zeros((1, *spec.input_shape))
        trunk = init_trunk(trunk_key, example)
        width = jax.eval_shape(lambda: features(trunk, example, False)).shape[-1]

        # Keyed by its number, a head starts the same whatever the capacity.
        def init_head(number: jax.Array) -> Tree:
            key = jax.random.fold_in(head_key, number)
            kernel = nn.initializers.lecun_normal()(key, (width, spec.classes))
            return {"kernel": kernel, "bias": jnp.zeros(spec.classes)}

        count = spec.heads if heads == "task" else 1
        return trunk._replace(heads=jax.vmap(init_head)(jnp.arange(count)))

    def apply(weights: Weights, info: TaskInfo, x: jax.Array, squaring: bool = False) -> jax.Array:
        hidden = features(weights, as_float(x), squaring)
        kernel, bias = weights.heads["kernel"], weights.heads["bias"]
        slot = _slot(kernel, info) if len(kernel) > 1 else jnp.int32(0)
        if slot.ndim == 0:
            return mask_classes(affine(hidden, kernel[slot], bias[slot], squaring), info)
        # Replayed examples each bring their own head.
        return mask_classes(jnp.einsum("bf,bfc->bc", hidden, kernel[slot]) + bias[slot], info)

    return Model(init, apply, functools.partial(apply, squaring=True) if can_square else None, name)
