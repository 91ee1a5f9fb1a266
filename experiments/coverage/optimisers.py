"""The learners behind the presets, on the population of `through_engine`."""

from collections.abc import Callable, Iterator

import jaxcl
from experiments.coverage.through_engine import EXPECTED_ERROR, SIZE, DrawScorer
from experiments.coverage.trials import DELTA, Trial
from jaxcl import learners, models

OPTIONS = {
    "bayes_head": {
        "head_width": 16,
        "buffer_size": 2 * SIZE,
        "replay_examples": 4 * SIZE,
        "head_steps": 15,
        "head_learning_rate": 0.4,
        "delta": DELTA,
    },
    "align": {"epochs": 8},
}


def optimiser_trials(
    name: str, predictor: str, unequal: bool = False
) -> Callable[[int], Iterator[Trial]]:
    def trials(runs: int) -> Iterator[Trial]:
        protocol = "holdout" if predictor == "fixed" else "self"
        learner = learners.LEARNERS[name](
            models.linear(), learning_rate=0.1, batch_size=SIZE, **OPTIONS[name]
        )
        stream = DrawScorer(protocol, unequal)
        options = {"predictor": predictor, "loss": EXPECTED_ERROR, "delta": DELTA}
        for run in jaxcl.sweep(stream, learner, runs, runs_at_once=20, **options):
            yield Trial(run.ledger, run.metrics["test_risk"])

    return trials
