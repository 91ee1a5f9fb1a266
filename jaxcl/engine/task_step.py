"""One task: the order in which a learner is handed its examples, and is scored on them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcl import prng
from jaxcl.bounds.premises import BLOCKS
from jaxcl.engine.blocks import joined, score_in_blocks
from jaxcl.engine.diagnostics import GAP, diagnose
from jaxcl.engine.losses import CLIPPED, UNSCORED
from jaxcl.engine.online import ANYTIME, LEARNED, Look, learn_online
from jaxcl.engine.scoring import Predictor, Score, Scoring, score
from jaxcl.losses import ZERO_ONE
from jaxcl.types import (
    Batch,
    Hyper,
    Key,
    Learner,
    Metrics,
    Numeric,
    Spec,
    Task,
    TaskInfo,
    Totals,
    Tree,
)

ORDER = 2**31 - 1
"""Folded into the scoring key, far from the numbers that `split` folds in."""


class Keys(NamedTuple):
    """A run's independent sources of randomness."""

    stream: Key
    init: Key
    learner: Key
    score: Key

    @classmethod
    def of(cls, key: Key) -> "Keys":
        return _keys(key)


@jax.jit
def _keys(key: Key) -> Keys:
    return Keys(*jax.vmap(prng.fold_in, (None, 0))(key, jnp.arange(len(Keys._fields))))


def seed_key(seed: Numeric) -> Key:
    return _seed_key(seed if isinstance(seed, jax.Array) else np.uint32(seed))


@jax.jit
def _seed_key(seed: Numeric) -> Key:
    return prng.fold_in(jax.random.key(0), seed)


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
    sealed_losses: jax.Array | None = None
    """Those of the task's own model, on the examples that will score the final one."""
    observed: Tree = None
    """What an observer of the scan made of the learner's state."""


def init(key: Key, learner: Learner, hyper: Hyper, spec: Spec) -> Carry:
    """The carry before the first task.

    Args:
        key: the run's.
        learner, hyper: the method, and its hyperparameters.
        spec: the stream's.
    """
    totals = Totals(*jnp.zeros(len(Totals._fields)))
    return Carry(learner.init(Keys.of(key).init, hyper, spec), totals)


def step(
    key: Key,
    learner: Learner,
    hyper: Hyper,
    scoring: Scoring,
    carry: Carry,
    task: Task,
    watch: Look | None = None,
) -> tuple[Carry, Record, Predictor]:
    """Learns and scores one task.

    Args:
        key: the run's. The task's number is folded into it.
        learner, hyper: the method, and its hyperparameters.
        scoring: what is measured.
        carry: from `init`, or from the task before.
        task: its examples.
        watch: `watch(predict, learned)` gives the accuracy at a moment, for `scoring.watch`.
    """
    keys = Keys.of(key)
    state, scored, predictor, counts, metrics, beliefs = _learn_and_score(
        keys.learner, keys.score, learner, hyper, scoring, carry.state, carry.totals, task, watch
    )
    divergence = scored.log_ratio if scoring.predictor == "drawn" else scored.kl
    row = scored.samples, scored.empirical_risk, divergence
    totals = carry.totals.add(
        *(jnp.asarray(value, jnp.result_type(carry.totals.kl)) for value in row)
    )
    finite = _all_finite((_without_limits(state), beliefs, metrics, scored.kl, scored.log_ratio))
    metrics = {**metrics, UNSCORED: counts[1]}
    if watch is not None:
        learned = task.train.mask.sum() + task.sample.mask.sum() * _trains_on_sample(
            learner, scoring, task
        )
        at_end = watch(functools.partial(learner.predict_latest, state), learned)
        metrics |= {
            ANYTIME: jnp.append(metrics.get(ANYTIME, jnp.zeros(0)), at_end),
            LEARNED: learned,
        }
    metrics |= {} if scoring.loss == ZERO_ONE else {CLIPPED: counts[0]}
    if scoring.diagnostics and (plain := learner.plain) is not None:
        probed = task.test if len(task.test.mask) else task.sample
        # Under the scope `seen`, only the training examples are all the task's own.
        probed = task.train if task.sample_info is not None else probed
        metrics |= diagnose(plain.model, plain.weights(state), task.info, probed)
    if scoring.fresh is not None:
        fresh = init(key, learner, hyper, scoring.fresh)
        theirs = _learn_and_score(keys.learner, keys.score, learner, hyper, scoring, *fresh, task)[
            1
        ]
        gaps = scored.test_losses - theirs.test_losses
        metrics[GAP] = gaps.sum() / jnp.maximum(task.test.mask.sum(), 1)
        if scoring.fresh_is_rival:
            row = lax.stop_gradient((theirs.empirical_risk, theirs.kl, theirs.log_ratio))
            metrics |= dict(zip(("fresh_risk", "fresh_kl", "fresh_log_ratio"), row, strict=True))
    return Carry(state, totals), Record(task.info, scored, metrics, finite), predictor


