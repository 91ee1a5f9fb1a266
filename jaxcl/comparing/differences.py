"""Paired bounds on every two learners of a comparison."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcl.bounds.budget import CERTIFICATES, CONFIGURATIONS, Budget
from jaxcl.bounds.certificate import WEIGHTINGS
from jaxcl.bounds.certification import task_weights
from jaxcl.bounds.named_losses import describe_clipping, unit_of
from jaxcl.bounds.paired import PAIRED, Difference, paired_difference
from jaxcl.bounds.premises import BLOCKS, SEEN, SUBSET
from jaxcl.bounds.settings import weigh_tasks
from jaxcl.engine.experiment import count_picks
from jaxcl.engine.losses import UNSCORED
from jaxcl.engine.results import Run

KINDS_OF_STATEMENT = 2
"""Half of δ goes to the learners' certificates, and half to their differences."""
PAIRS = "pairs"


def all_differences(
    runs: Mapping[str, Sequence[Run]], delta: float, tried: int, last: int | None
) -> list[Difference]:
    """They hold together, though the learners were picked among `tried` afterwards."""
    budget = Budget(delta).split(CERTIFICATES, KINDS_OF_STATEMENT)
    budget = budget.split(PAIRS, tried * (tried - 1) // 2)
    obstacles = {name: _obstacle(name, own) for name, own in runs.items()}
    every = [run for own in runs.values() for run in own]
    tasks, largest = every[0].experiment.tasks, every[0].experiment.scoring.loss.range
    start = tasks - (last or tasks)
    # No learner predicts a table's first window, so there they differ by exactly 0.
    known = every[0].ledger.provenance
    scored = max(start, int(known.sampling is not None and known.protocol != BLOCKS))
    alone = "a table has only its first window" if scored == tasks else None
    about = _words(every, len(every) // len(runs))
    about.update(
        first_task=start + 1, last_task=tasks, delta=delta, share=1 / budget.ways, bound=PAIRED
    )

    def difference(first: str, second: str) -> Difference:
        if (
            obstacle := obstacles[first]
            or obstacles[second]
            or alone
            or _unpaired(runs[first], runs[second])
        ):
            return Difference(first=first, second=second, obstacle=obstacle, **about)
        seeds = [_paired(pair, scored) for pair in zip(runs[first], runs[second], strict=True)]
        longest = max(each.shape[1] for each in seeds)
        padded = [np.pad(each, [(0, 0), (0, longest - each.shape[1])]) for each in seeds]
        *both, weights = np.stack(padded, axis=1)
        picks = math.prod(count_picks(runs[name][0].experiment.learner) for name in (first, second))
        own = budget.split(CONFIGURATIONS, picks).delta
        interval = paired_difference(*both, weights=weights, delta=own, loss_range=largest)
        # A table's windows are the same for every seed.
        of_tasks = task_weights(runs[first][0].ledger)
        share = float(of_tasks[scored:].sum() / of_tasks[start:].sum())
        ends = {name: share * end for name, end in interval._asdict().items()}
        return Difference(first=first, second=second, **ends, **about)

    return list(itertools.starmap(difference, itertools.combinations(runs, 2)))


def _words(every: Sequence[Run], seeds: int) -> dict[str, Any]:
    """Those of a statement, which all the differences share."""
    loss, ledger = every[0].experiment.scoring.loss, max(every, key=lambda run: run.tasks).ledger
    if not len(ledger):
        return {}
    risk, known = "error", ledger.provenance
    if loss.name != "0-1":
        shares = [run.certificate.clipped_share or 0 for run in every if run.tasks]
        risk = f"risk ({describe_clipping(loss.name, loss.range, statistics.fmean(shares))})"
    weighting = weigh_tasks(ledger.settings, ledger.samples, ledger.column("weight"))[0]
    by_rows = weighting == "weight" and known.sampling == SUBSET
    over = "averaged over {span}" + (" by their rows" if by_rows else WEIGHTINGS[weighting])
    return {
        "risk": risk + " on all tasks so far" * (known.scope == SEEN),
        "over": over + f" and over these {seeds} seeds" * (seeds > 1),
        "unit": unit_of(loss.name, loss.range),
    }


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


def _unpaired(first: Sequence[Run], second: Sequence[Run]) -> str | None:
    def drawn_before(runs: Sequence[Run]) -> list[int | None]:
        return [run.former_draws["tasks"] if run.former_draws else None for run in runs]

    if first[0].experiment.protocol != second[0].experiment.protocol:
        return "only one of the two was scored in blocks"
    if drawn_before(first) == drawn_before(second):
        return None
    return "an earlier release began this, so the two met other examples: use a new folder"


def _obstacle(name: str, runs: Sequence[Run]) -> str | None:
    for run in runs:
        if run.diverged:
            return f"{name} diverged with seed {run.seed}, in task {run.tasks + 1}"
        if not run.certificate.certified:
            return f"for {name}, {run.certificate.reasons[0]}"
        if not run.experiment.scoring.is_fixed:
            return "paired bounds need the fixed predictor, or blocks"
        if len(run.sample_losses) != run.tasks:
            return f"{name} was carried on outside the comparison, which kept no losses"
    return None
