"""Any of the plain learners, on a table's raw rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcl.errors import InputError
from jaxcl.learners.composition import compose
from jaxcl.learners.part import Part
from jaxcl.learners.replay import replay
from jaxcl.models.networks import mlp
from jaxcl.outputs import are_numbers, has_label, masked, training_loss
from jaxcl.tabular.inputs import MISSING, Known, on_table_rows
from jaxcl.types import (
    Batch,
    Hyper,
    Key,
    Metrics,
    Model,
    PlainLearner,
    Spec,
    TaskInfo,
    Tree,
    Weights,
)

TABLE_HIDDEN = (32,)
TABLE_TRAINING = {"learning_rate": 0.01, "batch_size": 64, "min_steps": 16, "weight_decay": 0.3}
"""With a few dozen labels a task, one epoch would be a single step."""
NOT_FOR_TABLES = {
    **dict.fromkeys(
        ("ranpac", "ncm"),
        "its sums need fixed features, and a table's scaling moves. Use replay, for one",
    ),
    **dict.fromkeys(("l2p", "coda_prompt", "inflora"), "it needs a pretrained transformer"),
    "joint": "it must hold every row, and a table may grow. Use gdumb with a large buffer",
}


def require_suits_tables(name: object) -> None:
    if isinstance(name, str) and name in NOT_FOR_TABLES:
        raise InputError(f"the learner {name} is not for tables: {NOT_FOR_TABLES[name]}.")


def tabular(
    method: Callable[..., PlainLearner] | Part = replay, model: Model | None = None, **options: Any
) -> PlainLearner:
    """`method(model, **options)` for `jaxcl.streams.table`. By default, replay on a small MLP.

    `method` may be a `Part`, such as a `chain` of several, which is then composed with the model.
    It scales numbers, and learns of categories and classes, from the rows that it trains on and
    from no others. Until it has seen a label its outputs are NaN, which is a full loss.

    `joint`, `ranpac`, `ncm` and the methods for transformers are refused, since a table may grow
    and its scaling moves. `gdumb` with a large buffer retrains on every row. A regression trains on
    the Huber loss.

    Args:
        model: the network. By default, an MLP with 32 hidden units.
        options: those of `method`.
    """
    require_suits_tables(getattr(method, "__name__", None))
    if not callable(options.get("optimizer", optax.adam)):
        options = {"weight_decay": 0.0} | options
    options = TABLE_TRAINING | {"surrogate": _surrogate} | options
    on_rows = on_table_rows(model or mlp(TABLE_HIDDEN))
    inner = (
        compose(on_rows, method, **options)
        if isinstance(method, Part)
        else method(on_rows, **options)
    )
    unsuitable = InputError(f"the learner {inner.name} is not for tables: use replay, for one.")
    if not isinstance(inner, PlainLearner):
        raise unsuitable

    def init(key: Key, hyper: Hyper, spec: Spec) -> Tree:
        state = inner.init(key, hyper, spec)
        if not isinstance(inner.weights(state).frozen, Known):
            raise unsuitable
        return state

    def update(
        key: Key, hyper: Hyper, state: Tree, info: TaskInfo, batch: Batch
    ) -> tuple[Tree, Metrics]:
        known = before = inner.weights(state).frozen
        rows = batch.mask & has_label(batch.y)
        if are_numbers(batch.y):
            known = known._replace(label=known.label.including(batch.y[:, None], rows))
            y = known.label.standardise(batch.y[:, None])[:, 0]
        else:
            known = known.with_classes(batch.y, rows)
            y = known.outputs[batch.y]
        known = known.with_features(batch.x, rows)
        state = jax.tree.map(
            lambda node: known if node is before else node,
            state,
            is_leaf=lambda node: node is before,
        )
        batch = Batch(jnp.nan_to_num(batch.x, nan=MISSING), jnp.where(rows, y, 0), rows)
        return inner.update(key, hyper, state, info, batch)

    def apply(weights: Weights, info: TaskInfo, x: jax.Array) -> jax.Array:
        return _in_the_tables_terms(weights.frozen, inner.model.apply(weights, info, x))

    def predict_latest(state: Tree, info: TaskInfo, x: jax.Array) -> jax.Array:
        assert inner.predict_latest is not None
        outputs = inner.predict_latest(state, info, x)
        return _in_the_tables_terms(inner.weights(state).frozen, outputs)

    outer = inner.model._replace(apply=apply, reads_tables=True)
    latest = None if inner.predict_latest is None else predict_latest
    return inner._replace(model=outer, init=init, update=update, predict_latest=latest)


def _in_the_tables_terms(known: Known, outputs: jax.Array) -> jax.Array:
    if len(known.outputs) == 1:
        value = known.label.mean[None] + known.label.scale[None] * outputs
        return jnp.where(known.label.values[None] > 0, value, jnp.nan)
    met = known.outputs >= 0
    logits = masked(outputs[:, known.outputs], met)
    return jnp.where(met.any(), logits, jnp.nan)


def _surrogate(outputs: jax.Array, y: jax.Array) -> jax.Array:
    """A table's numbers often have outliers, which a square would chase."""
    return training_loss(outputs, y, of_numbers=optax.huber_loss)
