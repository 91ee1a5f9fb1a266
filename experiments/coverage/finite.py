"""Learners over a finite set of hypotheses, simulated in NumPy and certified from a ledger."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import rel_entr, softmax

from experiments.coverage.trials import DELTA, Trial
from jaxcl import Ledger

TASKS, SIZE, HYPOTHESES = 20, 20, 64
Simulation = Callable[..., Trial]


def repeated(simulate: Simulation, **options: object) -> Callable[[int], Iterator[Trial]]:
    return lambda runs: (simulate(np.random.default_rng(seed), **options) for seed in range(runs))


def coin(random: np.random.Generator, risk: float = 0.3, scale: float = 1.0) -> Trial:
    """A fixed predictor whose losses are 0 or `scale`, where the bounds are at their tightest."""
    risks = scale * random.binomial(SIZE, risk, TASKS) / SIZE
    return Trial(Ledger(SIZE, risks, delta=DELTA, loss_range=scale), np.full(TASKS, scale * risk))


def gaussian_loss(random: np.random.Generator) -> Trial:
    risks = random.normal(20, 2 / SIZE**0.5, TASKS)
    ledger = Ledger(SIZE, risks, delta=DELTA, bound="subgaussian", variance_proxy=4.0)
    return Trial(ledger, np.full(TASKS, 20.0))


def adaptive(random: np.random.Generator) -> Trial:
    """Each task's risk, size and weight follow the past: after luck, a small and heavy task."""
    ledger, truths, luck = Ledger(delta=DELTA), [], 0.0
    for _ in range(TASKS):
        risk, size, weight = (0.5, 5, 3.0) if luck > 0 else (0.2, 60, 1.0)
        observed = random.binomial(size, risk) / size
        luck += risk - observed
        ledger.add(size, observed, weight=weight)
        truths.append(risk)
    return Trial(ledger, np.array(truths))


def random_subset(random: np.random.Generator) -> Trial:
    """A few random rows of windows of very unequal size, with no i.i.d. assumption."""
    rows = np.floor(10 ** random.uniform(1.5, 4, TASKS)).astype(int)
    errors = np.floor(rows * random.uniform(0, 0.6, TASKS)).astype(int)
    risks = random.hypergeometric(errors, rows - errors, SIZE) / SIZE
    return Trial(Ledger(SIZE, risks, weight=rows, delta=DELTA), errors / rows)


def best_configuration(random: np.random.Generator, declared: int) -> Trial:
    """The luckiest of 1,000 equally bad configurations."""
    errors = random.binomial(SIZE, 0.5, (1000, TASKS))
    risks = errors[errors.sum(1).argmin()] / SIZE
    return Trial(Ledger(SIZE, risks, delta=DELTA, configurations=declared), np.full(TASKS, 0.5))


def overfitting(
    random: np.random.Generator,
    predictor: str = "gibbs",
    draws: int | None = None,
    unequal: bool = False,
    fault: str | None = None,
) -> Trial:
    """Every hypothesis is a coin flip, and the posterior piles onto the luckiest of them.

    The temperature is near the one that makes the certificate smallest. The hypothesis stands
    for a task's head: nothing else is learnt.
    """
    sizes = random.integers(5, 60, TASKS) if unequal else np.full(TASKS, SIZE)
    risks = random.binomial(sizes[:, None], 0.5, (TASKS, HYPOTHESES)) / sizes[:, None]
    posterior = softmax(-0.7 * sizes[:, None] * risks, axis=1)
    kl = rel_entr(posterior, 1 / HYPOTHESES).sum(1)
    truth, tasks = np.full(TASKS, 0.5), np.arange(TASKS)

    def draw(count: int) -> np.ndarray:
        below = posterior.cumsum(1)[:, None, :-1] < random.random((TASKS, count, 1))
        return below.sum(-1)

    if fault == "reuse":
        # Task 1's sample comes again in every task, and with it a prior that has seen it.
        first = np.where(tasks == 0, np.log(HYPOTHESES), 0)
        return Trial(Ledger(sizes, np.full(TASKS, risks[0].min()), first, delta=DELTA), truth)
    if predictor == "drawn":
        chosen = draw(1)[:, 0]
        log_ratio = np.log(posterior[tasks, chosen] * HYPOTHESES)
        return Trial(
            Ledger(sizes, risks[tasks, chosen], kl, log_ratio=log_ratio, delta=DELTA), truth
        )
    if draws is not None:
        estimate = risks[tasks[:, None], draw(draws)].mean(1)
        return Trial(Ledger(sizes, estimate, kl, draws=[draws] * TASKS, delta=DELTA), truth)
    counted = 0 * kl if fault == "head" else kl
    return Trial(Ledger(sizes, (posterior * risks).sum(1), counted, delta=DELTA), truth)


def knows_the_draw(random: np.random.Generator, knows: bool) -> Trial:
    """A draw inverts the posterior's distribution function at a uniform number u.

    Knowing u, a learner shifts just enough mass that u lands on the luckiest hypothesis, and
    gives that hypothesis no more than its prior mass. Not knowing u, it does so for a guess.
    """
    risks = random.binomial(SIZE, 0.5, (TASKS, HYPOTHESES)) / SIZE
    u = random.random(TASKS)
    guess = u if knows else random.random(TASKS)
    inner = np.arange(1, HYPOTHESES - 1)
    chosen_risks, log_ratios = [], []
    for task in range(TASKS):
        best = inner[risks[task, inner].argmin()]
        before = guess[task] * (1 - 1 / HYPOTHESES)
        after = 1 - 1 / HYPOTHESES - before
        sides = HYPOTHESES - best - 1
        posterior = np.r_[
            np.full(best, before / best), 1 / HYPOTHESES, np.full(sides, after / sides)
        ]
        chosen = np.searchsorted(posterior.cumsum()[:-1], u[task])
        chosen_risks.append(risks[task, chosen])
        log_ratios.append(np.log(posterior[chosen] * HYPOTHESES))
    return Trial(Ledger(SIZE, chosen_risks, log_ratio=log_ratios, delta=DELTA), np.full(TASKS, 0.5))


def split_posterior(random: np.random.Generator, allowance: bool) -> Trial:
    """Half the posterior is always right and half always wrong; one draw a task, m = 1,000."""
    draws = [1] * TASKS if allowance else None
    ledger = Ledger(1000, random.integers(2, size=TASKS), draws=draws, delta=DELTA)
    return Trial(ledger, np.full(TASKS, 0.5))
