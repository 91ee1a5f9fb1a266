"""The traced core: one task's step, and the scan of it over tasks."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl import prng
from jaxcl.engine.diagnostics import GAP, diagnose
from jaxcl.engine.frozen import completed, computed_part, passed_through
from jaxcl.engine.losses import CLIPPED, UNSCORED
from jaxcl.engine.one_task import learn_and_score
from jaxcl.engine.scoring import Predictor, Score, Scoring
from jaxcl.learners.loops import settled
from jaxcl.losses import ZERO_ONE
from jaxcl.types import (
    Hyper,
    Key,
    Learner,
    Metrics,
    MixedTask,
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
    return Keys(*jax.vmap(prng.fold_in, (None, 0))(key, jnp.arange(len(Keys._fields))))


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
    totals = Totals(*jnp.zeros(len(Totals._fields)))
    return Carry(learner.init(Keys.of(key).init, hyper, spec), totals)


def step(
    key: Key, learner: Learner, hyper: Hyper, scoring: Scoring, carry: Carry, task: Task | MixedTask
) -> tuple[Carry, Record, Predictor]:
    """Learns and scores one task. `key` is the run's own; the task's number is folded into it."""
    keys = Keys.of(key)
    state, scored, predictor, counts, metrics, beliefs = learn_and_score(
        keys.learner, keys.score, learner, hyper, scoring, carry.state, carry.totals, task
    )
    divergence = scored.log_ratio if scoring.predictor == "drawn" else scored.kl
    row = scored.samples, scored.empirical_risk, divergence
    totals = carry.totals.add(
        *(jnp.asarray(value, jnp.result_type(carry.totals.kl)) for value in row)
    )
    finite = _all_finite((_without_limits(state), beliefs, metrics, scored.kl, scored.log_ratio))
    metrics = {**metrics, UNSCORED: counts[1]}
    metrics |= {} if scoring.loss == ZERO_ONE else {CLIPPED: counts[0]}
    if scoring.diagnostics and (plain := learner.plain) is not None:
        probed = task.test if len(task.test.mask) else task.sample
        # Under the scope `seen`, only the training examples are all the task's own.
        probed = task.train if isinstance(task, MixedTask) else probed
        metrics |= diagnose(plain.model, plain.weights(state), task.info, probed)
    if scoring.fresh is not None:
        fresh = init(key, learner, hyper, scoring.fresh)
        theirs = learn_and_score(keys.learner, keys.score, learner, hyper, scoring, *fresh, task)[1]
        gaps = scored.test_losses - theirs.test_losses
        metrics[GAP] = gaps.sum() / jnp.maximum(task.test.mask.sum(), 1)
        if scoring.fresh_is_rival:
            metrics |= {
                "fresh_risk": theirs.empirical_risk,
                "fresh_kl": theirs.kl,
                "fresh_log_ratio": theirs.log_ratio,
            }
    return Carry(state, totals), Record(task.info, scored, metrics, finite), predictor


def build_task(
    stream: Stream, key: Key, number: jax.Array, arrays: Tree, row: Plan
) -> Task | MixedTask:
    return stream.task(prng.fold_in(Keys.of(key).task, number), number, arrays, row)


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
    stop: jax.Array | None,
) -> tuple[Carry, Record, Predictor]:
    """`lax.scan` of `step` over the rows of a loaded plan, which begins at task `start`.

    Rows from any `stop` on are skipped, so that a short last chunk needs no second compilation.
    The records are stacked; the predictor is the last task's.
    """

    # Under jit, so that finding the record's shape and running the task share one trace.
    @jax.jit
    def one_task(
        carry: Carry, number: jax.Array, row: Plan
    ) -> tuple[tuple[Carry, Predictor], Record]:
        task = build_task(stream, key, number, arrays, row)
        carry, record, predictor = step(key, learner, hyper, scoring, carry, task)
        return (carry, predictor), record

    numbers = start + jnp.arange(len(plan.sample), dtype=jnp.int32)
    row = jax.tree.map(lambda leaf: leaf[0], (numbers, plan))
    carry = settled(carry, lambda carry: one_task.eval_shape(carry, *row)[0][0])
    first = carry, *row
    traced, given = one_task.trace(*first), jax.tree.leaves(carry)
    kept_shapes, record_shapes = traced.out_info
    # Frozen weights stay outside the loop, which would copy them into the carry and the predictor.
    sources = passed_through(traced, first, len(given))[: len(jax.tree.leaves(kept_shapes))]
    constant = {place for place, source in enumerate(sources) if source == place}
    sources = tuple(source if source in constant else None for source in sources)
    shapes = one_task.eval_shape(*first)[0][1], record_shapes
    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    no_predictor, no_record = settled(zeros, lambda _: shapes)

    def whole(changing: list[Tree]) -> tuple[Carry, Predictor]:
        return jax.tree.unflatten(
            jax.tree.structure(kept_shapes), completed(changing, sources, given)
        )

    # A gradient keeps each task's carry, and works the task out again from it.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def body(changing: list[Tree], inputs: tuple[jax.Array, Plan]) -> Tree:
        def learn() -> Tree:
            kept, record = one_task(whole(changing)[0], *inputs)
            return computed_part(kept, sources), record

        if stop is None:
            return learn()
        return lax.cond(inputs[0] < stop, learn, lambda: (changing, no_record))

    changing, records = lax.scan(
        body, computed_part((carry, no_predictor), sources), (numbers, plan)
    )
    carry, predictor = whole(changing)
    return carry, records, predictor


def _without_limits(state: Tree) -> Tree:
    """An optimiser may hold a single infinity, as `reduce_on_plateau` does for its best loss."""
    return jax.tree.map(
        lambda leaf: (
            jnp.where(jnp.isinf(leaf), 0, leaf) if _is_float(leaf) and jnp.ndim(leaf) == 0 else leaf
        ),
        state,
    )


def _is_float(leaf: Tree) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def _all_finite(tree: Tree) -> jax.Array:
    # Zero times a value is NaN unless that is finite. Arrays of a shape share their kernels, which
    # would otherwise be a fifth of all that is compiled.
    by_shape: dict[tuple[int, ...], jax.Array] = {}
    for leaf in filter(_is_float, jax.tree.leaves(tree)):
        zeros = jnp.multiply(lax.stop_gradient(leaf), 0).astype(jnp.float32)
        by_shape[zeros.shape] = by_shape.get(zeros.shape, 0) + zeros
    return jnp.isfinite(sum(zeros.sum() for zeros in by_shape.values()))
