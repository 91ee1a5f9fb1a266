"""How many labels a batch each question needs, from a table like those that will be sampled."""

import bisect
import dataclasses
import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from jaxcl.audit.batches import read_predictions, read_rows, require_grades
from jaxcl.audit.classes import coded, unknown_labels
from jaxcl.audit.evidence import Evidence, draw_batch, plan_batch
from jaxcl.audit.options import BatchOptions, given_for
from jaxcl.audit.quantities import POSITIVE, Quantity, Rows
from jaxcl.audit.questions import Questions
from jaxcl.audit.readings import Readings
from jaxcl.audit.state import Audit
from jaxcl.audit.stratified import Stratified
from jaxcl.audit.totals import Interval, Totals
from jaxcl.audit.verdicts import name_of
from jaxcl.bounds.premises import SUBSET
from jaxcl.bounds.stratified import window_share
from jaxcl.errors import InputError, require_count, require_positive
from jaxcl.options import checked
from jaxcl.tables import columns
from jaxcl.tables.table_file import TableSource

if TYPE_CHECKING:
    import pandas as pd

Row = TypeVar("Row")
LABELS_SIMULATED, MOST_DRAWS, LOOKS_SIMULATED = 20_000, 2000, 9
STEP = 1.04
"""From one size that is tried to the next."""


class Plan(list[Row]):
    """A list of a planner's rows."""

    def frame(self) -> "pd.DataFrame":
        """As a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(list(self))

    def _repr_html_(self) -> str:
        return self.frame().to_html(index=False)


class Need(NamedTuple):
    """What one question needs, so that each end lies within the slack of its estimate."""

    question: str
    expected: float | None
    labelled: int
    """Labels a batch, for the interval over all tasks."""
    labelled_for_recent: int
    """The same for a recent window, once it has begun to move."""
    unit: str
    """As in `Statement`."""


@checked(BatchOptions, Questions)
def labels_needed(
    predictions: TableSource, slack: float, tasks: int, *, label: str | None = None, **options: Any
) -> "Plan[Need]":
    """Plans a stratified audit, by simulating its draws. The options are those of `sample`.

    Without true labels it takes the confidences at their word, which is too hopeful for an
    overconfident model. It assumes that every label comes: each 1% that is missing adds about a
    point to the error's upper end.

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
    audit, rows, labels = typical_batch(predictions, asked, chosen, label)
    if asked.single_look and tasks > 1:
        raise InputError("a `single_look` has one batch: set `tasks` to 1.")
    everything = len(labels)
    simulation = _Simulation(asked, rows, labels)
    sizes = sorted({math.ceil(STEP**k) for k in range(int(math.log(everything, STEP)))})

    def fewest(quantity: Quantity, batches: int, share: float) -> int:
        allowed = slack * (simulation.worst_cost if quantity.question == "cost" else 1)

        def is_enough(labelled: int) -> bool:
            lower, estimate, upper, _ = simulation.interval(quantity, labelled, batches, share)
            return bool(np.maximum(upper - estimate, estimate - lower)[0] <= allowed)

        return [*sizes, everything][bisect.bisect_left(sizes, True, key=is_enough)]

    first, later = (window_share(start, asked.horizon) for start in (1, 2))
    needs = Plan[Need]()
    for quantity in simulation.readings(everything).asked:
        expected = float(simulation.interval(quantity, everything, 1, first).estimate[0])
        overall = fewest(quantity, tasks, first)
        counts = overall, overall if asked.single_look else fewest(quantity, asked.recent, later)
        needs.append(
            Need(
                name_of(quantity, audit),
                None if math.isnan(expected) else expected,
                *counts,
                asked.unit_of(quantity.question),
            )
        )
    return needs


