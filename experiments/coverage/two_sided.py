"""Lower bounds, and the scope `seen`."""

import functools
from collections.abc import Callable

import numpy as np

import jaxcl
from experiments.coverage import finite
from experiments.coverage.finite import SIZE, TASKS, repeated
from experiments.coverage.through_engine import engine_trials
from experiments.coverage.trials import DELTA, Outcome, Scenario, Trial, whole_ledger
from jaxcl import Ledger, certify

READ_AFTER = (2, 5, 10)
GROUP_RISKS = np.array([0.0, 0.0, 0.0, 0.9, 0.9, 0.9, 0.9, 0.9, 0.9, 0.9])
SEEN_SAMPLES = 3


def both_ends(**settings: object) -> Callable[[Trial], Outcome]:
    """Fails if either end does, at any of a few tasks. The slack is the lower end's."""

    def judge(trial: Trial) -> Outcome:
        failed, samples = False, trial.ledger.samples
        for stop in sorted({*READ_AFTER, len(samples)}):
            found = certify(trial.ledger, stop=stop, two_sided=True, all_scored=True, **settings)
            weights = samples if found.weighting == "sample" else np.ones(len(samples))
            truth = np.average(trial.true_risks[:stop], weights=weights[:stop])
            failed |= not found.lower <= truth <= found.value
        return Outcome(failed, truth - found.lower)

    return judge


def missing_labels(random: np.random.Generator, counted: bool) -> Trial:
    """Labels go missing where the predictor is right, and then stand as full losses."""
    errors = random.binomial(SIZE, 0.3, TASKS)
    missing = random.binomial(SIZE - errors, 0.4)
    ledger = Ledger(SIZE, (errors + missing) / SIZE, unscored=missing * counted, delta=DELTA)
    return Trial(ledger, np.full(TASKS, 0.3))


def unlucky_posterior(random: np.random.Generator, **options: object) -> Trial:
    """The overfitting learner's mirror image, which piles onto the unluckiest hypothesis."""
    ledger, truth = finite.overfitting(random, **options)
    columns = {name: ledger.column(name) for name in ("kl", "log_ratio", "draws")}
    return Trial(Ledger(ledger.samples, 1 - ledger.empirical_risk, **columns, delta=DELTA), truth)


@functools.cache
def _groups() -> jaxcl.streams.DatasetStream:
    x = np.random.default_rng(0).normal(size=(2000, 1))
    dataset = jaxcl.data.from_arrays(x, np.arange(len(x)) % len(GROUP_RISKS), allow_repeats=True)
    options = {"classes_per_task": 1, "incremental": "class", "train": 1, "test": 1}
    return jaxcl.streams.classes(
        dataset, TASKS, scope="seen", samples=SEEN_SAMPLES, bound_pool=800, **options
    )


def seen_so_far(random: np.random.Generator, fixed_remainder: bool = False) -> Trial:
    """The real stream's quotas, for a predictor that is right on the first tasks alone."""
    stream, so_far = _groups(), np.arange(1, TASKS + 1)
    if fixed_remainder:
        groups = np.arange(SEEN_SAMPLES) % so_far[:, None]
    else:
        key = random.integers(2**32, size=2, dtype=np.uint32)
        groups = stream.dataset.y[stream.plan(key, 0, TASKS).sample]
    risks = (random.random(groups.shape) < GROUP_RISKS[groups]).mean(1)
    truth = np.resize(GROUP_RISKS, TASKS).cumsum() / so_far
    return Trial(Ledger(SEEN_SAMPLES, risks, delta=DELTA), truth)


BOTH = both_ends()
SCENARIOS = {
    "both ends: coin": Scenario(repeated(finite.coin), BOTH),
    "both ends: coin, hoeffding": Scenario(
        repeated(finite.coin), both_ends(bound="hoeffding", planned_tasks=TASKS)
    ),
    "both ends: missing labels": Scenario(repeated(missing_labels, counted=True), BOTH),
    "both ends: unlucky posterior, drawn": Scenario(
        repeated(unlucky_posterior, predictor="drawn"), BOTH
    ),
    "both ends: unlucky posterior, gibbs by draws": Scenario(
        repeated(unlucky_posterior, draws=50), BOTH
    ),
    "engine: both ends, sgd, drawn": Scenario(engine_trials("sgd", "drawn"), BOTH),
    "scope seen": Scenario(repeated(seen_so_far), whole_ledger()),
    "fault: missing labels as errors in a lower bound": Scenario(
        repeated(missing_labels, counted=False), BOTH, sound=False
    ),
    "fault: scope seen with a fixed remainder": Scenario(
        repeated(seen_so_far, fixed_remainder=True), whole_ledger(), sound=False
    ),
}
