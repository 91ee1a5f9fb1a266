"""The field's baselines, on the population of `populations`, at steps that overfit."""

from collections.abc import Callable, Iterator

import optax

from experiments.coverage.populations import FRESH_HEAD_SCALE, MODEL, SIZE
from experiments.coverage.through_engine import exactly_tested
from experiments.coverage.trials import ANYTIME, Scenario, Trial
from jaxcl import learners, models

STEPS = {"optimizer": optax.sgd, "learning_rate": 6.0, "epochs": 2, "batch_size": SIZE}
NOISY = {**STEPS, "posterior_scale": FRESH_HEAD_SCALE}
BUFFERED = {**NOISY, "buffer_size": 20}
DRAWS = {"training_draws": 1, "prediction_draws": 1}
CASES = {
    "der, drawn": BUFFERED,
    "agem, drawn, unequal": BUFFERED,
    "er_ace, fixed": BUFFERED,
    "replay, drawn, at every step": {**BUFFERED, "every_step": True},
    "gdumb, drawn, unequal": BUFFERED,
    "joint, fixed": {**NOISY, "epochs": 1},
    "lwf, drawn": {**NOISY, "weigh_by_tasks": False},
    "mas, drawn": {**NOISY, "strength": 0.1, "importance_batch_size": SIZE},
    "ewc, drawn, online": {**NOISY, "strength": 1.0, "decay": 0.5},
    "vcl, drawn": {**STEPS, **DRAWS, "initial_scale": FRESH_HEAD_SCALE},
    "ranpac, drawn, unequal": {"width": 32, "posterior_scale": FRESH_HEAD_SCALE},
    "ncm, fixed": {},
    "icarl, fixed": {**BUFFERED, "learning_rate": 1.0},
    "l2_init, drawn": {**NOISY, "strength": 0.01},
    "shrink_perturb, drawn": {**NOISY, "interval": 3},
    "redo, fixed": {**NOISY, "learning_rate": 1.0, "interval": 3, "threshold": 0.5},
    "continual_backprop, fixed": {
        **NOISY,
        "learning_rate": 1.0,
        "replacement_rate": 0.05,
        "maturity": 2,
    },
}
MODELS = {"ranpac": models.linear(), "redo": models.mlp([8]), "continual_backprop": models.mlp([8])}
MODELS |= {"ncm": models.linear(), "icarl": models.mlp([8])}


def method_trials(case: str) -> Callable[[int], Iterator[Trial]]:
    name, predictor, *notes = case.split(", ")

    def trials(runs: int) -> Iterator[Trial]:
        learner = learners.LEARNERS[name](MODELS.get(name, MODEL), **CASES[case])
        return exactly_tested(learner, predictor, "unequal" in notes, runs)

    return trials


METHODS = {f"engine: {case}": Scenario(method_trials(case), ANYTIME) for case in CASES}
