"""Plain fine-tuning: the paper's SGD baseline, and the base of the penalised methods."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxcl.errors import require_positive
from jaxcl.learners.registry import LEARNERS
from jaxcl.learners.training import Descent, Training
from jaxcl.models.heads import task_part, with_task_part
from jaxcl.types import (
    Batch,
    Hyper,
    Key,
    Metrics,
    Model,
    PlainLearner,
    Spec,
    TaskInfo,
    Tree,
    Weights,
)

PAPER_SCALE = 0.01
"""The posterior's standard deviation in the paper's experiments: σ² = 1e-4."""


class Trained(NamedTuple):
    weights: Weights
    optimizer_state: optax.OptState
    memory: Tree = None
    """What a method keeps of earlier tasks."""


def first_task_part(weights: Weights) -> Weights:
    """`task_part`, where only the shapes matter."""
    return Weights(weights.shared, jax.tree.map(lambda heads: heads[:1], weights.heads))


def zeros_like_trainable(weights: Weights) -> Weights:
    return jax.tree.map(jnp.zeros_like, weights._replace(frozen=None))


def start_training(model: Model, training: Training, key: Key, hyper: Hyper, spec: Spec) -> Trained:
    weights = model.init(key, spec)
    return Trained(weights, training.transformation(hyper).init(first_task_part(weights)))


def fine_tune(
    model: Model,
    training: Training,
    key: Key,
    hyper: Hyper,
    state: Trained,
    info: TaskInfo,
    batch: Batch,
    tracked: Tree = None,
    **hooks: Any,
) -> tuple[Trained, Descent]:
    """Trains the task's part of the weights. `hooks` go to `Training.minimise`."""
    start = Descent(task_part(state.weights, info), state.optimizer_state, tracked=tracked)
    loss = training.task_loss(model, state.weights.frozen, info)
    descent = training.minimise(key, hyper, start, batch, loss, **hooks)
    weights = with_task_part(state.weights, descent.parameters, info)
    return Trained(weights, descent.optimizer_state, state.memory), descent


def quadratic_penalty(stiffness: Tree, anchor: Tree) -> Callable[[Tree], jax.Array]:
    """Σ stiffness · (weights − anchor)²."""
    return lambda weights: optax.tree.sum(
        jax.tree.map(lambda w, k, a: k * (w - a) ** 2, weights, stiffness, anchor)
    )


def deterministic(
    name: str,
    model: Model,
    hyper: Hyper,
    posterior_scale: float,
    init: Callable[[Key, Hyper, Spec], Trained],
    update: Callable[[Key, Hyper, Trained, TaskInfo, Batch], tuple[Trained, Metrics]],
) -> PlainLearner:
    """The paper's Algorithm 2: the posterior is the trained weights plus Gaussian noise."""
    require_positive("posterior_scale", posterior_scale)
    return PlainLearner(
        model,
        {**hyper, "posterior_scale": posterior_scale},
        init,
        update,
        weights=lambda state: state.weights,
        scale=lambda hyper, state: hyper["posterior_scale"],
        name=name,
    )


@LEARNERS.add
def sgd(model: Model, *, posterior_scale: float = PAPER_SCALE, **training: Any) -> PlainLearner:
    """Trains on each task in turn, with nothing against forgetting.

    Keyword arguments are those of `Training`; the default optimiser is Adam, as in the paper.
    `posterior_scale` is the noise that a `drawn` or `gibbs` predictor adds to the weights.
    """
    options = Training(**training)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Trained:
        return start_training(model, options, key, hyper, spec)

    def update(
        key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        state, descent = fine_tune(model, options, key, hyper, state, info, batch)
        return state, {"train_loss": descent.loss}

    return deterministic("sgd", model, options.hyper, posterior_scale, init, update)
