"""Recycling dormant neurons (Sokar, Agarwal, Castro and Evci, 2023)."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import optax

from jaxcl.errors import require_count, require_positive
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.part import Now, Part
from jaxcl.learners.renewal import Origins, activity, checked_layers, layers_of, with_units_replaced
from jaxcl.learners.training import MAX_STEPS
from jaxcl.options import recorded
from jaxcl.types import Layer, Model, PlainLearner, Tree


@recorded()
def recycle_dormant(
    threshold: float = 0.1,
    *,
    interval: int = 1000,
    scored_examples: int = 64,
    layers: Sequence[Layer] | None = None,
) -> Part:
    """The recycling of `redo`.

    Args:
        threshold, interval, scored_examples, layers: as for `redo`.
    """
    require_positive("threshold", threshold, or_zero=True)
    require_count("interval", interval, maximum=MAX_STEPS // 2)
    require_count("scored_examples", scored_examples, maximum=MAX_STEPS // 2)

    def init(now: Now) -> Tree:
        sums = optax.tree.zeros_like(activity(now, checked_layers(now, layers)))
        return Origins.of(now.weights), jnp.int32(0), jnp.int32(0), sums

    def after_step(now: Now) -> Now:
        (origins, steps, rows, sums), own = now.memory, layers_of(now, layers)
        # The sums start afresh until only the last few minibatches are left.
        carries_on = (steps > 0) & (interval - steps < scored_examples / len(now.batch.mask))
        new = now.batch.mask.sum(dtype=jnp.int32)
        sums = optax.tree.add_scale(optax.tree.scale(new, activity(now, own)), carries_on, sums)
        steps, rows = steps + 1, new + carries_on * rows
        is_due = (steps >= interval) & (rows >= scored_examples)
        dormant = {
            name: is_due & (each <= now.hyper["threshold"] * each.mean())
            for name, each in sums.items()
        }
        now = with_units_replaced(now, origins, own, dormant)
        return now.replace(memory=(origins, jnp.where(is_due, 0, steps), rows, sums))

    return Part("redo", {"threshold": threshold}, init, after_step=after_step)


@composed_learner
def redo(
    model: Model,
    *,
    threshold: float = 0.1,
    interval: int = 1000,
    scored_examples: int = 64,
    layers: Sequence[Layer] | None = None,
    **training: Any,
) -> PlainLearner:
    """Every `interval` steps, replaces the units with mean |h| ≤ threshold · their layer's mean.

    h is a unit's activation on the latest minibatches. It waits until those have `scored_examples`
    examples, since on a few a live ReLU would pass for dormant. A replaced unit gets fresh incoming
    weights, and outgoing ones of 0.

    Args:
        model: the network to train.
        threshold: units below this share of their layer's mean activation are replaced.
        interval: steps between renewals.
        scored_examples: how many examples the activations are measured on.
        layers: where a model of your own has its units.

    >>> from jaxcl.models import mlp
    >>> redo(mlp([100, 100]), threshold=0.01, interval=625).hyper["threshold"]
    0.01
    """
    part = recycle_dormant(
        threshold, interval=interval, scored_examples=scored_examples, layers=layers
    )
    return compose(model, part, **training)
