"""How often the audit's statements fail at any time, when it is done rightly and with faults."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from scipy.stats import binom

from experiments.audit import worlds
from experiments.audit.simulation import alarmed, audited, with_batch
from experiments.audit.worlds import DELTA, Truth, World
from jaxcl.audit.alarms import is_raised
from jaxcl.audit.evidence import Evidence, draw_batch, plan_batch
from jaxcl.audit.quantities import Quantity
from jaxcl.audit.questions import Questions
from jaxcl.audit.readings import ERROR, Readings
from jaxcl.audit.requirements import Requirement
from jaxcl.bounds import anytime
from jaxcl.bounds.single_look import most_ones
from jaxcl.bounds.stratified import over_windows

RUNS_AT_ONCE = 100
FAULT = "fault: "
Failures = Iterator[tuple[str, np.ndarray]]
"""Each statement's name, and whether it failed in each run."""


def true_values(truth: Truth, windows: np.ndarray) -> np.ndarray:
    if callable(truth):
        return np.array([truth(first, last) for first, last in windows.T.tolist()])
    numerator, denominator = over_windows(truth, *windows)
    return numerator / np.where(denominator > 0, denominator, np.nan)


def false_alarms(readings: Readings, quantity: Quantity, truth: Truth) -> np.ndarray:
    """Against limits that every window only just meets, on either side."""
    values = true_values(truth, np.array(np.triu_indices(len(readings.shares))))
    limits = {"<=": np.nanmax(values), ">=": np.nanmin(values)}
    each = (is_raised(readings, quantity, Requirement("", *limit)) for limit in limits.items())
    return np.any(list(each), (0, -1))


def ends_missed(
    readings: Readings, quantity: Quantity, truth: Truth, windows: np.ndarray, alone: bool
) -> tuple[np.ndarray, np.ndarray]:
    true = true_values(truth, windows)
    interval = readings.interval(quantity, *windows, alone)
    return (true < interval.lower).any(-1), (true > interval.upper).any(-1)


def statements(world: World, evidence: Evidence, each_alone: bool = True) -> Failures:
    """All that a folder states together; and each end of each question when it has all of δ."""
    questions, last = world.questions, np.arange(evidence.batches)
    changes = [t * (batch.change is not None) for t, batch in enumerate(world.batches)]
    firsts = 0 * last, np.maximum(last - questions.recent + 1, 0), np.maximum.accumulate(changes)
    windows = np.unique(np.concatenate([[first, last] for first in firsts], 1), axis=1)
    readings = Readings.of(evidence, questions)
    alone = readings._replace(questions=Questions(**vars(questions) | {"delta": 2 * DELTA}))
    anywhere = np.zeros(len(evidence.labels), bool)
    for quantity, truth in world.truths.items():
        anywhere |= np.logical_or(*ends_missed(readings, quantity, truth, windows, False))
        anywhere |= false_alarms(readings, quantity, truth)
        if each_alone:
            missed = ends_missed(alone, quantity, truth, np.array([0 * last, last]), True)
            yield from zip(
                (f"{quantity.name}, {end}" for end in ("lower", "upper")), missed, strict=True
            )
    yield "all together", anywhere


def plain(make: Callable[[], World]) -> Callable[[int, int], Failures]:
    def scenario(runs: int, seed: int) -> Failures:
        world = make()
        return statements(world, audited(world.questions, world.batches, runs, seed))

    return scenario


def faulty(name: str, world: World, evidence: Evidence) -> Failures:
    yield FAULT + name, dict(statements(world, evidence, each_alone=False))["all together"]


def with_design(evidence: Evidence, **changes: np.ndarray) -> Evidence:
    return evidence._replace(
        designs={**evidence.designs, "error": evidence.designs["error"]._replace(**changes)}
    )


def hidden_errors(runs: int, seed: int) -> Failures:
    world = worlds.hidden_errors()
    evidence = audited(world.questions, world.batches, runs, seed)
    yield from statements(world, evidence)
    nearly_one = np.full_like(evidence.chances, 1 - 1e-9)
    yield from faulty("no 1/q", world, evidence._replace(chances=nearly_one))
    design, values = evidence.designs["error"], evidence.labels
    guess = design.guess + values - design.drawn_guess
    memorised = with_design(evidence, guess=guess, drawn_guess=values)
    yield from faulty("guesses that memorise their labels", world, memorised)


def missing_errors(runs: int, seed: int) -> Failures:
    """Four in five errors never get their label."""
    world, random = worlds.hidden_errors(), np.random.default_rng(seed)
    evidence = Evidence.empty((runs,))
    for batch in world.batches:
        is_lost = (batch.labels == 1) & (random.random((runs, len(batch.labels))) < 0.8)
        partial = batch._replace(labels=np.where(is_lost, np.nan, batch.labels))
        evidence = with_batch(evidence, world.questions, partial, random)
    yield from statements(world, evidence)
    # A stratum whose label is dropped is left with its guess.
    waits, guesses = np.isnan(evidence.labels), evidence.designs["error"].drawn_guess
    dropped = with_design(evidence, drawn_guess=np.where(waits, 0, guesses))
    yield from faulty(
        "missing labels dropped",
        world,
        dropped.with_labels(slice(None), np.nan_to_num(evidence.labels)),
    )


