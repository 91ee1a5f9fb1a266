"""Paired bounds on every two learners of a comparison."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcl.bounds.budget import CERTIFICATES, Budget
from jaxcl.bounds.paired import paired_difference
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.losses import UNSCORED
from jaxcl.engine.results import Run

KINDS_OF_STATEMENT = 2
"""Half of δ goes to the learners' certificates, and half to their differences."""
PAIRS = "pairs"


class Difference(NamedTuple):
    """The true risk of `first` less that of `second`, as a mean over the tasks and the seeds."""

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
        start, largest = first_task(experiment, last), experiment.scoring.loss.range
        if start == experiment.tasks:
            return Difference(first, second, obstacle="a table has only its first window")
        seeds = zip(runs[first], runs[second], strict=True)
        both = np.stack([_paired_losses(pair, start) for pair in seeds], axis=1)
        lower, estimate, upper = paired_difference(*both, delta=budget.delta, loss_range=largest)
        return Difference(first, second, estimate, lower, upper)

    return list(itertools.starmap(difference, itertools.combinations(runs, 2)))


def first_task(experiment: Experiment, last: int | None) -> int:
    """Where the differences start, from 0. No learner can predict a table's first window."""
    start = experiment.tasks - (last or experiment.tasks)
    return max(start, int(experiment.outline.sampling is not None))


def _paired_losses(pair: Sequence[Run], start: int) -> np.ndarray:
    """Two rows of losses, with NaN for as many examples as may have had no label."""
    losses = np.array([np.concatenate(run.sample_losses[start:]) for run in pair], float)
    # In float32, a full loss may round to either side of the range.
    largest = pair[0].experiment.scoring.loss.range
    losses = np.minimum(losses, largest)
    unlabelled = int(np.minimum(*(run.metrics[UNSCORED][start:] for run in pair)).sum())
    # They are full losses for both, and which of those they are changes no bound.
    is_full = np.isclose(losses, largest, atol=0).all(0)
    losses[:, np.argsort(~is_full, kind="stable")[:unlabelled]] = np.nan
    return losses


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
