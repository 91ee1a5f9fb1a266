"""The online protocol, and the statement on plasticity."""

import functools
from collections.abc import Iterator
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import optax

import jaxcl
from experiments.coverage import finite
from experiments.coverage.finite import repeated
from experiments.coverage.populations import MODEL, POINTS, TASKS, Population, generated, true_error
from experiments.coverage.through_engine import runs_of, sample_labels
from experiments.coverage.trials import (
    ANYTIME,
    DELTA,
    Outcome,
    Scenario,
    Trial,
    mistaken,
)
from jaxcl import Ledger, learners
from jaxcl.learners import parts

CLASSES, QUOTA, QUOTA_TASKS = 50, 20, 4
SEEDS = 5


def _witness(now: parts.Now) -> parts.Now:
    """Sums each step's true risk before it, and its true and measured risk after it."""

    def true_risk(weights):
        says_one = now.predict(jnp.eye(POINTS), weights=weights).argmax(-1)
        return true_error(says_one, now.info.number) * now.batch.mask.sum()

    errors = (now.predict(now.batch.x).argmax(-1) != now.batch.y) & now.batch.mask
    sums = jnp.stack([true_risk(now.step_weights), true_risk(now.weights), errors.sum()])
    return now.replace(memory=now.memory.at[now.info.number].add(sums))


@functools.cache
def online_trials(batch_size: int, runs: int) -> list[Trial]:
    """The mistake is to train on each minibatch before scoring it."""
    witness = parts.Part(init=lambda now: jnp.zeros((TASKS, 3)), after_step=_witness)
    steps = {"optimizer": optax.sgd, "learning_rate": 3.0 * batch_size, "batch_size": batch_size}
    learner = learners.compose(MODEL, witness, **steps)
    stream = Population("online", True, exact=False) if batch_size > 1 else generated("online")

    def trial(run: jaxcl.Run) -> Trial:
        ledger = run.ledger
        before, after, measured = np.array(run.state.memory, float).T / ledger.samples
        return Trial(ledger, before, Trial(Ledger(ledger.samples, measured, delta=DELTA), after))

    return list(map(trial, runs_of(stream, learner, runs)))


def rarest_so_far(runs: int, as_it_comes: bool = False) -> Iterator[Trial]:
    """The inputs say nothing, and the learner predicts the class that has come least often."""
    random, pool = np.random.default_rng(0), np.arange(CLASSES * QUOTA) % CLASSES
    if as_it_comes:
        labels = random.permuted(np.tile(pool, (runs, 1)), axis=1)
    else:
        dataset = jaxcl.data.from_arrays(
            random.normal(size=(len(pool), 1)), pool, allow_repeats=True
        )
        stream = jaxcl.streams.permuted(dataset, QUOTA_TASKS, protocol="online", test_pool=1)
        labels = sample_labels(stream, runs).reshape(runs, -1)
    counts, errors = np.zeros((runs, CLASSES)), []
    for label in labels.T:
        errors.append(counts.argmin(1) != label)
        counts[np.arange(runs), label] += 1
    for own in np.transpose(errors).reshape(runs, QUOTA_TASKS, -1):
        ledger = Ledger(own.shape[1], own.mean(1), delta=DELTA)
        yield Trial(ledger, np.full(QUOTA_TASKS, 1 - 1 / CLASSES))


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


IN_FOURS = functools.partial(online_trials, 4)
SCENARIOS = {
    "engine: online, a batch of 1": Scenario(functools.partial(online_trials, 1), ANYTIME),
    "engine: online, a batch of 4, unequal": Scenario(IN_FOURS, ANYTIME),
    "online, class quotas": Scenario(rarest_so_far, ANYTIME),
    "plasticity: a steady risk": Scenario(repeated(steady), either_end),
    "plasticity: five seeds on one pool": Scenario(repeated(steady_on_one_pool), either_end),
    "plasticity: beside a fresh learner": Scenario(repeated(beside_a_fresh_learner), either_end),
    "fault: online, training before scoring": Scenario(IN_FOURS, mistaken, sound=False),
    "fault: online, class quotas taken as i.i.d.": Scenario(
        functools.partial(rarest_so_far, as_it_comes=True), ANYTIME, sound=False
    ),
}