def never_drawn(runs: int, seed: int) -> Failures:
    world = worlds.hidden_errors()
    doubtful = slice(len(world.batches[0].labels) // 5, None)
    batches = (
        batch._replace(
            rows={n: c[doubtful] for n, c in batch.rows.items()}, labels=batch.labels[doubtful]
        )
        for batch in world.batches
    )
    evidence = audited(world.questions, batches, runs, seed)
    yield from faulty("the most confident fifth never drawn", world, evidence)


def adversary(runs: int, seed: int) -> Failures:
    """It errs on the least likely rows, and errs more while the estimate is too low."""
    questions, random, rows, days = Questions(recent=5), np.random.default_rng(seed), 100, 30
    evidence, errors, ahead = Evidence.empty((runs,)), [], np.zeros((runs, 1))
    for _ in range(days):
        columns = {"prediction": np.zeros(rows), "doubt": random.beta(0.5, 4, rows)}
        plan = plan_batch(evidence, questions, columns, 12)
        rank = plan.strata.chances.argsort(-1).argsort(-1)
        wrong = 1.0 * (rank < np.where(ahead > 0, 0.4, 0.05) * rows)
        drawn, start = draw_batch(evidence, plan, random), evidence.edges[-1]
        labels = np.take_along_axis(wrong, drawn.rows, -1)
        evidence = drawn.evidence.with_labels(slice(start, None), labels)
        ahead += (wrong.sum(-1) - (labels / evidence.chances[:, start:]).sum(-1))[:, None]
        errors.append(wrong.sum(-1))
    truth = np.array([np.transpose(errors), np.full((runs, days), rows)])
    readings, last = Readings.of(evidence, questions), np.arange(days)
    together = np.concatenate([[0 * last, last], [np.maximum(last - 4, 0), last]], 1)
    yield "all together", np.logical_or(*ends_missed(readings, ERROR, truth, together, False))
    alone = readings._replace(questions=Questions(delta=2 * DELTA))
    missed = ends_missed(alone, ERROR, truth, np.array([0 * last, last]), True)
    yield from zip(("error, lower", "error, upper"), missed, strict=True)


def alarm(runs: int, seed: int) -> Failures:
    world = worlds.at_the_threshold()
    questions, threshold = world.questions, world.questions.alarm_above
    evidence = audited(questions, world.batches, runs, seed)
    readings = Readings.of(evidence, questions)
    with_all = readings._replace(questions=Questions(**vars(questions) | {"delta": 2 * DELTA}))
    yield "false alarm", alarmed(readings, threshold).any(-1)
    yield "false alarm, with all of δ", alarmed(with_all, threshold).any(-1)
    waits = np.random.default_rng(seed).random(evidence.labels.shape) < 0.2
    for name, stand_in in {
        "false alarm, with labels waiting": np.nan,
        f"{FAULT}waiting labels as errors": 1,
    }.items():
        partial = evidence.with_labels(slice(None), np.where(waits, stand_in, evidence.labels))
        yield name, alarmed(Readings.of(partial, questions), threshold).any(-1)
    unshared = with_all._replace(shares=np.ones(evidence.batches))
    yield f"{FAULT}an alarm without shares", alarmed(unshared, threshold).any(-1)


def exact_look(runs: int, seed: int) -> Failures:
    """The fault takes a fresh look after every ten labels, and keeps the best."""
    world = worlds.pass_or_fail()
    evidence = audited(world.questions, world.batches, runs, seed)
    yield from statements(world, evidence)
    passes, rows = world.truths[ERROR][:, 0].astype(int).tolist()
    counts, sizes = evidence.labels.cumsum(-1).astype(int), range(10, evidence.edges[-1] + 1, 10)
    most = np.vectorize(functools.cache(functools.partial(most_ones, rows=rows, delta=DELTA)))
    is_missed = np.any([most(counts[:, size - 1], size) < passes for size in sizes], 0)
    yield f"{FAULT}a single look, topped up until it passes", is_missed


def coin_flippers(runs: int, seed: int) -> Failures:
    best = np.random.default_rng(seed).binomial(1000, 0.5, (runs, 4096)).min(1) / 1000
    yield f"{FAULT}the best of 4,096, on the examples that chose it", anytime(best, 0.0, 1000) < 0.5


SCENARIOS = {
    "every question": plain(worlds.every_question),
    "regression": plain(worlds.regression),
    "three classes": plain(functools.partial(worlds.of_classes, 3)),
    "twelve classes": plain(functools.partial(worlds.of_classes, 12)),
    "lying judge": plain(worlds.lying_judge),
    "single look, lying judge": plain(functools.partial(worlds.lying_judge, single_look=True)),
    "single look, classes": plain(functools.partial(worlds.of_classes, 3, single_look=True)),
    "single look, exact": exact_look,
    "hidden errors": hidden_errors,
    "missing errors": missing_errors,
    "never drawn": never_drawn,
    "adversary": adversary,
    "alarm": alarm,
    "coin flippers": coin_flippers,
}


def study(name: str, runs: int) -> dict[str, int]:
    """How many runs each statement failed in."""
    failures: dict[str, int] = {}
    for seed, start in enumerate(range(0, runs, RUNS_AT_ONCE), 100):
        for statement, failed in SCENARIOS[name](min(RUNS_AT_ONCE, runs - start), seed):
            failures[statement] = failures.get(statement, 0) + int(failed.sum())
    return failures


def is_surprise(statement: str, failures: int, runs: int) -> bool:
    """An exact bound fails as often as δ allows, and so passes this 99 times in 100."""
    return statement.startswith(FAULT) != (failures > binom.ppf(0.99, runs, DELTA))
