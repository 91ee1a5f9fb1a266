"""Fine-tuning for tasks that show the same inputs in different orders."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.learners.fine_tuning import (
    PAPER_SCALE,
    Trained,
    deterministic,
    fine_tune,
    start_training,
)
from jaxcl.learners.registry import LEARNERS
from jaxcl.learners.training import Training
from jaxcl.models.heads import as_float
from jaxcl.types import Batch, Hyper, Key, Metrics, Model, PlainLearner, Spec, TaskInfo, Weights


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


@LEARNERS.add
def align(model: Model, *, posterior_scale: float = PAPER_SCALE, **training: Any) -> PlainLearner:
    """Puts each task's inputs in the first task's order, and then trains as `sgd` does.

    It never sees a permutation: inputs are matched by their mean in each class, over the first
    examples that a task gives it. That undoes the `permuted` stream, and helps on no stream whose
    labels change. Keyword arguments are those of `sgd`.
    """
    options = Training(**training)

    def init_weights(key: Key, spec: Spec) -> Weights:
        weights = model.init(key, spec)
        orders = jnp.tile(jnp.arange(math.prod(spec.input_shape)), (spec.heads, 1))
        # Frozen weights are in the prior's context, so a bound sample cannot reach its own order.
        return weights._replace(frozen={"model": weights.frozen, "orders": orders})

    def apply(weights: Weights, info: TaskInfo, x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), -1)[:, weights.frozen["orders"][info.head]].reshape(x.shape)
        return model.apply(weights._replace(frozen=weights.frozen["model"]), info, x)

    aligned = model._replace(init=init_weights, apply=apply, apply_squaring=None)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Trained:
        reference = jnp.zeros((math.prod(spec.input_shape), spec.classes))
        memory = {"reference": reference, "matched": jnp.zeros(spec.heads, bool)}
        return start_training(aligned, options, key, hyper, spec)._replace(memory=memory)

    def update(
        key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        matched, frozen = state.memory["matched"], state.weights.frozen
        means = class_means(batch, len(info.classes))
        reference = jnp.where(matched.any(), state.memory["reference"], means)
        is_new = matched.any() & ~matched[info.head]
        order = jnp.where(is_new, match_inputs(reference, means), frozen["orders"][info.head])
        frozen = {**frozen, "orders": frozen["orders"].at[info.head].set(order)}
        state = state._replace(
            weights=state.weights._replace(frozen=frozen),
            memory={"reference": reference, "matched": matched.at[info.head].set(True)},
        )
        state, descent = fine_tune(aligned, options, key, hyper, state, info, batch)
        return state, {"train_loss": descent.loss}

    return deterministic("align", aligned, options.hyper, posterior_scale, init, update)
