"""Synaptic intelligence (Zenke, Poole and Ganguli, 2017)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcl.errors import require_positive
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.importance import importances, quadratic_penalty
from jaxcl.learners.part import Now, Part
from jaxcl.options import recorded
from jaxcl.types import Model, PlainLearner, Weights


class Path(NamedTuple):
    """The memory during a task. Between tasks it is Ω alone."""

    omega: Weights
    start: Weights
    earned: Weights
    """The fall in loss that each weight has earned since the start."""


@recorded()
def synaptic_penalty(strength: float = 1.0, *, damping: float = 0.1) -> Part:
    """The penalty of `si`.

    Args:
        strength, damping: as for `si`.
    """
    require_positive("strength", strength, or_zero=True)
    require_positive("damping", damping)

    def before_task(now: Now) -> Now:
        return now.replace(memory=Path(now.memory, now.weights, importances(now.weights)))

    def penalty(now: Now) -> jax.Array:
        return now.hyper["strength"] * quadratic_penalty(
            now.weights, now.memory.omega, now.memory.start
        )

    def after_step(now: Now) -> Now:
        earned = jax.tree.map(
            lambda e, g, u: e - g * u, now.memory.earned, now.gradient, now.update
        )
        return now.replace(memory=now.memory._replace(earned=earned))

    def after_task(now: Now) -> Now:
        def add(end: jax.Array, omega: jax.Array, start: jax.Array, earned: jax.Array) -> jax.Array:
            return jnp.maximum(omega + earned / ((end - start) ** 2 + now.hyper["damping"]), 0)

        return now.replace(memory=jax.tree.map(add, now.weights, *now.memory))

    return Part(
        "si",
        {"strength": strength, "damping": damping},
        init=lambda now: importances(now.weights),
        before_task=before_task,
        penalty=penalty,
        after_step=after_step,
        after_task=after_task,
    )


@composed_learner
def si(
    model: Model, *, strength: float = 1.0, damping: float = 0.1, **training: Any
) -> PlainLearner:
    """Adds strength · Σ Ω (w − w_previous)² to the loss.

    Each task adds to a weight's Ω the fall in loss that the weight earned along the training path,
    divided by its squared displacement plus `damping`. Ω is kept at or above 0, where some
    implementations let it go negative.

    Args:
        model: the network to train.
        strength: the penalty's weight.
        damping: keeps Ω finite for a weight that barely moved.

    >>> from jaxcl.models import mlp
    >>> si(mlp([100]), damping=0.01).hyper["damping"]
    0.01
    """
    penalty = synaptic_penalty(strength, damping=damping)
    return compose(model, penalty, **training)
