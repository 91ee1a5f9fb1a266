"""The traced core: one task's step, and the scan of it over tasks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.engine.scoring import Predictor, Score, Scoring, score
from jaxcl.types import (
    Hyper,
    Key,
    Learner,
    Metrics,
    Plan,
    Spec,
    Stream,
    Task,
    TaskInfo,
    Totals,
    Tree,
)


class Keys(NamedTuple):
    """A run's independent sources of randomness."""

    plan: Key
    task: Key
    init: Key
    learner: Key
    score: Key

    @classmethod
    def of(cls, key: Key) -> "Keys":
        return _keys(key)


@jax.jit
def _keys(key: Key) -> Keys:
    return Keys(*(jax.random.fold_in(key, use) for use in range(len(Keys._fields))))


class Carry(NamedTuple):
    """All that passes from one task to the next."""

    state: Tree
    totals: Totals


class Record(NamedTuple):
    """All that one task leaves behind."""

    info: TaskInfo
    score: Score
    metrics: Metrics
    finite: jax.Array
    """False if training diverged."""


def init(key: Key, learner: Learner, hyper: Hyper, spec: Spec) -> Carry:
    """The carry before the first task."""
    return Carry(learner.init(Keys.of(key).init, hyper, spec), Totals())


def step(
    key: Key, learner: Learner, hyper: Hyper, scoring: Scoring, carry: Carry, task: Task
) -> tuple[Carry, Record, Predictor]:
    """Learns and scores one task. `key` is the run's own; the task's number is folded into it."""
    keys, info = Keys.of(key), task.info
    prepare_key, fit_key = jax.random.split(jax.random.fold_in(keys.learner, info.number))
    state, prior, prepared = learner.prepare(prepare_key, hyper, carry.state, info, task.train)
    # Only now, with the prior settled, is the bound sample handed over.
    state, posterior, fitted = learner.fit(
        fit_key, hyper, state, info, prior, task.sample, carry.totals
    )
    score_key = jax.random.fold_in(keys.score, info.number)
    scored, predictor = score(score_key, scoring, learner, task, prior, posterior)

    divergence = scored.log_ratio if scoring.predictor == "drawn" else scored.kl
    row = scored.samples, scored.empirical_risk, divergence
    totals = carry.totals.add(*(jnp.asarray(value, jnp.float32) for value in row))
    metrics = {**prepared, **fitted}
    finite = _all_finite((state, prior, posterior, metrics, scored.kl, scored.log_ratio))
    return Carry(state, totals), Record(info, scored, metrics, finite), predictor


def build_task(stream: Stream, key: Key, number: jax.Array, arrays: Tree, row: Plan) -> Task:
    return stream.task(jax.random.fold_in(Keys.of(key).task, number), number, arrays, row)


def scan_tasks(
    key: Key,
    stream: Stream,
    learner: Learner,
    hyper: Hyper,
    scoring: Scoring,
    carry: Carry,
    arrays: Tree,
    plan: Plan,
    start: jax.Array,
    stop: jax.Array,
) -> tuple[Carry, Record, Predictor]:
    """`lax.scan` of `step` over the rows of a loaded plan, which begins at task `start`.

    Rows from `stop` on are skipped, so that a short last chunk needs no second compilation.
    The records are stacked; the predictor is the last task's.
    """

    # Under jit, so that finding the record's shape and running the task share one trace.
    @jax.jit
    def one_task(carry: Carry, number: jax.Array, row: Plan) -> tuple[Carry, Record, Predictor]:
        task = build_task(stream, key, number, arrays, row)
        return step(key, learner, hyper, scoring, carry, task)

    numbers = start + jnp.arange(len(plan.sample), dtype=jnp.int32)
    _, *shapes = one_task.eval_shape(carry, *jax.tree.map(lambda leaf: leaf[0], (numbers, plan)))
    no_record, no_predictor = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)

    def body(latest: tuple[Carry, Predictor], inputs: tuple[jax.Array, Plan]) -> Tree:
        carry, record, predictor = lax.cond(
            inputs[0] < stop,
            lambda: one_task(latest[0], *inputs),
            lambda: (latest[0], no_record, latest[1]),
        )
        return (carry, predictor), record

    (carry, predictor), records = lax.scan(body, (carry, no_predictor), (numbers, plan))
    return carry, records, predictor


def _all_finite(tree: Tree) -> jax.Array:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
    return jnp.stack([jnp.isfinite(x).all() for x in floats]).all()
