"""For every two learners of a comparison: paired bounds, and a sign test over the seeds."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcl.bounds.budget import CERTIFICATES, CONFIGURATIONS, ENDS, Budget, kth_share
from jaxcl.bounds.certificate import WEIGHTINGS, Certificate
from jaxcl.bounds.certification import task_weights
from jaxcl.bounds.named_losses import describe_clipping, unit_of
from jaxcl.bounds.paired import PAIRED, Difference, paired_difference
from jaxcl.bounds.premises import BLOCKS, SEEN, SUBSET
from jaxcl.bounds.settings import weigh_tasks
from jaxcl.bounds.signs import wins_most
from jaxcl.engine.experiment import count_picks
from jaxcl.engine.losses import UNSCORED
from jaxcl.engine.plan import USUAL_SEEDS
from jaxcl.engine.results import Run

KINDS_OF_STATEMENT = 2
"""Half of δ goes to the learners' certificates, and half to their differences."""
PAIRS, TESTS, SEEDS = "pairs", "tests", "seeds"
ON_PLAN = 0.8
"""The paired bound's share at the number of seeds that was planned. Other numbers get the rest."""
FINAL, CUMULATIVE = "final", "cumulative"


class Question(NamedTuple):
    """What is compared, which must be fixed in advance."""

    delta: float
    tried: int
    """How many learners these were picked from."""
    on: str
    last: int | None = None

    @property
    def budget(self) -> Budget:
        """For one pair's paired bound, and as much for its sign test."""
        budget = Budget(self.delta).split(CERTIFICATES, KINDS_OF_STATEMENT)
        return budget.split(PAIRS, self.tried * (self.tried - 1) // 2).split(TESTS, 2)

    def proves_most(self, won: int, lost: int) -> bool:
        return wins_most(won, lost, self.budget.split(ENDS, 2).delta)

    def certificate(self, run: Run) -> Certificate:
        return run.final_certificate if self.on == FINAL else run.certificate

    def tally(self, first: Sequence[Run], second: Sequence[Run]) -> tuple[int, int]:
        """On how many seeds each had the lower empirical risk. A run that diverged loses."""
        ours, theirs = (np.array([*map(self._measured, runs)]) for runs in (first, second))
        return int((ours < theirs).sum()), int((ours > theirs).sum())

    def _measured(self, run: Run) -> float:
        if run.diverged:
            return math.inf
        ledger = run.final_ledger if self.on == FINAL else run.ledger
        tasks = slice(-(self.last or len(ledger)), None)
        # Rounded, so that equal counts of errors tie in whichever tasks they fall.
        mean = np.average(ledger.empirical_risk[tasks], weights=task_weights(ledger)[tasks])
        return round(float(mean), 12)


def all_differences(runs: Mapping[str, Sequence[Run]], question: Question) -> list[Difference]:
    """They hold together, whatever the number of seeds and however it was chosen."""
    obstacles = {name: _obstacle(name, own, question) for name, own in runs.items()}
    every = [run for own in runs.values() for run in own]
    tasks, largest = every[0].experiment.tasks, every[0].experiment.scoring.loss.range
    start, seeds = tasks - (question.last or tasks), len(every) // len(runs)
    # No learner predicts a table's first window, so there they differ by exactly 0.
    known = every[0].ledger.provenance
    scored = max(start, int(known.sampling is not None and known.protocol != BLOCKS))
    alone = "a table has only its first window" if scored == tasks else None
    is_planned = seeds == _planned_seeds(every[:seeds])
    fraction = ON_PLAN * is_planned + (1 - ON_PLAN) * kth_share(seeds, USUAL_SEEDS)
    about = _words(every, seeds, question) | {"first_task": start + 1, "last_task": tasks}

    def difference(first: str, second: str) -> Difference:
        picks = math.prod(count_picks(runs[name][0].experiment.learner) for name in (first, second))
        delta = question.budget.take(SEEDS, fraction).split(CONFIGURATIONS, picks).delta
        won, lost = question.tally(runs[first], runs[second])
        leader = first if won > lost else second
        finished = (run for name in (first, second) for run in runs[name] if not run.diverged)
        is_decided = question.proves_most(max(won, lost), min(won, lost)) and all(
            question.certificate(run).certified for run in finished
        )
        stated: dict[str, Any] = about | {
            **{"first": first, "second": second, "seeds_won": won, "seeds_lost": lost},
            **{"delta": question.delta, "share": delta / question.delta, "bound": PAIRED},
            "wins_most": leader if is_decided else None,
        }
        unpaired = None if question.on == FINAL else _unpaired(runs[first], runs[second])
        if obstacle := obstacles[first] or obstacles[second] or alone or unpaired:
            return Difference(obstacle=obstacle, **stated)
        pairs = zip(runs[first], runs[second], strict=True)
        each = [_final(pair) if question.on == FINAL else _paired(pair, scored) for pair in pairs]
        longest = max(seed.shape[1] for seed in each)
        padded = [np.pad(seed, [(0, 0), (0, longest - seed.shape[1])]) for seed in each]
        *both, weights = np.stack(padded, axis=1)
        interval = paired_difference(*both, weights=weights, delta=delta, loss_range=largest)
        # A table's windows are the same for every seed.
        of_tasks = task_weights(runs[first][0].ledger)
        share = float(of_tasks[scored:].sum() / of_tasks[start:].sum())
        return Difference(
            **{name: share * end for name, end in interval._asdict().items()}, **stated
        )

    return list(itertools.starmap(difference, itertools.combinations(runs, 2)))


def _planned_seeds(runs: Sequence[Run]) -> int:
    """How many the first call had, as the largest share of δ tells. Old folders' are whole."""
    today, share = runs[0].experiment, max(run.settings.share for run in runs)
    if share == 1:
        return sum(run.settings.share == 1 for run in runs)
    return round(today.seeds * today.settings.share / share)


def _words(every: Sequence[Run], seeds: int, question: Question) -> dict[str, Any]:
    """Those of a statement, which all the differences share."""
    loss, finished = every[0].experiment.scoring.loss, [run for run in every if not run.diverged]
    if not finished:
        return {}
    risk, ledger = "error", finished[0].ledger
    if loss.name != "0-1":
        shares = [question.certificate(run).clipped_share or 0 for run in finished]
        risk = f"risk ({describe_clipping(loss.name, loss.range, statistics.fmean(shares))})"
    weighting = weigh_tasks(ledger.settings, ledger.samples, ledger.column("weight"))[0]
    by_rows = weighting == "weight" and ledger.provenance.sampling == SUBSET
    weighted = " by their rows" if by_rows else WEIGHTINGS[weighting]
    whose = " on all tasks so far" * (ledger.provenance.scope == SEEN)
    if question.on == FINAL:
        risk, weighted, whose = f"final {risk}", "", ""
    return {
        "risk": risk + whose,
        "over": "averaged over {span}" + weighted + f" and over these {seeds} seeds" * (seeds > 1),
        "unit": unit_of(loss.name, loss.range),
    }


def _final(pair: Sequence[Run]) -> np.ndarray:
    """For each sealed example: the two final models' losses, and its weight."""

    def of_task(*scores: Any) -> np.ndarray:
        is_unlabelled, is_real = scores[0].unscored & scores[1].unscored, scores[0].is_real
        losses = [np.where(is_unlabelled, np.nan, each.losses)[is_real] for each in scores]
        return np.vstack([*losses, np.full(is_real.sum(), 1 / is_real.sum())])

    return np.hstack(list(map(of_task, *(run.final_scores for run in pair))))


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


def _obstacle(name: str, runs: Sequence[Run], question: Question) -> str | None:
    for run in runs:
        if run.diverged:
            return f"{name} diverged with seed {run.seed}, in task {run.tasks + 1}"
        if reasons := question.certificate(run).reasons:
            return f"for {name}, {reasons[0]}"
        if question.on == FINAL:
            continue
        if not run.experiment.scoring.is_fixed:
            return "paired bounds need the fixed predictor, or blocks"
        if len(run.sample_losses) != run.tasks:
            return f"{name} was carried on outside the comparison, which kept no losses"
    return None
