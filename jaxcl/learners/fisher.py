"""The diagonal Fisher information, from each example's own gradient."""

import jax
import jax.numpy as jnp
import optax

from jaxcl import prng
from jaxcl.learners.minibatches import fold_minibatches, row_keys, shuffled_rows
from jaxcl.learners.part import Now
from jaxcl.learners.penalties import importances
from jaxcl.types import Batch, Weights

FISHER_LABELS = ("true", "predicted", "sampled")

# Without `apply_squaring`, this many whole gradients are held at once.
GRADIENTS_AT_ONCE = 8


def diagonal_fisher(now: Now, labels: str = "true", examples: int | None = None) -> Weights:
    """The mean squared gradient of the training loss, as at test time and without augmentation.

    It uses `examples` random rows, or all. The batch size changes only the rounding.
    """
    order_key, label_key = prng.split(now.key)
    model, training, batch, part = now.model, now.training, now.batch, now.weights
    apply = model.apply_squaring or model.apply
    # Labels are drawn by row, so the row numbers travel beside them.
    targets = jnp.stack([batch.y, jnp.arange(len(batch.y))], axis=1)
    keys = row_keys(label_key, len(batch.y))

    def total_loss(part: Weights, minibatch: Batch) -> jax.Array:
        outputs = apply(part._replace(frozen=now.frozen), now.info, minibatch.x)
        y, rows = minibatch.y.T
        if labels == "predicted":
            y = outputs.argmax(-1)
        elif labels == "sampled":
            y = jax.vmap(jax.random.categorical)(keys[rows.astype(int)], outputs)
        return jnp.where(minibatch.mask, training.surrogate(outputs, y), 0).sum()

    def add_squares(_: jax.Array, total: Weights, minibatch: Batch) -> Weights:
        if model.apply_squaring is not None:
            return optax.tree.add(total, jax.grad(total_loss)(part, minibatch))
        singles = jax.tree.map(lambda leaf: leaf[:, None], minibatch)
        gradients = jax.vmap(jax.grad(total_loss), (None, 0))(part, singles)
        return jax.tree.map(
            lambda sum_, each: sum_ + (each.astype(sum_.dtype) ** 2).sum(0), total, gradients
        )

    order = shuffled_rows(order_key, batch.mask)[:examples]
    rows = jnp.minimum(batch.mask.sum(), len(order))
    size = training.batch_size if model.apply_squaring else GRADIENTS_AT_ONCE
    size, zeros = min(size, len(order)), importances(part)
    total = fold_minibatches(add_squares, zeros, batch._replace(y=targets), order, rows, size)
    return optax.tree.scale(1 / jnp.maximum(rows, 1), total)
