"""Real learners driven through the engine, many seeds to a call of one compiled program."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.stats import norm

import jaxcl
from experiments.coverage.populations import (
    EXPECTED_ERROR,
    FRESH_HEAD_SCALE,
    MODEL,
    POINTS,
    SIZE,
    Population,
    generated,
    true_error,
)
from experiments.coverage.trials import DELTA, Trial
from jaxcl import Ledger, Run, learners
from jaxcl.engine.blocking import blocks_if_batched
from jaxcl.types import Learner, PlainLearner, Stream, Weights

RUNS_AT_ONCE = 125
OPTIMISED = {"xla_backend_optimization_level": 1}
"""The tests compile without it, which is twice as quick, and runs several times as slowly."""


def each_seed(
    function: Callable, runs: int, *, batched: bool = True, heavy: bool = False
) -> Iterator:
    """`function(seed)` on the host, in batches. It is compiled once, and with care if `heavy`."""
    size, function = min(runs, RUNS_AT_ONCE), jax.jit(function)
    if batched and not blocks_if_batched(function.trace(np.uint32(0)).jaxpr.jaxpr):
        together = jax.vmap(function)
    else:
        together = functools.partial(jax.lax.map, function)
    together = jax.jit(together, compiler_options=OPTIMISED if heavy else None)
    for first in range(0, runs, size):
        results = jax.device_get(together(np.arange(first, first + size, dtype=np.uint32)))
        yield jax.tree.map(lambda leaf, left=runs - first: leaf[:left], results)


def runs_of(
    stream: Stream, learner: Learner | PlainLearner, runs: int, heavy: bool = False, **options
) -> Iterator[Run]:
    """What `run` gives for each seed, without its work on the host between tasks."""
    program = jaxcl.program(stream, learner, delta=DELTA, **options)
    for traces in each_seed(functools.partial(program, program.hyper), runs, heavy=heavy):
        for run in program.finish(traces):
            # Each trial stands alone, and sharing δ among them would hide a fault.
            alone = run.settings.replace(share=run.settings.share * run.experiment.seeds)
            yield dataclasses.replace(run, settings=alone)


def sample_labels(stream: Stream, runs: int) -> np.ndarray:
    """The labels of the bound examples that the stream draws, by run and task."""
    arrays, tasks = stream.arrays(), np.arange(stream.tasks, dtype=np.int32)

    def labels(seed: jax.Array) -> jax.Array:
        key = jax.random.key(seed)
        return jax.lax.map(lambda task: stream.draw(key, task, "sample", arrays).batch.y, tasks)

    return np.concatenate(list(each_seed(labels, runs)))


def exactly_tested(
    learner: Learner | PlainLearner, predictor: str, unequal: bool, runs: int, heavy: bool = False
) -> Iterator[Trial]:
    stream = Population("holdout" if predictor == "fixed" else "self", unequal)
    for run in runs_of(stream, learner, runs, heavy, predictor=predictor, loss=EXPECTED_ERROR):
        yield Trial(run.ledger, run.metrics["test_risk"])


def with_true_risk(learner: Learner, risk: Callable[[Callable, jax.Array], jax.Array]) -> Learner:
    """Adds the metric `true_risk`, which is `risk(predict, task)` for the fixed predictor."""

    def prepare(key, hyper, state, info, train):
        state, prior, metrics = learner.prepare(key, hyper, state, info, train)
        predict = functools.partial(learner.predict, prior.context, None, info)
        return state, prior, {**metrics, "true_risk": risk(predict, info.number)}

    return learner._replace(prepare=prepare)


def _with_gibbs_risk(learner: Learner) -> Learner:
    def fit(key, hyper, state, info, prior, sample, totals):
        state, posterior, metrics = learner.fit(key, hyper, state, info, prior, sample, totals)
        mean, scale = posterior
        scale = scale if isinstance(scale, Weights) else Weights(scale, [scale])
        says_one = norm.cdf((mean.shared + mean.heads[0]) / jnp.hypot(scale.shared, scale.heads[0]))
        return state, posterior, {**metrics, "true_risk": true_error(says_one, info.number)}

    return learner._replace(fit=fit)


def fixed_risk(predict: Callable, number: jax.Array) -> jax.Array:
    return true_error(predict(jnp.eye(POINTS)).argmax(-1), number)


@functools.cache
def engine_trials(name: str, predictor: str, unequal: bool = False) -> Callable[[int], list[Trial]]:
    extra = {
        "ewc": {"strength": 1.0},
        "replay": {"buffer_size": 20},
        "vi": {"kl_weight": 0.03, "prior_scale": FRESH_HEAD_SCALE, "learn_scale": True},
    }

    @functools.cache
    def trials(runs: int) -> list[Trial]:
        plain = learners.LEARNERS[name](
            MODEL,
            posterior_scale=FRESH_HEAD_SCALE,
            optimizer=optax.sgd,
            learning_rate=3.0,
            epochs=8,
            batch_size=SIZE,
            **extra.get(name, {}),
        )
        if predictor == "drawn":
            return list(exactly_tested(plain, predictor, unequal, runs))
        if predictor == "fixed":
            protocol, learner = "holdout", learners.held_out(plain, absorb=True)
            learner = with_true_risk(learner, fixed_risk)
        else:
            protocol, learner = "self", _with_gibbs_risk(learners.self_certified(plain))
        stream = Population(protocol, unequal, exact=False) if unequal else generated(protocol)
        heavy = predictor == "gibbs" or name == "replay"
        finished = runs_of(stream, learner, runs, heavy, predictor=predictor)
        return [Trial(run.ledger, run.metrics["true_risk"]) for run in finished]

    return trials


def with_kl_averaged(trial: Trial) -> Trial:
    ledger, mean = trial.ledger, trial.ledger.column("log_ratio") / (2 * POINTS)
    averaged = Ledger(ledger.samples, ledger.empirical_risk, log_ratio=mean, delta=DELTA)
    return trial._replace(ledger=averaged)
