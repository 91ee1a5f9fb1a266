"""The state of each layer after a task. None of this reaches the learner."""

from collections import defaultdict

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.engine.spectrum import effective_rank
from jaxcl.errors import InputError
from jaxcl.learners.minibatches import masked_mean, rows_of
from jaxcl.models.heads import task_part
from jaxcl.outputs import has_label, training_loss, wide
from jaxcl.types import Batch, Metrics, Model, TaskInfo, Tree, Weights

GAP = "fresh_gap"
"""The metric: a task's test risk, less that of a learner for which it is the first task."""
PROBED_EXAMPLES = 2000
EXAMPLES_AT_ONCE = 500
GRADIENT_EXAMPLES = 128
RANKED_UNITS = 2048
"""A wider layer's effective rank is that of its first units."""


def diagnose(model: Model, weights: Weights, info: TaskInfo, batch: Batch) -> Metrics:
    """Dead units and effective rank by activation, and norms by layer of weights."""
    weights, batch = lax.stop_gradient((weights, batch))
    # Padding may hold anything, even NaN, so a real row stands in.
    rows = jnp.argsort(~batch.mask)[:PROBED_EXAMPLES]
    chosen = jnp.where(batch.mask[rows], rows, rows[0])
    batch = Batch(rows_of(batch.x, chosen), rows_of(batch.y, chosen), batch.mask[rows])
    trained = task_part(weights, info)

    def loss(trained: Weights) -> jax.Array:
        x, y, mask = jax.tree.map(lambda leaf: leaf[:GRADIENT_EXAMPLES], batch)
        outputs = model.apply(trained._replace(frozen=weights.frozen), info, x)
        return masked_mean(training_loss(jax.tree.map(wide, outputs), y), mask & has_label(y))

    norms = {"weight_norm": _norms(trained), "gradient_norm": _norms(jax.grad(loss)(trained))}
    return norms | ({} if model.activations is None else _of_units(model, weights, info, batch))  # type: ignore[return-value]


def _of_units(model: Model, weights: Weights, info: TaskInfo, batch: Batch) -> Tree:
    length = len(batch.mask)
    blocks = -(-length // EXAMPLES_AT_ONCE)
    places = jnp.arange(blocks * -(-length // blocks)).reshape(blocks, -1)

    def summarise(places: jax.Array) -> Tree:
        assert model.activations is not None
        rows = jnp.minimum(places, length - 1)
        mask, summaries = batch.mask[rows] & (places < length), {}
        for name, values in model.activations(weights, info, rows_of(batch.x, rows)).items():
            if values.ndim < 2 or len(values) != len(rows):
                raise InputError(
                    f"the activation {name!r} has the shape {values.shape}, for {len(rows)} "
                    "examples. Give it a row for each, with the units on the last axis."
                )
            # A channel is one unit, and each place in an image is a row.
            units = wide(values).reshape(len(rows), -1, values.shape[-1])
            units = jnp.where(mask[:, None, None], units, 0).reshape(-1, units.shape[-1])
            ranked = units[:, :RANKED_UNITS]
            summaries[name] = (units > 0).any(0), ranked.T @ ranked
        return summaries

    with jax.default_matmul_precision("highest"):
        layers = lax.map(summarise, places).items()
    return {
        "dead_units": {name: (~alive.any(0)).mean() for name, (alive, _) in layers},
        "effective_rank": {name: effective_rank(grams.sum(0)) for name, (_, grams) in layers},
    }


def _norms(weights: Weights) -> dict[str, jax.Array]:
    """Of each layer's arrays together."""
    squares: dict[str, Tree] = defaultdict(int)
    for path, leaf in jax.tree.leaves_with_path(weights.shared):
        name = jax.tree_util.keystr(path[:-1] or path, simple=True, separator="/")
        squares[name or "shared"] += (wide(leaf) ** 2).sum()
    for leaf in jax.tree.leaves(weights.heads):
        squares["head"] += (wide(leaf) ** 2).sum()
    return {name: jnp.sqrt(total) for name, total in squares.items()}
