"""Linear heads on a trunk, and the part of the weights that one task uses."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxcl import prng
from jaxcl.errors import InputError, require_choice
from jaxcl.models.layers import affine
from jaxcl.outputs import mask_classes, require_fitting, shapes_for
from jaxcl.types import Key, Model, Spec, TaskInfo, Tree, Weights

HEADS = ("shared", "task")


def task_part(weights: Weights, info: TaskInfo) -> Weights:
    """The trainable weights that the task's forward pass uses: the shared ones and one head.

    Args:
        weights: the whole model's.
        info: the task.
    """
    return Weights(weights.shared, jax.tree.map(lambda x: x[slot_of(x, info)][None], weights.heads))


def with_task_part(weights: Weights, part: Weights, info: TaskInfo) -> Weights:
    """`weights`, with the `task_part` of the task `info` replaced by `part`."""
    heads = jax.tree.map(
        lambda x, new: x.at[slot_of(x, info)].set(new[0]), weights.heads, part.heads
    )
    return Weights(part.shared, heads, weights.frozen)


def slot_of(bank: jax.Array, info: TaskInfo) -> jax.Array:
    """The task's place in an array with a row for each head. A bank of one serves every task."""
    return info.head if len(bank) > 1 else jnp.int32(0)


def count_heads(weights: Weights) -> int:
    return max(map(len, jax.tree.leaves(weights.heads)), default=1)


def first_task(classes: int) -> TaskInfo:
    """With no class masked."""
    return TaskInfo(jnp.int32(0), jnp.int32(0), jnp.ones(classes, bool))


def in_training(
    model: Model, weights: Weights, info: TaskInfo, x: Tree, key: Key
) -> tuple[Tree, Tree]:
    """The outputs of a training step, and the frozen weights after it."""
    if model.apply_training is None:
        return model.apply(weights, info, x), weights.frozen
    return model.apply_training(weights, info, x, key)


def with_heads(trunk: Model, heads: str) -> Model:
    """A model whose trunk gives features to one linear head, or to one for each task.

    A trunk ignores its `TaskInfo`. Where it gives features for each of the targets' positions, all
    positions share the head.
    """
    require_choice("kind of heads", heads, HEADS)

    def init(key: Key, spec: Spec) -> Weights:
        trunk_key, head_key = prng.split(key)
        weights, wanted = trunk.init(trunk_key, spec), shapes_for(spec)
        features = _shapes(trunk, weights, spec)
        if not isinstance(features, jax.ShapeDtypeStruct):
            raise InputError(f"the model {trunk.name!r} must give its heads one array of features.")

        # Keyed by its number, a head starts the same whatever the capacity.
        def init_head(number: jax.Array) -> Tree:
            key = prng.fold_in(prng.unrolled(head_key), number)
            keys = optax.tree.split_key_like(key, wanted)
            return jax.tree.map(functools.partial(_new_head, features.shape[1:]), wanted, keys)

        count = spec.heads if heads == "task" else 1
        return weights._replace(heads=jax.vmap(init_head)(jnp.arange(count)))

    def finish(weights: Weights, info: TaskInfo, features: jax.Array, squaring: bool) -> Tree:
        through = functools.partial(_through_head, info, features, squaring)
        return jax.tree.map(through, weights.heads, is_leaf=is_head)

    return _finished(trunk, init, finish)


def without_heads(trunk: Model) -> Model:
    """A model whose trunk gives the outputs."""

    def init(key: Key, spec: Spec) -> Weights:
        weights = trunk.init(key, spec)
        require_fitting(_shapes(trunk, weights, spec), spec, trunk.name)
        return weights

    return _finished(trunk, init, lambda weights, info, outputs, squaring: outputs)


def is_head(node: Tree) -> bool:
    """For a pytree of targets, `Weights.heads` is a tree like it, with one of these for each."""
    return isinstance(node, dict) and hasattr(node.get("kernel"), "shape")


def _new_head(features: tuple[int, ...], outputs: jax.ShapeDtypeStruct, key: Key) -> Tree:
    """The bias has the outputs' axes, with a length of 1 along positions that share it."""
    shape, rank = outputs.shape, outputs.ndim - 1
    if len(features) > rank and features[:rank] == shape[:rank]:
        features, shape = features[rank:], (*[1] * rank, shape[-1])
    kernel = nn.initializers.lecun_normal()(key, (math.prod(features), math.prod(shape)))
    return {"kernel": kernel, "bias": jnp.zeros(shape)}


def _through_head(info: TaskInfo, features: jax.Array, squaring: bool, head: Tree) -> jax.Array:
    slot, width, shape = slot_of(head["bias"], info), head["kernel"].shape[1], head["bias"].shape
    kernel, bias = head["kernel"][slot], head["bias"].reshape(shape[0], -1)[slot]
    rows, places = len(features), math.prod(features.shape[1:]) // width
    if slot.ndim == 0:
        outputs = affine(features.reshape(-1, width), kernel, bias, squaring)
    else:
        # Replayed examples each bring their own head.
        outputs = features.reshape(rows, places, width) @ kernel + bias[:, None]
    positions = shape[1:-1] if places == 1 else features.shape[1 : len(shape) - 1]
    return outputs.reshape(rows, *positions, shape[-1])


def _shapes(trunk: Model, weights: Weights, spec: Spec) -> Tree:
    return jax.eval_shape(trunk.apply, weights, None, spec.padding().x)


def _finished(trunk: Model, init: Callable[[Key, Spec], Weights], finish: Any) -> Model:
    def apply(forward: Any, squaring: bool, weights: Weights, info: TaskInfo, x: Tree) -> Tree:
        return mask_classes(finish(weights, info, forward(weights, info, x), squaring), info)

    def apply_training(weights: Weights, info: TaskInfo, x: Tree, key: Key) -> Tree:
        outputs, frozen = in_training(trunk, weights, info, x, key)
        return mask_classes(finish(weights, info, outputs, False), info), frozen

    squaring = trunk.apply_squaring and functools.partial(apply, trunk.apply_squaring, True)
    model = trunk._replace(init=init, apply=functools.partial(apply, trunk.apply, False))
    training = trunk.apply_training and apply_training
    return model._replace(apply_squaring=squaring, apply_training=training)
