"""The learners behind the presets, on the population of `populations`."""

from collections.abc import Callable, Iterator

from experiments.coverage.populations import SIZE
from experiments.coverage.through_engine import exactly_tested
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
        learner = learners.LEARNERS[name](
            models.linear(), learning_rate=0.1, batch_size=SIZE, **OPTIONS[name]
        )
        return exactly_tested(learner, predictor, unequal, runs, heavy=name == "bayes_head")

    return trials
