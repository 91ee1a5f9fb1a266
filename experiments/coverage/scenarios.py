"""The study's scenarios: certificates that must hold, and faults that must be caught."""

from experiments.coverage import (
    documents,
    finite,
    groups,
    online,
    pairs,
    sealed,
    targets,
    tuned,
    two_sided,
)
from experiments.coverage.batch_statistics import statistics_trials
from experiments.coverage.finite import TASKS, repeated
from experiments.coverage.methods import METHODS
from experiments.coverage.optimisers import optimiser_trials
from experiments.coverage.through_engine import engine_trials, with_kl_averaged
from experiments.coverage.trials import ANYTIME, Scenario, mistaken, moving_window, whole_ledger

BY_TASK = whole_ledger(weighting="task")
COIN, OVERFITTING = repeated(finite.coin), repeated(finite.overfitting)
TUNED = {"planned_samples": TASKS * finite.SIZE, "planned_risk": 0.3}

SCENARIOS = {
    "coin, anytime": Scenario(COIN, ANYTIME),
    "coin, tuned anytime": Scenario(COIN, whole_ledger(**TUNED)),
    "coin, losses in [0, 5]": Scenario(repeated(finite.coin, scale=5.0), ANYTIME),
    "coin, eq1": Scenario(COIN, whole_ledger(bound="eq1", planned_tasks=TASKS)),
    "coin, eq2": Scenario(COIN, whole_ledger(bound="eq2", lam=100.0, delta2=1e-12)),
    "coin, eq3": Scenario(COIN, whole_ledger(bound="eq3")),
    "coin, hoeffding": Scenario(COIN, whole_ledger(bound="hoeffding", planned_tasks=TASKS)),
    "coin, every window of 15": Scenario(COIN, moving_window(15)),
    "Gaussian loss, subgaussian": Scenario(
        repeated(finite.gaussian_loss), whole_ledger(planned_tasks=TASKS)
    ),
    "adaptive tasks, by sample": Scenario(
        repeated(finite.adaptive), whole_ledger(weighting="sample")
    ),
    "adaptive tasks, by task": Scenario(repeated(finite.adaptive), BY_TASK),
    "adaptive tasks, by weight": Scenario(repeated(finite.adaptive), ANYTIME),
    "random subsets of unequal windows": Scenario(repeated(finite.random_subset), ANYTIME),
    "best of 1,000, declared": Scenario(
        repeated(finite.best_configuration, declared=1000), ANYTIME
    ),
    "overfitting, exact gibbs": Scenario(OVERFITTING, ANYTIME),
    "overfitting, hoeffding": Scenario(OVERFITTING, whole_ledger(bound="hoeffding", lam=14.0)),
    "overfitting, every task by single_kl": Scenario(
        OVERFITTING, moving_window(1, bound="single_kl")
    ),
    "overfitting, drawn": Scenario(repeated(finite.overfitting, predictor="drawn"), ANYTIME),
    "overfitting, drawn, unequal, by task": Scenario(
        repeated(finite.overfitting, predictor="drawn", unequal=True), BY_TASK
    ),
    "overfitting, gibbs by draws, unequal": Scenario(
        repeated(finite.overfitting, draws=50, unequal=True), ANYTIME
    ),
    "learner guesses the draw": Scenario(repeated(finite.knows_the_draw, knows=False), ANYTIME),
    "split posterior, one draw": Scenario(
        repeated(finite.split_posterior, allowance=True), ANYTIME
    ),
    "engine: sgd, fixed": Scenario(engine_trials("sgd", "fixed"), ANYTIME),
    "engine: replay, fixed, unequal": Scenario(
        engine_trials("replay", "fixed", unequal=True), ANYTIME
    ),
    "engine: sgd, drawn": Scenario(engine_trials("sgd", "drawn"), ANYTIME),
    "engine: si, drawn, unequal": Scenario(engine_trials("si", "drawn", unequal=True), ANYTIME),
    "engine: ewc, gibbs": Scenario(engine_trials("ewc", "gibbs"), ANYTIME),
    "engine: vi, drawn": Scenario(engine_trials("vi", "drawn"), ANYTIME),
    "engine: vi, gibbs": Scenario(engine_trials("vi", "gibbs"), ANYTIME),
    "engine: bayes_head, drawn": Scenario(optimiser_trials("bayes_head", "drawn"), ANYTIME),
    "engine: bayes_head, fixed, unequal": Scenario(
        optimiser_trials("bayes_head", "fixed", unequal=True), ANYTIME
    ),
    "engine: align, fixed": Scenario(optimiser_trials("align", "fixed"), ANYTIME),
    "engine: batch statistics, drawn": Scenario(statistics_trials, ANYTIME),
    **METHODS,
}
FAULTS = {
    "a reused sample": (repeated(finite.overfitting, fault="reuse"), ANYTIME),
    "a head left out of the KL": (repeated(finite.overfitting, fault="head"), ANYTIME),
    "batch statistics that the sample moved": (statistics_trials, mistaken),
    "a KL averaged over weights": (
        engine_trials("sgd", "drawn"),
        lambda trial: ANYTIME(with_kl_averaged(trial)),
    ),
    "a learner that knows the draw's key": (repeated(finite.knows_the_draw, knows=True), ANYTIME),
    "no Monte Carlo allowance": (repeated(finite.split_posterior, allowance=False), ANYTIME),
    "best of 1,000, undeclared": (repeated(finite.best_configuration, declared=1), ANYTIME),
}
SCENARIOS |= {f"fault: {name}": Scenario(*case, sound=False) for name, case in FAULTS.items()}
for module in two_sided, pairs, online, groups, targets, documents, tuned, sealed:
    SCENARIOS |= module.SCENARIOS


def study(name: str, runs: int) -> dict[str, object]:
    """Counts a scenario's failures."""
    scenario = SCENARIOS[name]
    outcomes = [scenario.judge(trial) for trial in scenario.trials(runs)]
    return {
        "sound": scenario.sound,
        "runs": len(outcomes),
        "failures": sum(bool(outcome.failed) for outcome in outcomes),
        "mean_slack": round(float(sum(outcome.slack for outcome in outcomes)) / len(outcomes), 4),
    }