class Outcome(NamedTuple):
    state: Tree
    score: Score
    predictor: Predictor
    counts: jax.Array
    """Of the clipped and of the unscored losses."""
    metrics: Metrics
    beliefs: Tree
    """The prior and the posterior."""


def _learn_and_score(
    learner_key: Key,
    score_key: Key,
    learner: Learner,
    hyper: Hyper,
    scoring: Scoring,
    state: Tree,
    totals: Totals,
    task: Task,
    watch: Look | None = None,
) -> Outcome:
    """The keys are the run's own, and the task's number is folded into them."""
    info, train, online = task.info, task.train, {}
    prepare_key, fit_key = prng.split(prng.fold_in(learner_key, info.number))
    score_key = prng.fold_in(score_key, info.number)
    order_key = prng.fold_in(score_key, ORDER)
    if scoring.predictor == BLOCKS:
        blocks = score_in_blocks(prepare_key, order_key, learner, hyper, scoring.loss, state, task)
        everything = joined(train, task.sample)
        state, prior, prepared = learner.prepare(prepare_key, hyper, state, info, everything)
        scored = _without_kl(blocks.losses, blocks.is_scored, blocks.test_losses)
        scored = scored._replace(is_scored=blocks.is_scored)
        return Outcome(state, scored, Predictor(prior.context), blocks.counts, prepared, prior)
    holds_out = not scoring.online or len(train.mask) > 0
    if scoring.online:
        examples, test = (train, _none_of(task.test)) if holds_out else (task.sample, task.test)
        # A bound sample is always shuffled: its order might tell of the examples still to come.
        shuffle = None if holds_out and scoring.keeps_order else order_key
        passed = learn_online(
            prepare_key, shuffle, learner, hyper, scoring, state, info, examples, test, watch
        )
        state, train, online = passed.state, _none_of(train), dict(passed.metrics)
    state, prior, prepared = learner.prepare(prepare_key, hyper, state, info, train)
    if not holds_out:
        scored = _without_kl(passed.losses, task.sample.mask, passed.test_losses)
        return Outcome(state, scored, Predictor(prior.context), passed.counts, online, prior)

    # Only now, with the prior settled, is the bound sample handed over. The engine keeps its own
    # copy, since a learner could write the sample's statistics into a dictionary that both share.
    own_prior = jax.tree.map(lambda leaf: leaf, prior)
    posterior, fitted = prior.gaussian, dict[str, jax.Array]()
    if learner.fit is not None:
        given = fit_key, hyper, state, info, prior, task.sample, totals
        state, posterior, fitted = learner.fit(*given)  # type: ignore[assignment]
    results = score(score_key, scoring, learner, task, own_prior, posterior)
    return Outcome(state, *results, {**online, **prepared, **fitted}, (own_prior, posterior))


def _trains_on_sample(learner: Learner, scoring: Scoring, task: Task) -> bool:
    is_passed = scoring.online and len(task.train.mask) == 0
    return is_passed or learner.fit is not None or scoring.predictor == BLOCKS


def _without_kl(losses: jax.Array, mask: jax.Array, test_losses: jax.Array) -> Score:
    samples, zero = mask.sum(), jnp.zeros(())
    return Score(samples, losses.sum(keepdims=True), samples, zero, zero, losses, test_losses)


def _none_of(batch: Batch) -> Batch:
    return jax.tree.map(lambda leaf: leaf[:0], batch)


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
