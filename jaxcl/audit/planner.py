"""How many labels a batch each question needs, from a table like those that will be sampled."""

import bisect
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcl.audit.answers import read_answers
from jaxcl.audit.batches import read_rows
from jaxcl.audit.book import Book
from jaxcl.audit.classes import Spelling, coded
from jaxcl.audit.evidence import Evidence, plan_batch
from jaxcl.audit.matching import unknown_labels
from jaxcl.audit.quantities import POSITIVE, Quantity, Rows
from jaxcl.audit.questions import QUESTION_OPTIONS, Questions
from jaxcl.audit.readings import Interval, Readings, Totals
from jaxcl.audit.standing import name_of
from jaxcl.bounds.starts import window_share
from jaxcl.errors import InputError, require_choice, require_count, require_positive
from jaxcl.tables import columns
from jaxcl.tables.labels import LabelRule, missing_marks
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


def labels_needed(
    predictions: TableSource,
    slack: float,
    tasks: int,
    *,
    id: str | None = None,
    prediction: str | None = None,
    confidence: str | None = None,
    label: str | None = None,
    missing: str | float | Sequence[str | float] = (),
    match_spellings: bool = False,
    as_written: bool = False,
    **questions: Any,
) -> list[Need]:
    """Plans a stratified audit of `tasks` batches like `predictions`, by simulating its draws.

    The true labels are in the column `label`, as in a test set, and rows with none are left out.
    Without that column, each prediction is taken to be right as often as its `confidence` says.
    Other keywords are those of `sample`. A cost's slack is a share of the cost if every prediction
    were wrong.
    """
    for name in questions:
        require_choice("option", name, QUESTION_OPTIONS)
    require_positive("slack", slack)
    require_count("tasks", tasks)
    asked, spelling = Questions(**questions), Spelling(match_spellings, as_written)
    if slack >= asked.largest:
        raise InputError(f"a slack of {slack:g} is all of the loss's range. Write 2% as 0.02.")
    never = filter(None, ["label", label, confidence, asked.challenger])
    rule = LabelRule(missing_marks(missing), (), as_written, match_spellings)
    beside = [label, confidence, asked.challenger, *asked.segment, *asked.cost_columns]
    answers = read_answers(
        predictions, id, prediction, "prediction", asked.loss, never, rule=rule, beside=beside
    )
    table, random = answers.table, np.random.default_rng(0)
    if len(table) == 0:
        raise InputError(f"{table.path} has no rows: give a typical batch.")
    rows, book, _ = read_rows(Book.new(asked), answers, confidence, spelling)
    column = table.find("label") if label is None else table.require(label)
    if column is None and (confidence is None or asked.is_regression):
        raise InputError("to plan, name a column of true labels with --label, or a --confidence.")
    kept = random.permutation(len(table))
    rows = {name: values[kept] for name, values in rows.items()}
    if column is None:
        labels = _imagined_labels(rows, random)
    elif asked.is_regression:
        labels = columns.numbers(table, column, rule.missing)[kept]
    else:
        texts = columns.labels(table, column, rule._replace(known=book.classes))
        labels, classes = coded(texts, book.classes, spelling, "label")
        new, labels = [] if as_written else classes[len(book.classes) :], labels[kept]
        for problem in unknown_labels(new, book.classes):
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
            Need(name_of(quantity, book), None if math.isnan(expected) else expected, *counts)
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
