"""Paired bounds on every two learners of a comparison."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcl.bounds.budget import CERTIFICATES, Budget
from jaxcl.bounds.certification import task_weights
from jaxcl.bounds.paired import paired_difference
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.losses import UNSCORED
from jaxcl.engine.results import Run

KINDS_OF_STATEMENT = 2
"""Half of δ goes to the learners' certificates, and half to their differences."""
PAIRS = "pairs"


class Difference(NamedTuple):
    """The true risk of `first` less that of `second`, as a mean over the tasks and the seeds.

    Tasks are weighted as in the learners' certificates.
    """

    first: str
    second: str
    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    obstacle: str | None = None
    """Why there is no bound, if there is none."""

    @property
    def better(self) -> str | None:
        """The one that is proved to have the lower risk, if either is."""
        if self.lower is None or self.upper is None:
            return None
        return self.first if self.upper < 0 else self.second if self.lower > 0 else None

    @property
    def proved(self) -> bool:
        return self.better is not None

    def reversed(self) -> "Difference":
        estimate, upper, lower = (None if end is None else -end for end in self[2:5])
        return Difference(self.second, self.first, estimate, lower, upper, self.obstacle)


def all_differences(
    runs: Mapping[str, Sequence[Run]], delta: float, tried: int, last: int | None
) -> list[Difference]:
    """They hold together, though the learners were picked among `tried` afterwards."""
    budget = Budget(delta).split(CERTIFICATES, KINDS_OF_STATEMENT)
    budget = budget.split(PAIRS, tried * (tried - 1) // 2)
    obstacles = {name: _obstacle(name, own) for name, own in runs.items()}

    def difference(first: str, second: str) -> Difference:
        if obstacle := obstacles[first] or obstacles[second]:
            return Difference(first, second, obstacle=obstacle)
        experiment = runs[first][0].experiment
        start = first_task(experiment, last)
        # No learner predicts a table's first window, so there they differ by exactly 0.
        scored = max(start, int(experiment.outline.sampling is not None))
        if scored == experiment.tasks:
            return Difference(first, second, obstacle="a table has only its first window")
        seeds = [_paired(pair, scored) for pair in zip(runs[first], runs[second], strict=True)]
        longest = max(each.shape[1] for each in seeds)
        padded = [np.pad(each, [(0, 0), (0, longest - each.shape[1])]) for each in seeds]
        *both, weights = np.stack(padded, axis=1)
        interval = paired_difference(
            *both, weights=weights, delta=budget.delta, loss_range=experiment.scoring.loss.range
        )
        # A table's windows are the same for every seed.
        of_tasks = task_weights(runs[first][0].ledger)
        share = float(of_tasks[scored:].sum() / of_tasks[start:].sum())
        lower, estimate, upper = (share * end for end in interval)
        return Difference(first, second, estimate, lower, upper)

    return list(itertools.starmap(difference, itertools.combinations(runs, 2)))


def first_task(experiment: Experiment, last: int | None) -> int:
    """Where the differences start, from 0."""
    return experiment.tasks - (last or experiment.tasks)


def _paired(pair: Sequence[Run], start: int) -> np.ndarray:
    """For each bound example from task `start` on: the two losses, and its weight."""
    ledger, largest = pair[0].ledger, pair[0].experiment.scoring.loss.range
    weights = task_weights(ledger) / ledger.samples
    unlabelled = np.minimum(*(run.metrics[UNSCORED] for run in pair))

    def of_task(task: int) -> np.ndarray:
        # In float32, a full loss may round to either side of the range.
        losses = np.minimum(np.array([run.sample_losses[task] for run in pair], float), largest)
        # Those with no label are full losses for both, and which of those changes no bound.
        is_full = np.isclose(losses, largest, atol=0).all(0)
        losses[:, np.argsort(~is_full, kind="stable")[: int(unlabelled[task])]] = np.nan
        return np.vstack([losses, np.full(losses.shape[1], weights[task])])

    return np.hstack([of_task(task) for task in range(start, len(ledger))])


def _obstacle(name: str, runs: Sequence[Run]) -> str | None:
    for run in runs:
        if run.diverged:
            return f"{name} diverged with seed {run.seed}, in task {run.tasks + 1}"
        if not run.certificate.certified:
            return f"for {name}, {run.certificate.reasons[0]}"
        if run.experiment.scoring.predictor != "fixed":
            return "paired bounds need the fixed predictor"
        if len(run.sample_losses) != run.tasks:
            return f"{name} was carried on outside the comparison, which kept no losses"
    return None
