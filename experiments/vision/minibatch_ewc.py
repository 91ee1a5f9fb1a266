"""EWC as Avalanche's `EWCPlugin` has it, which squares the mean gradient of each minibatch.

Where the examples' gradients cancel, that is the Fisher over the batch size. The penalty has no ½.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcl.learners import compose, parts
from jaxcl.learners.ewc import Springs
from jaxcl.learners.importance import importances
from jaxcl.learners.minibatches import count_minibatches, fold_minibatches, shuffled_rows
from jaxcl.learners.part import Now
from jaxcl.types import Batch, Model, PlainLearner, Weights


def minibatch_ewc(
    model: Model, *, strength: float, fisher_examples: int, **training: Any
) -> PlainLearner:
    def after_task(now: Now) -> Now:
        def add_square(_: jax.Array, total: Weights, minibatch: Batch) -> Weights:
            loss = now.training.task_loss(now.model, now.frozen, now.info)
            gradient = jax.grad(loss)(now.weights, now.key, minibatch)
            return jax.tree.map(lambda sum_, each: sum_ + each**2, total, gradient)

        order, size = shuffled_rows(now.key, now.batch.mask), now.training.batch_size
        rows = jnp.minimum(now.batch.mask.sum(), fisher_examples)
        total = fold_minibatches(add_square, importances(now.weights), now.batch, order, rows, size)
        latest = optax.tree.scale(1 / count_minibatches(rows, size), total)
        fisher = optax.tree.add(now.memory.fisher, latest)
        anchor = jax.tree.map(
            lambda old, new, own, whole: old + own / jnp.where(whole > 0, whole, 1) * (new - old),
            *(now.memory.anchor, now.weights, latest, fisher),
        )
        return now.replace(memory=Springs(fisher, anchor))

    penalty = parts.elastic_penalty(2 * strength)._replace(after_task=after_task)
    return compose(model, penalty, name="minibatch ewc", **training)