def typical_batch(
    predictions: TableSource, asked: Questions, chosen: BatchOptions, label: str | None
) -> tuple[Audit, Rows, np.ndarray]:
    """Its rows that have a true or an imagined label, in a random order, and those labels."""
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
        require_grades(asked, table, column, labels := columns.numbers(table, column, rule.missing))
        labels = labels[kept]
    else:
        texts = columns.labels(table, column, rule._replace(known=audit.classes))
        labels, classes = coded(texts, audit.classes, rule, "label")
        new, labels = [] if rule.as_written else classes[len(audit.classes) :], labels[kept]
        for problem in unknown_labels(new, audit.classes):
            raise InputError(f"{table.path}: {problem}")
    if not (has_label := ~np.isnan(labels)).any():
        raise InputError(f"{table.path} has no label. Fill them in, or remove their column.")
    return audit, {name: values[has_label] for name, values in rows.items()}, labels[has_label]


class _Simulation:
    """Draws from one batch again and again, with guesses that have settled."""

    def __init__(self, questions: Questions, rows: Rows, labels: np.ndarray) -> None:
        self.questions, self.rows, self.labels = questions, rows, labels
        self.readings = functools.cache(self._looks if questions.single_look else self._mean_batch)

    @property
    def worst_cost(self) -> float:
        return float(Quantity("cost").span(self.questions, self.rows).high.mean())

    def interval(self, quantity: Quantity, labelled: int, batches: int, share: float) -> Interval:
        """Over so many batches that each give the mean evidence."""
        one, only = self.readings(labelled), np.zeros(1, int)
        if self.questions.single_look:
            return Interval._make(np.median(each, 0) for each in one.interval(quantity, only, only))
        totals = {
            each: Totals(
                wealth._replace(above=batches * wealth.above, below=batches * wealth.below),
                Interval._make(batches * figure for figure in certain),
            )
            for each, (wealth, certain, _) in one.totals.items()
        }
        readings = Readings(self.questions, np.array([share]), totals, batches * one.rivals)
        return readings.interval(quantity, only, only)

    def _looks(self, labelled: int) -> Readings:
        plan = plan_batch(
            empty := Evidence.empty((LOOKS_SIMULATED,)), self.questions, self.rows, labelled
        )
        evidence, rows, _ = draw_batch(empty, plan, np.random.default_rng(0))
        return Readings.of(evidence.with_labels(slice(None), self.labels[rows]), self.questions)

    def _mean_batch(self, labelled: int) -> Readings:
        # Planned twice, so that the rows that teach have the columns that a plan adds.
        rows = plan_batch(Evidence.empty(), self.questions, self.rows, labelled).rows
        taught = Evidence.empty()._replace(rows=rows, labels=self.labels)
        plan = plan_batch(taught, self.questions, self.rows, labelled)
        random, draws = np.random.default_rng(0), min(LABELS_SIMULATED // labelled + 1, MOST_DRAWS)
        drawn = plan.strata.draw(random, (draws,))
        designs = {q.name: plan.design(q, drawn.ravel()) for q in plan.calibrations}
        evidence = Evidence(
            np.array([0, labelled]),
            np.ones(1),
            {name: values[drawn] for name, values in rows.items()},
            plan.strata.chances[drawn],
            self.labels[drawn],
            plan.levels,
            {
                n: d._replace(drawn_guess=d.drawn_guess.reshape(drawn.shape))
                for n, d in designs.items()
            },
        )
        each = Readings.of(evidence, self.questions)
        totals = {
            quantity: Totals(
                wealth._replace(above=wealth.above.mean(0), below=wealth.below.mean(0)),
                Interval._make([*(figure.mean(0) for figure in certain[:-1]), certain.size]),
            )
            for quantity, (wealth, certain, _) in each.totals.items()
        }
        return each._replace(totals=totals, rivals=each.rivals[:, 0])


def _imagined_labels(rows: Rows, random: np.random.Generator) -> np.ndarray:
    prediction = rows["prediction"]
    is_wrong = np.isnan(prediction) | (random.random(len(prediction)) < rows["doubt"])
    return np.where(is_wrong, wrong_labels(rows), prediction)


def wrong_labels(rows: Rows) -> np.ndarray:
    """The challenger's prediction where that differs, and otherwise the first other class."""
    prediction = rows["prediction"]
    other, challenger = 1.0 * (prediction == POSITIVE), rows.get("challenger", prediction)
    return np.where((challenger != prediction) & ~np.isnan(challenger), challenger, other)
