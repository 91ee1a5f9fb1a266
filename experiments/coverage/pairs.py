"""Paired differences. Between equally good learners, any proved difference is a failure."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
import optax
from scipy.stats import t as student

import jaxcl
from experiments.coverage.finite import repeated
from experiments.coverage.populations import MODEL, POINTS, SIZE, generated, uniforms
from experiments.coverage.through_engine import RUNS_AT_ONCE, each_seed
from experiments.coverage.trials import DELTA, Outcome, Scenario
from jaxcl import learners, models
from jaxcl.bounds import paired_difference
from jaxcl.comparing.differences import CUMULATIVE, Question, all_differences
from jaxcl.comparing.running import MAX_SEEDS
from jaxcl.engine.running import carry_out, plan_sweep

EXAMPLES = 600


def _outcome(
    first: np.ndarray, second: np.ndarray, truth: float = 0.0, weights: np.ndarray | None = None
) -> Outcome:
    lower, _, upper = paired_difference(first, second, weights=weights, delta=DELTA)
    return Outcome(not lower <= truth <= upper, upper - truth)


def equally_good(random: np.random.Generator, risk: float) -> Outcome:
    return _outcome(*random.random((2, EXAMPLES)) < risk)


def drifting(random: np.random.Generator) -> Outcome:
    """After each task, whichever has been lucky so far becomes the worse."""
    losses, truths, luck = [], [], 0.0
    for _ in range(EXAMPLES // SIZE):
        risks = np.array([0.3, 0.05] if luck > 0 else [0.1, 0.2])
        losses.append(random.random((2, SIZE)) < risks[:, None])
        truths.append(risks[0] - risks[1])
        luck += truths[-1] - losses[-1][0].mean() + losses[-1][1].mean()
    return _outcome(*np.hstack(losses), truth=float(np.mean(truths)))


def uneven_windows(random: np.random.Generator, weighted: bool) -> Outcome:
    """Subsets of 18 small windows and of 2 large ones, on which the other learner is better."""
    sizes = np.where(np.arange(20) % 10 == 9, 1500, 60)
    windows = [random.random((2, n)) < [[0.1 + 0.6 * (n > 60)], [0.4]] for n in sizes]
    drawn = [rows[:, random.choice(rows.shape[1], 50, replace=False)] for rows in windows]
    first, second = np.hstack(windows).mean(1)
    return _outcome(*np.hstack(drawn), first - second, sizes.repeat(50) if weighted else None)


def tiny_tasks(random: np.random.Generator) -> Outcome:
    """Tasks count equally, though some have one example. There a rare loss is mostly missed."""
    sizes = np.array([1, 200, 1, 200, 2, 200])
    risks = np.where(sizes < 200, 0.3, 0.02)
    first = random.random(sizes.sum()) < risks.repeat(sizes)
    return _outcome(first, np.zeros_like(first), risks.mean(), (1 / sizes).repeat(sizes))


def seeds_on_one_pool(random: np.random.Generator, pooled: bool) -> Outcome:
    """Ten seeds shuffle the same examples, on which they make the same mistakes."""
    losses = random.random((2, EXAMPLES)) < 0.3
    both = np.stack([losses[:, random.permutation(EXAMPLES)] for _ in range(10)], axis=1)
    return _outcome(*(both.reshape(2, -1) if pooled else both))


def best_and_worst(random: np.random.Generator) -> Outcome:
    """The extremes of 200 equally good learners, with all of δ for that one pair."""
    losses = random.random((200, EXAMPLES)) < 0.3
    return _outcome(losses[losses.sum(1).argmin()], losses[losses.sum(1).argmax()])


def _coin_flip(key: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Every predictor's true error is one half."""
    where, luck = uniforms(key, 2)
    return jax.nn.one_hot((where * POINTS).astype(int), POINTS), luck < 0.5


