"""The order in which a learner is handed a task's examples, and is scored on them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcl import prng
from jaxcl.engine.online import learn_online
from jaxcl.engine.scoring import Predictor, Score, Scoring, score
from jaxcl.types import Batch, Hyper, Key, Learner, Metrics, MixedTask, Task, Totals, Tree

ORDER = 2**31 - 1
"""Folded into the scoring key, far from the numbers that `split` folds in."""


class Outcome(NamedTuple):
    state: Tree
    score: Score
    predictor: Predictor
    counts: jax.Array
    """Of the clipped and of the unscored losses."""
    metrics: Metrics
    beliefs: Tree
    """The prior and the posterior."""


def learn_and_score(
    learner_key: Key,
    score_key: Key,
    learner: Learner,
    hyper: Hyper,
    scoring: Scoring,
    state: Tree,
    totals: Totals,
    task: Task | MixedTask,
) -> Outcome:
    """The keys are the run's own, and the task's number is folded into them."""
    info, train, online = task.info, task.train, {}
    prepare_key, fit_key = prng.split(prng.fold_in(learner_key, info.number))
    score_key = prng.fold_in(score_key, info.number)
    holds_out = not scoring.online or len(train.mask) > 0
    if scoring.online:
        examples, test = (train, _none_of(task.test)) if holds_out else (task.sample, task.test)
        keys = prepare_key, prng.fold_in(score_key, ORDER)
        passed = learn_online(*keys, learner, hyper, scoring, state, info, examples, test)
        state, train, online = passed.state, _none_of(train), dict(passed.metrics)
    state, prior, prepared = learner.prepare(prepare_key, hyper, state, info, train)
    if not holds_out:
        samples, losses, zero = task.sample.mask.sum(), passed.losses, jnp.zeros(())
        total = losses.sum(keepdims=True)
        scored = Score(samples, total, samples, zero, zero, losses, passed.test_losses)
        return Outcome(state, scored, Predictor(prior.context), passed.counts, online, prior)

    # Only now, with the prior settled, is the bound sample handed over. The engine keeps its own
    # copy, since a learner could write the sample's statistics into a dictionary that both share.
    own_prior = jax.tree.map(lambda leaf: leaf, prior)
    state, posterior, fitted = learner.fit(fit_key, hyper, state, info, prior, task.sample, totals)
    results = score(score_key, scoring, learner, task, own_prior, posterior)
    return Outcome(state, *results, {**online, **prepared, **fitted}, (own_prior, posterior))


def _none_of(batch: Batch) -> Batch:
    return jax.tree.map(lambda leaf: leaf[:0], batch)
