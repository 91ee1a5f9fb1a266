"""The kinds of outputs: classes and numbers, for a whole example or for each of its positions.

Whole-number targets of shape (rows, *positions) are classes, with logits of shape
(rows, *positions, classes). Float targets are numbers, each a position of its own, with outputs of
their shape, or with one more axis of length 1. Outputs for a pytree of targets are a pytree like
it, and a lone array of logits may come as `Logits`. A class of −1, or a NaN, marks a position
without a target.

No other module tests a target's type, or knows how a class is masked.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxcl.errors import InputError
from jaxcl.logits import by_position, is_factored, require_whole, smooth_by_position
from jaxcl.types import Key, Spec, TaskInfo, Tree

# Finite, since an output that is not counts as a full loss.
MASKED_LOGIT = -1e30

PositionLoss = Callable[[jax.Array, jax.Array], jax.Array]
"""From one array of outputs and its targets, a value for each target."""


def are_classes(y: Tree) -> bool:
    return all(jnp.issubdtype(leaf.dtype, jnp.integer) for leaf in jax.tree.leaves(y))


def are_numbers(y: Tree) -> bool:
    return not any(map(are_classes, jax.tree.leaves(y)))


def is_one_class(y: Tree) -> bool:
    """Whether each example has one class, and no other target."""
    return hasattr(y, "ndim") and y.ndim == 1 and are_classes(y)


def require_classes(y: Tree, method: str, *, one_each: bool = True) -> None:
    """Refuses targets other than one array of classes, which has `one_each` for the examples."""
    if not (is_one_class(y) if one_each else hasattr(y, "ndim") and are_classes(y)):
        kind = "several labels an example" if are_classes(y) else "regression"
        raise InputError(f"{method} is for classes, not {kind}: use replay or der, for one.")


def shapes_for(spec: Spec) -> Tree:
    """One example's outputs, as a `jax.ShapeDtypeStruct` for each array of targets."""
    targets = jax.eval_shape(spec.padding).y

    def of_leaf(y: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        shape, is_alone = y.shape[1:], y is targets
        if are_classes(y) or (is_alone and shape[-1:] != (spec.classes,)):
            shape = (*shape, spec.classes)
        return jax.ShapeDtypeStruct(shape or (1,), jnp.float32)

    return jax.tree.map(of_leaf, targets)


def require_fitting(outputs: Tree, spec: Spec, model: str) -> None:
    """Refuses a model whose `outputs`, for a batch, are not what the stream's targets call for."""
    y, wanted = jax.eval_shape(spec.padding).y, shapes_for(spec)

    def fits(y: jax.Array, given: jax.Array, wanted: jax.Array) -> bool:
        others = [] if are_classes(y) else [y.shape[1:], (*y.shape[1:], 1)]
        return given.shape[1:] in [wanted.shape, *others]

    if not (are_alike(outputs, y) and jax.tree.all(jax.tree.map(fits, y, outputs, wanted))):
        given = jax.tree.map(lambda leaf: leaf.shape[1:], outputs)
        kind = f"{spec.classes} classes" if are_classes(y) else "targets that are numbers"
        raise InputError(
            f"the model {model!r} gives outputs of shape {given}, but the stream has {kind}, and "
            f"needs {jax.tree.map(lambda leaf: leaf.shape, wanted)}. Change its last layer, or add "
            '`heads="shared"`.'
        )


def wide(values: jax.Array) -> jax.Array:
    """In float32 at least, which squares and sums of small terms need."""
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def mask_classes(outputs: Tree, info: TaskInfo) -> Tree:
    """Rules out, at every position, the classes that the task may not predict.

    `info` is one for all rows, or has a row for each. Its mask is for a lone array of outputs.
    """
    *rows, classes = info.classes.shape
    if not _has_classes(outputs, classes):
        return outputs
    positions = [1] * (outputs.ndim - len(rows) - 1)
    return masked(outputs, info.classes.reshape(*rows, *positions, classes))


def masked(logits: jax.Array, allowed: jax.Array) -> jax.Array:
    require_whole(logits)
    # In float16 the masked logit would be infinite.
    logits = logits.astype(jnp.float32) if logits.dtype == jnp.float16 else logits
    return jnp.where(jnp.broadcast_to(allowed, logits.shape), logits, MASKED_LOGIT)


def allowed_classes(outputs: Tree, info: TaskInfo) -> jax.Array:
    """The task's classes, without those that the model masks by itself, as a table's does."""
    if not _has_classes(outputs, classes := len(info.classes)):
        return info.classes
    return info.classes & ~is_masked(outputs.reshape(-1, classes)[0])


def is_masked(logits: jax.Array) -> jax.Array:
    """Which `logits` stand for a class that may not be predicted. No distance may include those."""
    return wide(logits) <= MASKED_LOGIT / 2


def labelled(y: Tree) -> Tree:
    """Which positions have a target."""
    return jax.tree.map(lambda leaf: leaf >= 0 if are_classes(leaf) else ~jnp.isnan(leaf), y)


def has_label(y: Tree) -> jax.Array:
    """Which examples have any target."""
    return _row_sums(labelled(y)) > 0


def labelled_mean(values: Tree, y: Tree, otherwise: float = 0.0) -> jax.Array:
    """Each example's mean of `values` over its labelled positions, or `otherwise` without any."""
    flags = labelled(y)
    total = _row_sums(jax.tree.map(lambda flag, each: jnp.where(flag, each, 0), flags, values))
    count = _row_sums(flags)
    return jnp.where(count > 0, total / jnp.maximum(count, 1).astype(total.dtype), otherwise)


def for_each_example(values: Tree, y: Tree) -> jax.Array:
    """From what a user's training loss gives: a value for each example, or for each target."""
    if hasattr(values, "ndim") and values.ndim < 2:
        return values
    given, wanted = jax.tree.map(jnp.shape, (values, y))
    if given != wanted:
        raise InputError(
            f"`surrogate` must give a value for each example, or for each target, of shape "
            f"{wanted}, but gave the shape {given}."
        )
    return labelled_mean(values, y)


def mean_over_positions(
    loss: PositionLoss, outputs: Tree, y: Tree, otherwise: float = 0.0, is_smooth: bool = False
) -> jax.Array:
    """The `labelled_mean` of a loss. It gets numbers in the targets' shape, and no missing one."""

    def of_leaf(y: jax.Array, outputs: jax.Array) -> jax.Array:
        if not are_classes(y) and outputs.shape == (*y.shape, 1):
            outputs = outputs[..., 0]
        if outputs.shape[: -1 if are_classes(y) else None] != y.shape:
            raise InputError(
                f"outputs of shape {outputs.shape[1:]} do not fit targets of shape {y.shape[1:]} "
                f"and type {y.dtype}. A class needs a row of logits, and a number one output."
            )
        y = jnp.where(labelled(y), y, 0)
        if is_smooth and is_factored(outputs):
            return smooth_by_position(loss, outputs, y)
        return by_position(loss, [outputs], y)

    if not are_alike(outputs, y):
        raise InputError(
            f"the outputs must be a pytree like the targets, {jax.tree.structure(y)}, not "
            f"{jax.tree.structure(outputs)}."
        )
    return labelled_mean(jax.tree.map(of_leaf, y, outputs), y, otherwise)


def training_loss(
    outputs: Tree, y: Tree, of_numbers: PositionLoss = optax.squared_error
) -> jax.Array:
    """Each example's mean cross-entropy for classes, and mean squared error for numbers."""

    def loss(outputs: jax.Array, y: jax.Array) -> jax.Array:
        if are_classes(y):
            return _cross_entropy(outputs, y)
        return of_numbers(outputs, y)

    return mean_over_positions(loss, outputs, y, is_smooth=True)


def _cross_entropy(logits: jax.Array, y: jax.Array) -> jax.Array:
    """With a mask: a gather and its scatter would be a third of a small step's kernels."""
    classes = lax.broadcasted_iota(np.int32, logits.shape, logits.ndim - 1)
    picked = jnp.where(classes == y[..., None], jax.nn.log_softmax(logits), 0).sum(-1)
    return jnp.where(y.astype(np.int32) < logits.shape[-1], -picked, jnp.nan)


def without_missing_slopes(outputs: Tree, y: Tree) -> Tree:
    """The outputs, through which a target that is not finite cannot send back a slope of NaN."""
    if are_classes(y):
        return outputs
    flags = _over_outputs(jax.tree.map(jnp.isfinite, y), outputs)
    return jax.tree.map(lambda flag, z: jnp.where(flag, z, lax.stop_gradient(z)), flags, outputs)


def are_finite(outputs: Tree, y: Tree) -> jax.Array:
    """For each example, whether its outputs are finite wherever it has a target."""
    outputs = outputs.features if is_factored(outputs) else outputs
    flags = _over_outputs(labelled(y), outputs)
    return _row_sums(jax.tree.map(lambda flag, z: flag & ~jnp.isfinite(z), flags, outputs)) == 0


def squared_distance(outputs: Tree, others: Tree, y: Tree) -> tuple[jax.Array, jax.Array]:
    """For each example, Σ (outputs − others)² and how many terms that has.

    It leaves out the positions without a target in `y`, and the classes that either side masks.
    """
    require_whole(outputs)
    counted = jax.tree.map(
        lambda flag, one, other: flag & ~(is_masked(one) | is_masked(other)),
        *(_over_outputs(labelled(y), outputs), outputs, others),
    )
    squares = jax.tree.map(
        lambda flag, one, other: jnp.where(flag, wide(one) - wide(other), 0) ** 2,
        *(counted, outputs, others),
    )
    return _row_sums(squares), _row_sums(counted)


def averaged(draws: Tree) -> Tree:
    """The outputs of a mixture of the models along the first axis. See `require_averageable`."""

    def of_leaf(draws: jax.Array) -> jax.Array:
        if draws.shape[-1] == 1:
            return wide(draws).mean(0)
        return jax.nn.logsumexp(jax.nn.log_softmax(wide(draws)), 0) - math.log(len(draws))

    return jax.tree.map(of_leaf, draws)


def require_averageable(outputs: Tree, y: Tree, method: str) -> None:
    """Without the targets, only a last axis of length 1 tells numbers from logits."""
    pairs = zip(*map(jax.tree.leaves, (outputs, y)), strict=False)
    if any(z.shape[-1] > 1 and not are_classes(target) for z, target in pairs):
        raise InputError(f"{method} is for classes or single numbers, not vectors of them: use vi.")


def predicted_labels(outputs: Tree, y: Tree) -> Tree:
    """The likeliest class, wherever `y` has one."""
    likeliest = functools.partial(by_position, lambda logits: logits.argmax(-1))
    return jax.tree.map(lambda y, z: jnp.where(labelled(y), likeliest([z]), y), y, outputs)


def sampled_labels(key: Key, outputs: Tree, y: Tree) -> Tree:
    """Wherever `y` has a target, a draw from the law whose log-loss is `training_loss`.

    That is the softmax for a class, and a normal of variance ½ for a number.
    """

    def draw(y: jax.Array, z: jax.Array, key: Key) -> jax.Array:
        if is_factored(z):
            keys = jax.random.split(key, y.shape)
            drawn = by_position(
                lambda z, keys: jax.vmap(jax.random.categorical)(keys, z), [z], keys
            )
        elif are_classes(y):
            drawn = jax.random.categorical(key, z)
        else:
            drawn = z.reshape(y.shape) + math.sqrt(0.5) * jax.random.normal(key, y.shape)
        return jnp.where(labelled(y), drawn.astype(y.dtype), y)

    return jax.tree.map(draw, y, lax.stop_gradient(outputs), optax.tree.split_key_like(key, y))


def _has_classes(outputs: Tree, classes: int) -> bool:
    """`Logits` are never masked."""
    return not is_factored(outputs) and getattr(outputs, "shape", ())[1:][-1:] == (classes,)


def are_alike(one: Tree, other: Tree) -> bool:
    first, second = (jax.tree.structure(each, is_factored) for each in (one, other))
    return first == second  # type: ignore[operator]


def rows_of(outputs: Tree, rows: slice) -> Tree:
    return jax.tree.map(lambda z: z[rows], outputs, is_leaf=is_factored)


def _row_sums(tree: Tree) -> jax.Array:
    first, *rest = (leaf.sum(tuple(range(1, leaf.ndim))) for leaf in jax.tree.leaves(tree))
    return sum(rest, first)


def _over_outputs(flags: Tree, outputs: Tree) -> Tree:
    """Flags of the targets' positions, in the outputs' shapes.

    Outputs that a user's own loss reads in its own way get one flag for the whole example.
    """
    whole = _row_sums(flags) > 0
    if not are_alike(flags, outputs):
        flags = jax.tree.map(lambda _: whole, outputs)

    def spread(flag: jax.Array, z: jax.Array) -> jax.Array:
        flag = flag if z.shape[: flag.ndim] == flag.shape else whole
        return jnp.broadcast_to(flag.reshape(flag.shape + (1,) * (z.ndim - flag.ndim)), z.shape)

    return jax.tree.map(spread, flags, outputs)
