"""The online protocol, and the statement on plasticity."""

import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import optax

import jaxcl
from experiments.coverage import finite
from experiments.coverage.finite import repeated
from experiments.coverage.through_engine import MODEL, POINTS, TASKS, Population, chances
from experiments.coverage.trials import DELTA, Outcome, Scenario, Trial, whole_ledger
from jaxcl import Ledger, learners
from jaxcl.learners import parts

CLASSES, QUOTA, QUOTA_TASKS = 50, 20, 4
SEEDS = 5


def _witness(now: parts.Now) -> parts.Now:
    """Sums each step's true risk before it, and its true and measured risk after it."""

    def true_risk(weights):
        says_one = now.predict(jnp.eye(POINTS), weights=weights).argmax(-1)
        ones = chances(now.info.number)
        return jnp.where(says_one, 1 - ones, ones).mean() * now.batch.mask.sum()

    errors = (now.predict(now.batch.x).argmax(-1) != now.batch.y) & now.batch.mask
    sums = jnp.stack([true_risk(now.step_weights), true_risk(now.weights), errors.sum()])
    return now.replace(memory=now.memory.at[now.info.number].add(sums))


@functools.cache
def _runs(batch_size: int, runs: int) -> list[jaxcl.Run]:
    witness = parts.Part(init=lambda now: jnp.zeros((TASKS, 3)), after_step=_witness)
    steps = {"optimizer": optax.sgd, "learning_rate": 3.0 * batch_size, "batch_size": batch_size}
    learner = learners.compose(MODEL, witness, **steps)
    stream = Population("online", unequal=batch_size > 1)
    return jaxcl.sweep(stream, learner, runs, delta=DELTA, runs_at_once=20)


def online_trials(batch_size: int, trains_first: bool = False) -> Callable[[int], Iterator[Trial]]:
    def trials(runs: int) -> Iterator[Trial]:
        for run in _runs(batch_size, runs):
            ledger = run.ledger
            before, after, measured = np.array(run.state.memory, float).T / ledger.samples
            leaky = Trial(Ledger(ledger.samples, measured, delta=DELTA), after)
            yield leaky if trains_first else Trial(ledger, before)

    return trials


@functools.cache
def _with_quotas() -> jaxcl.streams.DatasetStream:
    x = np.random.default_rng(0).normal(size=(CLASSES * QUOTA, 1))
    dataset = jaxcl.data.from_arrays(x, np.arange(len(x)) % CLASSES, allow_repeats=True)
    return jaxcl.streams.permuted(dataset, QUOTA_TASKS, protocol="online", test_pool=1)


def rarest_so_far(random: np.random.Generator, as_it_comes: bool = False) -> Trial:
    """The inputs say nothing, and the learner predicts the class that has come least often."""
    stream, key = _with_quotas(), random.integers(2**32, size=2, dtype=np.uint32)
    ids = (
        random.permutation(stream.examples)
        if as_it_comes
        else stream.plan(key, 0, QUOTA_TASKS).sample
    )
    counts, errors = np.zeros(CLASSES), []
    for label in stream.dataset.y[ids].ravel():
        errors.append(counts.argmin() != label)
        counts[label] += 1
    errors = np.reshape(errors, (QUOTA_TASKS, -1))
    ledger = Ledger(errors.shape[1], errors.mean(1), delta=DELTA)
    return Trial(ledger, np.full(QUOTA_TASKS, 1 - 1 / CLASSES))


def steady(random: np.random.Generator) -> list[Ledger]:
    return [finite.coin(random, risk=0.5).ledger]


def steady_on_one_pool(random: np.random.Generator) -> list[Ledger]:
    """Seeds that err on the same examples, but for a tenth."""
    shape = SEEDS, finite.TASKS, finite.SIZE
    shared, own = random.random(shape[1:]) < 0.5, random.random(shape) < 0.5
    errors = np.where(random.random(shape) < 0.9, shared, own)
    return [Ledger(finite.SIZE, each.mean(1), delta=DELTA) for each in errors]


def beside_a_fresh_learner(random: np.random.Generator) -> list[SimpleNamespace]:
    """What `plasticity` reads of a run with `fresh_gap`. Both learners are equally good."""
    own, fresh = (finite.coin(random, risk=0.5).ledger for _ in range(2))
    metrics = {"fresh_risk": fresh.empirical_risk, "fresh_kl": np.zeros(len(fresh))}
    return [SimpleNamespace(ledger=own, metrics=metrics)]


def either_end(runs: list) -> Outcome:
    """The true risk is a half throughout. A false proof needs one of the ends to be wrong."""
    verdict = jaxcl.plasticity(runs, all_scored=True)
    holds = verdict.late.lower <= 0.5 <= verdict.early.value
    holds &= verdict.fresh is None or verdict.fresh.value >= 0.5
    return Outcome(not holds, verdict.early.value - verdict.late.lower)


ANYTIME = whole_ledger()
SCENARIOS = {
    "engine: online, a batch of 1": Scenario(online_trials(1), ANYTIME),
    "engine: online, a batch of 4, unequal": Scenario(online_trials(4), ANYTIME),
    "online, class quotas": Scenario(repeated(rarest_so_far), ANYTIME),
    "plasticity: a steady risk": Scenario(repeated(steady), either_end),
    "plasticity: five seeds on one pool": Scenario(repeated(steady_on_one_pool), either_end),
    "plasticity: beside a fresh learner": Scenario(repeated(beside_a_fresh_learner), either_end),
    "fault: online, training before scoring": Scenario(online_trials(4, True), ANYTIME, False),
    "fault: online, class quotas taken as i.i.d.": Scenario(
        repeated(rarest_so_far, as_it_comes=True), ANYTIME, sound=False
    ),
}
