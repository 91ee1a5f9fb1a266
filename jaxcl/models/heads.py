"""Linear heads on a trunk, and the part of the weights that one task uses."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxcl import prng
from jaxcl.errors import InputError, require_choice
from jaxcl.models.layers import affine
from jaxcl.types import Key, Model, Spec, TaskInfo, Tree, Weights

HEADS = ("shared", "task")

# Finite, since an output that is not counts as a full loss.
MASKED_LOGIT = -1e30


def as_float(x: jax.Array) -> jax.Array:
    """Pixels go to [0, 1]. The scale is a constant, so no statistic of the data leaks in."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return x
    return x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 else x.astype(jnp.float32)


def mask_classes(logits: jax.Array, info: TaskInfo) -> jax.Array:
    # In float16 the masked logit would be infinite.
    logits = logits.astype(jnp.float32) if logits.dtype == jnp.float16 else logits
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


class Trunk(NamedTuple):
    """A network that knows nothing of tasks. Its inputs are as the stream gives them."""

    init: Callable[[Key, Spec], Weights]
    apply: Callable[[Weights, jax.Array], jax.Array]
    apply_squaring: Callable[[Weights, jax.Array], jax.Array] | None = None
    apply_training: Callable[[Weights, jax.Array, Key], tuple[jax.Array, Tree]] | None = None
    activations: Callable[[Weights, jax.Array], Mapping[str, jax.Array]] | None = None


def example_input(spec: Spec) -> jax.Array:
    return jnp.zeros((1, *spec.input_shape))


def with_heads(trunk: Trunk, heads: str, name: str) -> Model:
    """A model whose trunk gives features to one linear head, or to one for each task."""
    require_choice("kind of heads", heads, HEADS)

    def init(key: Key, spec: Spec) -> Weights:
        trunk_key, head_key = prng.split(key)
        weights = trunk.init(trunk_key, spec)
        width = jax.eval_shape(trunk.apply, weights, example_input(spec)).size

        # Keyed by its number, a head starts the same whatever the capacity.
        def init_head(number: jax.Array) -> Tree:
            key = prng.fold_in(prng.unrolled(head_key), number)
            kernel = nn.initializers.lecun_normal()(key, (width, spec.classes))
            return {"kernel": kernel, "bias": jnp.zeros(spec.classes)}

        count = spec.heads if heads == "task" else 1
        return weights._replace(heads=jax.vmap(init_head)(jnp.arange(count)))

    return _model(trunk, init, _through_head, name)


def without_heads(trunk: Trunk, name: str) -> Model:
    """A model whose trunk gives the logits."""

    def init(key: Key, spec: Spec) -> Weights:
        weights = trunk.init(key, spec)
        shape = jax.eval_shape(trunk.apply, weights, example_input(spec)).shape[1:]
        if shape != (spec.classes,):
            raise InputError(
                f"the model {name!r} gives outputs of shape {shape}, but the stream has "
                f'{spec.classes} classes. Change its last layer, or add heads="shared".'
            )
        return weights

    return _model(trunk, init, lambda weights, info, logits, squaring: logits, name)


def _through_head(
    weights: Weights, info: TaskInfo, features: jax.Array, squaring: bool
) -> jax.Array:
    features = features.reshape(len(features), -1)
    kernel, bias = weights.heads["kernel"], weights.heads["bias"]
    slot = _slot(kernel, info) if len(kernel) > 1 else jnp.int32(0)
    if slot.ndim == 0:
        return affine(features, kernel[slot], bias[slot], squaring)
    # Replayed examples each bring their own head.
    return jnp.einsum("bf,bfc->bc", features, kernel[slot]) + bias[slot]


def _model(
    trunk: Trunk, init: Callable[[Key, Spec], Weights], finish: Callable[..., jax.Array], name: str
) -> Model:
    def apply(weights: Weights, info: TaskInfo, x: jax.Array, squaring: bool = False) -> jax.Array:
        forward = (trunk.apply_squaring if squaring else None) or trunk.apply
        return mask_classes(finish(weights, info, forward(weights, x), squaring), info)

    model = Model(init, apply, name=name)
    if trunk.apply_squaring is not None:
        model = model._replace(apply_squaring=functools.partial(apply, squaring=True))
    if (activations := trunk.activations) is not None:
        model = model._replace(activations=lambda weights, info, x: activations(weights, x))
    if (train := trunk.apply_training) is None:
        return model

    def apply_training(weights: Weights, info: TaskInfo, x: jax.Array, key: Key) -> Tree:
        outputs, frozen = train(weights, x, key)
        return mask_classes(finish(weights, info, outputs, False), info), frozen

    return model._replace(apply_training=apply_training)


def in_training(
    model: Model, weights: Weights, info: TaskInfo, x: jax.Array, key: Key
) -> tuple[jax.Array, Tree]:
    """The logits of a training step, and the frozen weights after it."""
    if model.apply_training is None:
        return model.apply(weights, info, x), weights.frozen
    return model.apply_training(weights, info, x, key)
