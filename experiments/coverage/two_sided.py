"""Lower bounds, and the scope `seen`."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

import jaxcl
from experiments.coverage import finite
from experiments.coverage.finite import SIZE, TASKS, repeated
from experiments.coverage.through_engine import engine_trials, sample_labels
from experiments.coverage.trials import ANYTIME, DELTA, Outcome, Scenario, Trial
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
    ledger, truth, _ = finite.overfitting(random, **options)
    columns = {name: ledger.column(name) for name in ("kl", "log_ratio", "draws")}
    return Trial(Ledger(ledger.samples, 1 - ledger.empirical_risk, **columns, delta=DELTA), truth)


def _groups() -> jaxcl.streams.DatasetStream:
    x = np.random.default_rng(0).normal(size=(2000, 1))
    dataset = jaxcl.data.from_arrays(x, np.arange(len(x)) % len(GROUP_RISKS), allow_repeats=True)
    options = {"classes_per_task": 1, "incremental": "class", "train": 1, "test": 1}
    return jaxcl.streams.classes(
        dataset, TASKS, scope="seen", samples=SEEN_SAMPLES, bound_pool=800, **options
    )


def seen_so_far(runs: int, fixed_remainder: bool = False) -> Iterator[Trial]:
    """The real stream's quotas, for a predictor that is right on the first tasks alone."""
    random, so_far = np.random.default_rng(0), np.arange(1, TASKS + 1)
    if fixed_remainder:
        groups = np.tile(np.arange(SEEN_SAMPLES) % so_far[:, None], (runs, 1, 1))
    else:
        groups = sample_labels(_groups(), runs)
    truth = np.resize(GROUP_RISKS, TASKS).cumsum() / so_far
    for risks in (random.random(groups.shape) < GROUP_RISKS[groups]).mean(2):
        yield Trial(Ledger(SEEN_SAMPLES, risks, delta=DELTA), truth)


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
    "scope seen": Scenario(seen_so_far, ANYTIME),
    "fault: missing labels as errors in a lower bound": Scenario(
        repeated(missing_labels, counted=False), BOTH, sound=False
    ),
    "fault: scope seen with a fixed remainder": Scenario(
        functools.partial(seen_so_far, fixed_remainder=True), ANYTIME, sound=False
    ),
}