def through_engine(runs: int) -> Iterator[Outcome]:
    """Learners that memorise each sample once it is scored, at three rates."""
    plain = learners.sgd(MODEL, optimizer=optax.sgd, epochs=2, batch_size=SIZE)
    learner, rates = learners.held_out(plain, absorb=True), [0.3, 30.0, 300.0]
    options = {"hyper": {"learning_rate": rates}, "runs_at_once": RUNS_AT_ONCE // 5}
    stream = generated("holdout", _coin_flip)
    finished = carry_out(*plan_sweep(stream, learner, runs, is_compared=True, **options))
    for seed in range(runs):
        named = {str(rate): [run] for rate, run in zip(rates, finished[seed::runs], strict=True)}
        found = all_differences(named, Question(DELTA, len(rates), CUMULATIVE))
        yield Outcome(any(each.proved for each in found), max(each.upper for each in found))


@functools.cache
def gaps_of_twins(runs: int) -> np.ndarray:
    """For each comparison and seed, a method's errors less those of its copy with other draws."""
    plain = learners.sgd(models.linear(), learning_rate=0.3, batch_size=SIZE // 3)

    def redrawn(function: Callable) -> Callable:
        return lambda key, *others: function(jax.random.fold_in(key, 1), *others)

    twins = plain, plain._replace(init=redrawn(plain.init), update=redrawn(plain.update))
    first, second = (jaxcl.program(generated("holdout"), each, tasks=2) for each in twins)

    def gaps(comparison: jax.Array) -> jax.Array:
        def of_seed(seed: jax.Array) -> jax.Array:
            risks = (
                first(first.hyper, seed).empirical_risk - second(first.hyper, seed).empirical_risk
            )
            return (SIZE * risks.sum()).round()

        return jax.vmap(of_seed)(comparison * MAX_SEEDS + np.arange(MAX_SEEDS, dtype=np.uint32))

    return np.concatenate(list(each_seed(gaps, runs, batched=False)))


def by_signs(gaps: np.ndarray) -> Outcome:
    """Seeds are added as `auto` adds them, and any verdict is a failure."""
    question = Question(DELTA, 2, CUMULATIVE)
    tallies = np.sort([(gaps > 0).cumsum(), (gaps < 0).cumsum()], axis=0).T.tolist()
    return Outcome(any(question.proves_most(more, fewer) for fewer, more in tallies), 0.0)


def by_t_test(gaps: np.ndarray) -> Outcome:
    counts = np.arange(2, len(gaps) + 1)
    errors = np.array([gaps[:count].std(ddof=1) for count in counts]) / np.sqrt(counts)
    is_met = abs(gaps.cumsum()[1:] / counts) > errors * student.isf(DELTA / 2, counts - 1)
    return Outcome((is_met & (errors > 0)).any(), 0.0)


def _judged(trials: object, sound: bool = True) -> Scenario:
    return Scenario(trials, lambda outcome: outcome, sound)


SCENARIOS = {
    "paired: equally good, at 50%": _judged(repeated(equally_good, risk=0.5)),
    "paired: equally good, at 1%": _judged(repeated(equally_good, risk=0.01)),
    "paired: a difference that follows luck": _judged(repeated(drifting)),
    "paired: ten seeds on one pool": _judged(repeated(seeds_on_one_pool, pooled=False)),
    "paired: windows weighted by their rows": _judged(repeated(uneven_windows, weighted=True)),
    "paired: tiny tasks that count in full": _judged(repeated(tiny_tasks)),
    "engine: paired, three equally good learners": _judged(through_engine),
    "engine: seeds added until a sign test decides": Scenario(gaps_of_twins, by_signs),
    "fault: seeds added until a t-test decides": Scenario(gaps_of_twins, by_t_test, sound=False),
    "fault: ten seeds on one pool, as independent": _judged(
        repeated(seeds_on_one_pool, pooled=True), sound=False
    ),
    "fault: windows weighted by their labels": _judged(
        repeated(uneven_windows, weighted=False), sound=False
    ),
    "fault: the best and worst of 200, undeclared": _judged(repeated(best_and_worst), sound=False),
}
