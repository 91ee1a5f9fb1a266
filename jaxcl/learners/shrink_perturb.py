"""Shrink and perturb (Ash and Adams, 2020), applied as training goes."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.errors import require_count, require_positive
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.optimizers import held_still
from jaxcl.learners.part import Now, Part
from jaxcl.learners.per_weight import require_share
from jaxcl.learners.renewal import Origins, when
from jaxcl.learners.training import MAX_STEPS
from jaxcl.models.pytrees import typed_like
from jaxcl.options import recorded
from jaxcl.types import Model, PlainLearner, Weights


@recorded()
def shrink_and_perturb(shrink: float = 0.05, *, noise: float = 0.1, interval: int = 100) -> Part:
    """The renewal of `shrink_perturb`.

    Args:
        shrink, noise, interval: as for `shrink_perturb`.
    """
    require_share("shrink", shrink)
    require_positive("noise", noise, or_zero=True)
    require_count("interval", interval, maximum=MAX_STEPS)

    def after_step(now: Now) -> Now:
        origins, steps = now.memory

        def renewed(weight: jax.Array, centre: jax.Array, noise: jax.Array) -> jax.Array:
            return weight - now.hyper["shrink"] * (weight - centre) + now.hyper["noise"] * noise

        def renew(turn: jax.Array, weights: Weights) -> Weights:
            fresh = origins.centres(weights), origins.noise(now.key, turn, weights)
            leaves, structure = jax.tree.flatten(jax.tree.map(renewed, weights, *fresh))
            for place in held_still(now.training.transformation(now.hyper), weights):
                leaves[place] = jax.tree.leaves(weights)[place]
            return typed_like(jax.tree.unflatten(structure, leaves), weights)

        steps = (steps + 1) % interval
        return now.replace(weights=when(steps == 0, renew, now.weights), memory=(origins, steps))

    return Part(
        "shrink_perturb",
        {"shrink": shrink, "noise": noise},
        init=lambda now: (Origins.of(now.weights), jnp.int32(0)),
        after_step=after_step,
    )


@composed_learner
def shrink_perturb(
    model: Model, *, shrink: float = 0.05, noise: float = 0.1, interval: int = 100, **training: Any
) -> PlainLearner:
    """Every `interval` steps, sets w ← w − shrink · (w − μ) + noise · σε, for a standard normal ε.

    μ and σ are the mean and the deviation that w's array started with, so μ is about 0 but for a
    norm's scale. Ash and Adams do this once a task, and Kumar et al. at every step.

    Args:
        model: the network to train.
        shrink: the share that is taken off each weight.
        noise: the noise's deviation, over that of the initial weights.
        interval: steps between renewals.

    >>> from jaxcl.models import mlp
    >>> shrink_perturb(mlp([100, 100]), shrink=1e-4, noise=0.01, interval=1).hyper["noise"]
    0.01
    """
    part = shrink_and_perturb(shrink, noise=noise, interval=interval)
    return compose(model, part, **training)
