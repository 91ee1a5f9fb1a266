"""Synaptic intelligence (Zenke, Poole and Ganguli, 2017)."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcl.errors import require_positive
from jaxcl.learners.fine_tuning import (
    PAPER_SCALE,
    Trained,
    deterministic,
    fine_tune,
    quadratic_penalty,
    start_training,
    zeros_like_trainable,
)
from jaxcl.learners.registry import LEARNERS
from jaxcl.learners.training import Training
from jaxcl.models.heads import task_part, with_task_part
from jaxcl.types import Batch, Hyper, Key, Metrics, Model, PlainLearner, Spec, TaskInfo, Tree


@LEARNERS.add
def si(
    model: Model,
    *,
    strength: float = 1.0,
    damping: float = 0.1,
    posterior_scale: float = PAPER_SCALE,
    **training: Any,
) -> PlainLearner:
    """Adds strength · Σ Ω (w − w_previous)² to the loss.

    Each task adds to a weight's Ω the fall in loss that the weight earned along the training
    path, divided by its squared displacement plus `damping`. Ω is kept at or above 0, where some
    implementations let it go negative. Other keyword arguments are those of `Training`.
    """
    options = Training(**training)
    require_positive("strength", strength, or_zero=True)
    require_positive("damping", damping)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Trained:
        state = start_training(model, options, key, hyper, spec)
        return state._replace(memory=zeros_like_trainable(state.weights))

    def update(
        key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        importance, anchor = task_part(state.memory, info), task_part(state.weights, info)
        penalty = quadratic_penalty(optax.tree.scale(hyper["strength"], importance), anchor)
        path = optax.tree.zeros_like(anchor)
        state, descent = fine_tune(
            model, options, key, hyper, state, info, batch, path, penalty=penalty, track=_integrate
        )

        def accumulate(omega: jax.Array, earned: jax.Array, moved: jax.Array) -> jax.Array:
            return jnp.maximum(omega + earned / (moved**2 + hyper["damping"]), 0)

        moved = optax.tree.sub(descent.parameters, anchor)
        importance = jax.tree.map(accumulate, importance, descent.tracked, moved)
        memory = with_task_part(state.memory, importance, info)
        return state._replace(memory=memory), {"train_loss": descent.loss}

    hyper = {**options.hyper, "strength": strength, "damping": damping}
    return deterministic("si", model, hyper, posterior_scale, init, update)


def _integrate(path: Tree, gradient: Tree, update: Tree) -> Tree:
    return optax.tree.sub(path, optax.tree.mul(gradient, update))
