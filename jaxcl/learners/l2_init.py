"""Regularisation towards the initial weights (Kumar, Marklund and Van Roy, 2023)."""

from typing import Any

import jax
import optax

from jaxcl.errors import require_positive
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.part import Now, Part
from jaxcl.options import recorded
from jaxcl.types import Model, PlainLearner


@recorded()
def initial_penalty(strength: float = 1e-3) -> Part:
    """The penalty of `l2_init`.

    Args:
        strength: as for `l2_init`.
    """
    require_positive("strength", strength, or_zero=True)

    def penalty(now: Now) -> jax.Array:
        distance = optax.tree.norm(optax.tree.sub(now.weights, now.memory), squared=True)
        return now.hyper["strength"] / 2 * distance

    return Part("l2_init", {"strength": strength}, lambda now: now.weights, penalty=penalty)


@composed_learner
def l2_init(model: Model, *, strength: float = 1e-3, **training: Any) -> PlainLearner:
    """Adds (strength / 2) ‖w − w₀‖² to the loss, for the run's initial weights w₀.

    Weights that the recent tasks do not use drift back to where they could learn.

    Args:
        model: the network to train.
        strength: the penalty's weight.

    >>> from jaxcl.models import mlp
    >>> l2_init(mlp([100, 100]), strength=0.01).hyper["strength"]
    0.01
    """
    return compose(model, initial_penalty(strength), **training)
