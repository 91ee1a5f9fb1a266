"""Elastic weight consolidation (Kirkpatrick et al., 2017), and online (Schwarz et al., 2018)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxcl.errors import InputError, require_choice, require_count, require_positive
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.importance import FISHER_LABELS, diagonal_fisher, importances, quadratic_penalty
from jaxcl.learners.part import Now, Part
from jaxcl.learners.per_weight import require_share
from jaxcl.options import recorded
from jaxcl.outputs import are_classes
from jaxcl.types import Model, PlainLearner, Weights


class Springs(NamedTuple):
    fisher: Weights
    """Σ_s F_s over the tasks so far."""
    anchor: Weights
    """Σ_s F_s w_s / Σ_s F_s."""


@recorded()
def elastic_penalty(
    strength: float = 100.0,
    *,
    labels: str = "true",
    examples: int | None = None,
    decay: float | None = None,
) -> Part:
    """The penalty of `ewc`, with the Fisher at these `labels` and on this many `examples`.

    Args:
        strength, decay: as for `ewc`.
    """
    require_positive("strength", strength, or_zero=True)
    require_choice("fisher_labels", labels, FISHER_LABELS)
    if examples is not None:
        require_count("fisher_examples", examples)
    hyper = {"strength": strength}
    if decay is not None:
        require_share("decay", decay)
        hyper["decay"] = decay

    def penalty(now: Now) -> jax.Array:
        return now.hyper["strength"] / 2 * quadratic_penalty(now.weights, *now.memory)

    def after_task(now: Now) -> Now:
        latest = diagonal_fisher(now, labels, examples)
        if decay is not None:
            fisher = optax.tree.add_scale(latest, now.hyper["decay"], now.memory.fisher)
            return now.replace(memory=Springs(fisher, now.weights))
        fisher = optax.tree.add(now.memory.fisher, latest)
        anchor = jax.tree.map(_pull, now.memory.anchor, now.weights, latest, fisher)
        return now.replace(memory=Springs(fisher, anchor))

    def init(now: Now) -> Springs:
        if labels == "predicted" and not are_classes(now.batch.y):
            raise InputError(
                "at a regression's own predictions every gradient is 0, and so is ewc's Fisher. "
                'Use `fisher_labels="sampled"`.'
            )
        return Springs(importances(now.weights), importances(now.weights))

    return Part("ewc", hyper, init, penalty=penalty, after_task=after_task)


def _pull(anchor: jax.Array, weights: jax.Array, latest: jax.Array, total: jax.Array) -> jax.Array:
    """One step of a running weighted mean."""
    return anchor + latest / jnp.where(total > 0, total, 1) * (weights - anchor)


@composed_learner
def ewc(
    model: Model,
    *,
    strength: float = 100.0,
    fisher_labels: str = "true",
    fisher_examples: int | None = None,
    decay: float | None = None,
    **training: Any,
) -> PlainLearner:
    """Adds (strength / 2) Σ_s F_s (w − w_s)² to the loss, over the earlier tasks s.

    Up to a constant, that sum is one quadratic, so memory does not grow with the tasks. F_s is
    the per-example diagonal Fisher on `fisher_examples` examples (by default all), at the
    `true`, `predicted` or `sampled` labels. Code that omits the ½ has half this `strength`.

    With a `decay` γ it is online EWC: one penalty (strength / 2) F (w − w_previous)², where each
    task makes F ← γF + F_s.

    For sequences, the Fisher squares the gradient of a whole example's loss. For numbers, `sampled`
    labels come from a normal of variance ½, and `predicted` ones are refused, since their gradients
    are 0.

    Args:
        model: the network to train.
        strength: the penalty's weight.
        fisher_labels: takes the Fisher at the `true`, `predicted` or `sampled` labels.
        fisher_examples: how many examples estimate the Fisher. By default, all.
        decay: makes it online EWC, which keeps this share of the earlier Fisher.

    >>> from jaxcl.models import mlp
    >>> ewc(mlp([100]), strength=40.0).hyper["strength"]
    40.0
    """
    penalty = elastic_penalty(strength, labels=fisher_labels, examples=fisher_examples, decay=decay)
    return compose(model, penalty, **training)
