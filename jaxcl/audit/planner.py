"""How many labels a batch each question needs, from a table like those that will be sampled."""

import bisect
import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxcl.audit.batches import read_predictions, read_rows
from jaxcl.audit.classes import coded, unknown_labels
from jaxcl.audit.evidence import Evidence, plan_batch
from jaxcl.audit.options import BatchOptions, given_for
from jaxcl.audit.quantities import POSITIVE, Quantity, Rows
from jaxcl.audit.questions import Questions
from jaxcl.audit.readings import Interval, Readings, Totals
from jaxcl.audit.state import Audit
from jaxcl.audit.status import name_of
from jaxcl.audit.stratified import Stratified
from jaxcl.bounds.premises import SUBSET
from jaxcl.bounds.stratified import window_share
from jaxcl.errors import InputError, require_count, require_positive
from jaxcl.options import checked
from jaxcl.tables import columns
from jaxcl.tables.table_file import TableSource

LABELS_SIMULATED, MOST_DRAWS = 20_000, 2000
STEP = 1.04
"""From one size that is tried to the next."""


class Need(NamedTuple):
    """What one question needs, so that each end lies within the slack of its estimate."""

    question: str
    expected: float | None
    labelled: int
    """Labels a batch, for the interval over all tasks."""
    labelled_for_recent: int
    """The same for a recent window, once it has begun to move."""


@checked(BatchOptions, Questions)
def labels_needed(
    predictions: TableSource, slack: float, tasks: int, *, label: str | None = None, **options: Any
) -> list[Need]:
    """Plans a stratified audit, by simulating its draws. The options are those of `sample`.

    Args:
        predictions: a typical batch.
        slack: how far each end may lie from its estimate. For a cost, it is a share of the cost
            if every prediction were wrong.
        tasks: how many batches there will be.
        label: a column of true labels, as in a test set; by default label. Rows with none are left
            out. Without it, each prediction is right as often as its `confidence` says.
    """
    require_positive("slack", slack)
    require_count("tasks", tasks)
    asked = Stratified().accepted(Questions(**given_for(Questions, options)), SUBSET)
    chosen = BatchOptions(**given_for(BatchOptions, options))
    if slack >= asked.largest:
        raise InputError(f"a slack of {slack:g} is all of the loss's range. Write 2% as 0.02.")
    audit, rule, confidence = Audit.new(Stratified.name, asked), chosen.rule(), chosen.confidence
    answers = read_predictions(predictions, asked, chosen, rule, label)
    table, random = answers.table, np.random.default_rng(0)
    if len(table) == 0:
        raise InputError(f"{table.path} has no rows: give a typical batch.")
    rows, known, levels, _ = read_rows(audit, answers, confidence)
    audit = dataclasses.replace(audit, classes=known, levels=levels)
    column = table.find("label") if label is None else table.require(label)
    if column is None and (confidence is None or asked.is_regression):
        raise InputError("to plan, name a column of true labels with `label`, or a `confidence`.")
    kept = random.permutation(len(table))
    rows = {name: values[kept] for name, values in rows.items()}
    if column is None:
        labels = _imagined_labels(rows, random)
    elif asked.is_regression:
        labels = columns.numbers(table, column, rule.missing)[kept]
    else:
        texts = columns.labels(table, column, rule._replace(known=audit.classes))
        labels, classes = coded(texts, audit.classes, rule, "label")
        new, labels = [] if rule.as_written else classes[len(audit.classes) :], labels[kept]
        for problem in unknown_labels(new, audit.classes):
            raise InputError(f"{table.path}: {problem}")
    if not (everything := int((has_label := ~np.isnan(labels)).sum())):
        raise InputError(f"{table.path} has no label. Fill them in, or remove their column.")
    rows = {name: values[has_label] for name, values in rows.items()}
    simulation = _Simulation(asked, rows, labels[has_label])
    sizes = sorted({math.ceil(STEP**k) for k in range(int(math.log(everything, STEP)))})

    def fewest(quantity: Quantity, batches: int, share: float) -> int:
        allowed = slack * (simulation.worst_cost if quantity.question == "cost" else 1)

        def is_enough(labelled: int) -> bool:
            lower, estimate, upper, _ = simulation.interval(quantity, labelled, batches, share)
            return bool(np.maximum(upper - estimate, estimate - lower)[0] <= allowed)

        return [*sizes, everything][bisect.bisect_left(sizes, True, key=is_enough)]

    first, later = (window_share(start, asked.horizon) for start in (1, 2))
    needs = []
    for quantity in simulation.totals(everything):
        expected = float(simulation.interval(quantity, everything, 1, first).estimate[0])
        counts = fewest(quantity, tasks, first), fewest(quantity, asked.recent, later)
        needs.append(
            Need(name_of(quantity, audit), None if math.isnan(expected) else expected, *counts)
        )
    return needs


class _Simulation:
    """Draws from one batch again and again, with guesses that have settled."""

    def __init__(self, questions: Questions, rows: Rows, labels: np.ndarray) -> None:
        self.questions, self.rows, self.labels = questions, rows, labels
        self.totals = functools.cache(self._totals)

    @property
    def worst_cost(self) -> float:
        return float(Quantity("cost").span(self.questions, self.rows).high.mean())

    def interval(self, quantity: Quantity, labelled: int, batches: int, share: float) -> Interval:
        """Over so many batches that each give the mean evidence."""
        totals = {
            each: Totals(
                wealth._replace(above=batches * wealth.above, below=batches * wealth.below),
                Interval._make(batches * figure for figure in certain),
            )
            for each, (wealth, certain) in self.totals(labelled).items()
        }
        only = np.zeros(1, int)
        return Readings(self.questions, np.array([share]), totals).interval(quantity, only, only)

    def _totals(self, labelled: int) -> dict[Quantity, Totals]:
        taught = Evidence.empty()._replace(rows=self.rows, labels=self.labels)
        plan = plan_batch(taught, self.questions, self.rows, labelled)
        random, draws = np.random.default_rng(0), min(LABELS_SIMULATED // labelled + 1, MOST_DRAWS)
        drawn = plan.strata.draw(random, (draws,))
        designs = {q.name: plan.design(q, drawn.ravel()) for q in plan.calibrations}
        evidence = Evidence(
            np.array([0, labelled]),
            np.ones(1),
            {name: values[drawn] for name, values in self.rows.items()},
            plan.strata.chances[drawn],
            self.labels[drawn],
            plan.levels,
            {
                n: d._replace(drawn_guess=d.drawn_guess.reshape(drawn.shape))
                for n, d in designs.items()
            },
        )
        return {
            quantity: Totals(
                wealth._replace(above=wealth.above.mean(0), below=wealth.below.mean(0)),
                Interval._make([*(figure.mean(0) for figure in certain[:-1]), certain.size]),
            )
            for quantity, (wealth, certain) in Readings.of(evidence, self.questions).totals.items()
        }


def _imagined_labels(rows: Rows, random: np.random.Generator) -> np.ndarray:
    """Where a prediction is wrong, the challenger is right if it differs; else it was a miss."""
    prediction = rows["prediction"]
    other = np.where(prediction == POSITIVE, -1.0, POSITIVE)
    challenger = rows.get("challenger", prediction)
    other = np.where((challenger != prediction) & ~np.isnan(challenger), challenger, other)
    is_wrong = np.isnan(prediction) | (random.random(len(prediction)) < rows["doubt"])
    return np.where(is_wrong, other, prediction)
