"""Predicts with an exponential moving average of the weights that are trained."""

import jax.numpy as jnp
import optax

from jaxcl.learners.part import Now, Part
from jaxcl.learners.per_weight import require_share
from jaxcl.models.pytrees import typed_like
from jaxcl.options import recorded
from jaxcl.types import Weights


@recorded()
def moving_average(decay: float = 0.99) -> Part:
    """Each step keeps the share `decay` of the average, which starts at the first weights."""
    require_share("decay", decay, or_one=False)

    def after_step(now: Now) -> Now:
        moved = optax.incremental_update(now.weights, now.memory, 1 - now.hyper["decay"])
        return now.replace(memory=moved)

    def evaluated(weights: Weights, average: Weights) -> Weights:
        return typed_like(average, weights._replace(frozen=None))._replace(frozen=weights.frozen)

    def init(now: Now) -> Weights:
        # In 16 bits, a small step would be lost.
        return optax.tree.cast(now.weights, jnp.result_type(float))

    return Part("average", {"decay": decay}, init, after_step=after_step, evaluated=evaluated)
