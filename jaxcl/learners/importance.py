"""How much each weight matters to the earlier tasks, and the penalty for moving it."""

import jax
import jax.numpy as jnp
import optax

from jaxcl import prng
from jaxcl.learners.minibatches import fold_minibatches, row_keys, shuffled_rows
from jaxcl.learners.part import Now
from jaxcl.outputs import has_label, predicted_labels, sampled_labels, wide
from jaxcl.types import Batch, Tree, Weights


def importances(weights: Tree) -> Tree:
    """A zero for each weight. Sums of small terms need at least float32."""
    return jax.tree.map(lambda w: wide(jnp.zeros(w.shape, w.dtype)), weights)


def quadratic_penalty(weights: Tree, stiffness: Tree, anchor: Tree) -> jax.Array:
    """Σ stiffness · (weights − anchor)²."""
    return optax.tree.sum(
        jax.tree.map(lambda w, k, a: k * (w - a) ** 2, weights, stiffness, anchor)
    )


FISHER_LABELS = ("true", "predicted", "sampled")

# Without `apply_squaring`, this many whole gradients are held at once.
GRADIENTS_AT_ONCE = 8


def diagonal_fisher(now: Now, labels: str = "true", examples: int | None = None) -> Weights:
    """The mean squared gradient of the training loss, as at test time and without augmentation.

    It uses `examples` random rows, or all. The batch size changes only the rounding.
    """
    order_key, label_key = prng.split(now.key)
    x, y, mask = now.batch
    mask, keys = mask & has_label(y), row_keys(label_key, len(mask))
    # Layers would square each position's gradient, where the Fisher squares their sum.
    has_positions = any(z.ndim > 2 for z in jax.tree.leaves(jax.eval_shape(now.predict, x)))
    squaring = None if has_positions else now.model.apply_squaring

    def total_loss(weights: Weights, some: Batch) -> jax.Array:
        outputs = (squaring or now.model.apply)(
            weights._replace(frozen=now.frozen), now.info, some.x
        )
        y, rows = some.y
        if labels == "predicted":
            y = predicted_labels(outputs, y)
        elif labels == "sampled":
            y = jax.vmap(sampled_labels)(keys[rows], outputs, y)
        return jnp.where(some.mask, now.training.example_losses(outputs, y), 0).sum()

    def add_squares(_: jax.Array, total: Weights, minibatch: Batch) -> Weights:
        if squaring:
            return optax.tree.add(total, jax.grad(total_loss)(now.weights, minibatch))
        singles = jax.tree.map(lambda leaf: leaf[:, None], minibatch)
        gradients = jax.vmap(jax.grad(total_loss), (None, 0))(now.weights, singles)
        return jax.tree.map(lambda sum_, each: sum_ + (wide(each) ** 2).sum(0), total, gradients)

    order = shuffled_rows(order_key, mask)[:examples]
    rows = jnp.minimum(mask.sum(), len(order))
    size = min(now.training.batch_size if squaring else GRADIENTS_AT_ONCE, len(order))
    # Labels are drawn by row, so the row numbers travel beside them.
    numbered = Batch(x, (y, jnp.arange(len(mask))), mask)
    total = fold_minibatches(add_squares, importances(now.weights), numbered, order, rows, size)
    return optax.tree.scale(1 / jnp.maximum(rows, 1), total)
