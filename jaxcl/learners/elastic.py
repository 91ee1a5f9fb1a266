"""Elastic weight consolidation (Kirkpatrick et al., 2017)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxcl.errors import require_choice, require_count, require_positive
from jaxcl.learners.fine_tuning import (
    PAPER_SCALE,
    Trained,
    deterministic,
    fine_tune,
    quadratic_penalty,
    start_training,
    zeros_like_trainable,
)
from jaxcl.learners.fisher import FISHER_LABELS, diagonal_fisher
from jaxcl.learners.registry import LEARNERS
from jaxcl.learners.training import Training
from jaxcl.models.heads import task_part, with_task_part
from jaxcl.types import Batch, Hyper, Key, Metrics, Model, PlainLearner, Spec, TaskInfo, Weights


class Consolidation(NamedTuple):
    fisher: Weights
    """Σ_s F_s over the tasks so far."""
    anchor: Weights
    """Σ_s F_s w_s / Σ_s F_s."""


@LEARNERS.add
def ewc(
    model: Model,
    *,
    strength: float = 100.0,
    fisher_labels: str = "true",
    fisher_examples: int | None = None,
    posterior_scale: float = PAPER_SCALE,
    **training: Any,
) -> PlainLearner:
    """Adds (strength / 2) Σ_s F_s (w − w_s)² to the loss, over the earlier tasks s.

    Up to a constant, that sum is one quadratic, so memory does not grow with the tasks. F_s is
    the per-example diagonal Fisher on `fisher_examples` examples (by default all), at the
    `true`, `predicted` or `sampled` labels. Code that omits the ½ has half this `strength`.
    Other keyword arguments are those of `Training`.
    """
    options = Training(**training)
    require_positive("strength", strength, or_zero=True)
    require_choice("fisher_labels", fisher_labels, FISHER_LABELS)
    if fisher_examples is not None:
        require_count("fisher_examples", fisher_examples)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Trained:
        state = start_training(model, options, key, hyper, spec)
        zeros = zeros_like_trainable(state.weights)
        return state._replace(memory=Consolidation(zeros, zeros))

    def update(
        key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        fisher, anchor = (task_part(tree, info) for tree in state.memory)
        penalty = quadratic_penalty(optax.tree.scale(hyper["strength"] / 2, fisher), anchor)
        state, descent = fine_tune(model, options, key, hyper, state, info, batch, penalty=penalty)

        # Training folds in epoch numbers only, so this key is its own.
        fisher_key = jax.random.fold_in(key, options.epochs + options.min_steps)
        latest = diagonal_fisher(
            fisher_key, model, options, state.weights, info, batch, fisher_labels, fisher_examples
        )
        fisher = optax.tree.add(fisher, latest)
        anchor = jax.tree.map(_pull, anchor, descent.parameters, latest, fisher)
        memory = Consolidation(
            with_task_part(state.memory.fisher, fisher, info),
            with_task_part(state.memory.anchor, anchor, info),
        )
        return state._replace(memory=memory), {"train_loss": descent.loss}

    hyper = {**options.hyper, "strength": strength}
    return deterministic("ewc", model, hyper, posterior_scale, init, update)


def _pull(anchor: jax.Array, weights: jax.Array, latest: jax.Array, total: jax.Array) -> jax.Array:
    """One step of a running weighted mean."""
    return anchor + latest / jnp.where(total > 0, total, 1) * (weights - anchor)
