"""What a comparison found: each run's figures, each learner's means, and whom it beats."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxcl.bounds.named_losses import unit_of
from jaxcl.bounds.paired import Difference
from jaxcl.bounds.premises import Provenance
from jaxcl.engine.results import Run
from jaxcl.errors import InputError, require_choice
from jaxcl.losses import ZERO_ONE
from jaxcl.report.measures import over_seeds
from jaxcl.report.statements import final_figures


@dataclass(frozen=True, eq=False)
class Standings:
    runs: Mapping[str, Sequence[Run]] = field(repr=False)
    """Each learner's, by seed."""
    differences: Sequence[Difference] = field(repr=False)
    points: Mapping[str, Mapping[str, Any]] = field(repr=False)
    """For each row, its learner's name and its values from the grid."""
    delta: float
    on: str
    """Whose risk the differences are of: the `final` model's, or the `cumulative` one."""
    last: int | None = None

    def difference(self, first: str, second: str) -> Difference:
        """The true risk of the learner named `first`, less that of `second`."""
        for name in (first, second):
            require_choice("learner", name, list(self.runs))
        for each in self.differences:
            if {first, second} == {each.first, each.second}:
                return each if each.first == first else each.reversed()
        raise InputError("name two different learners.")

    @functools.cached_property
    def _figures(self) -> dict[str, list[dict[str, Any]]]:
        return {name: list(map(_figures_of, runs)) for name, runs in self.runs.items()}

    def rows(self) -> list[dict[str, Any]]:
        """Tidy rows, one for each learner and seed. A figure that is unknown is `None`."""
        rows = [
            {"name": name, **self.points[name], **figures}
            for name, seeds in self._figures.items()
            for figures in seeds
        ]
        axes = (column for point in self.points.values() for column in point)
        columns = dict.fromkeys(["name", *axes, *(column for row in rows for column in row)])
        return [columns | row for row in rows]


class Summary(NamedTuple):
    """One learner's row."""

    number: int
    name: str
    means: dict[str, float]
    """Of the figures that every seed has."""
    errors: dict[str, float | None]
    seeds: int
    beats: dict[str, bool]
    """Those that are proved to have more risk, and whether it wins most seeds against each too."""

    def spread(self, figure: str) -> float | None:
        """The standard deviation over the seeds."""
        error = self.errors.get(figure)
        return None if error is None else error * self.seeds**0.5


def summaries(standings: Standings) -> list[Summary]:
    beaten: dict[str | None, dict[str, bool]] = {}
    for each in oriented(standings):
        beaten.setdefault(each.better, {})[each.second] = each.better_over_seeds is not None
    return [
        Summary(number, name, *over_seeds(seeds), len(seeds), beaten.get(name, {}))
        for number, (name, seeds) in enumerate(standings._figures.items(), 1)
    ]


def oriented(standings: Standings) -> list[Difference]:
    """The differences, each with the learner that did better first."""

    def is_backwards(each: Difference) -> bool:
        gap = each.seeds_lost - each.seeds_won if each.estimate is None else each.estimate
        return each.proves_above(0) if each.proved else gap > 0

    return [each.reversed() if is_backwards(each) else each for each in standings.differences]


def any_run(standings: Standings) -> Run:
    """For what all the runs share."""
    return next(iter(standings.runs.values()))[0]


def provenance_of(standings: Standings) -> Provenance:
    return any_run(standings).ledger.provenance


def unit_of_risks(standings: Standings) -> str:
    loss = any_run(standings).experiment.scoring.loss
    return unit_of(loss.name, loss.range)


def _figures_of(run: Run) -> dict[str, Any]:
    if run.diverged:
        return {"seed": run.seed, "diverged": True}
    certificate, experiment = run.certificate, run.experiment
    figures = {
        "seed": run.seed,
        "diverged": False,
        "empirical_risk": certificate.empirical_risk,
        "test_risk": run.test_risk,
        "lower": certificate.lower if certificate.certified else None,
        "certificate": certificate.value if certificate.certified else None,
    }
    if run.online_risk is not None:
        figures["online_risk"] = run.online_risk
    # A table's final model has trained on the rows of its earlier windows.
    if run.test_risk is not None and certificate.sampling is None:
        if run.has_accuracy:
            figures["final_accuracy"] = run.final_accuracy
        if experiment.scoring.loss != ZERO_ONE:
            figures["average_loss"] = run.average_loss
    if experiment.options.anytime:
        figures["anytime_auc"] = run.anytime_auc
    figures |= final_figures(run.final_fields())
    if experiment.matrix and run.tasks > 1 and math.isfinite(run.transfer.forgetting):
        figures["forgetting"] = run.transfer.forgetting
        if run.has_accuracy:
            figures["average_incremental_accuracy"] = run.average_incremental_accuracy
    return figures
