"""Fine-tuning for tasks that show the same inputs in different orders."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.part import Now, Part
from jaxcl.models.inputs import as_float, require_one_array
from jaxcl.models.wrapping import wrapped
from jaxcl.outputs import require_classes
from jaxcl.types import Batch, Key, Model, PlainLearner, Spec, TaskInfo, Tree, Weights


def class_means(batch: Batch, classes: int) -> jax.Array:
    """Each input's mean in each class, as (inputs, classes)."""
    x = jnp.where(batch.mask[:, None], as_float(batch.x).reshape(len(batch.x), -1), 0)
    members = jax.nn.one_hot(batch.y, classes) * batch.mask[:, None]
    return (members.T @ x / jnp.maximum(members.sum(0), 1)[:, None]).T


@jax.jit
def match_inputs(reference: jax.Array, means: jax.Array) -> jax.Array:
    """For each row of `reference`, the nearest row of `means`."""
    # A rarely lit pixel has a small mean and a small error. The root evens out the errors.
    reference, means = (jnp.sign(m) * jnp.sqrt(abs(m)) for m in (reference, means))
    return jax.lax.map(lambda row: ((means - row[None]) ** 2).sum(1).argmin(), reference)


def _reordering(model: Model) -> Model:
    def init(key: Key, spec: Spec) -> Weights:
        x, y, _ = jax.eval_shape(spec.padding)
        require_one_array(x, "align")
        require_classes(y, "align")
        weights = model.init(key, spec)
        orders = jnp.tile(jnp.arange(math.prod(spec.input_shape)), (spec.heads, 1))
        # Frozen weights are in the prior's context, so a bound sample cannot reach its own order.
        return weights._replace(frozen={"model": weights.frozen, "orders": orders})

    def enter(weights: Weights, info: TaskInfo, x: jax.Array) -> tuple[Weights, jax.Array]:
        x = x.reshape(len(x), -1)[:, weights.frozen["orders"][info.head]].reshape(x.shape)
        return weights._replace(frozen=weights.frozen["model"]), x

    return wrapped(model, init, enter, lambda frozen, inner: {**frozen, "model": inner})


def _nothing_matched(now: Now) -> Tree:
    heads, inputs = now.frozen["orders"].shape
    return {
        "reference": jnp.zeros((inputs, len(now.info.classes))),
        "matched": jnp.zeros(heads, bool),
    }


def _match(now: Now) -> Now:
    matched, orders, head = now.memory["matched"], now.frozen["orders"], now.info.head
    means = class_means(now.batch, len(now.info.classes))
    reference = jnp.where(matched.any(), now.memory["reference"], means)
    order = jnp.where(matched.any() & ~matched[head], match_inputs(reference, means), orders[head])
    return now.replace(
        frozen={**now.frozen, "orders": orders.at[head].set(order)},
        memory={"reference": reference, "matched": matched.at[head].set(True)},
    )


@composed_learner
def align(model: Model, **training: Any) -> PlainLearner:
    """Puts each task's inputs in the first task's order, and then trains as `sgd` does.

    It never sees a permutation: inputs are matched by their mean in each class, over the first
    examples that a task gives it. That undoes the `permuted` stream, and helps on no stream whose
    labels change.

    Args:
        model: the network to train.
    """
    matching = Part("align", init=_nothing_matched, before_task=_match, whole_task=True)
    return compose(_reordering(model), matching, **training)
