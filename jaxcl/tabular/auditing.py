"""A stratified audit of our own table learner: predict a window, draw from it, learn the draw."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcl.audit.book import Batch, Book, date_of
from jaxcl.audit.guesses import DEFAULT_DOUBT
from jaxcl.audit.quantities import loss_of
from jaxcl.audit.stratified_folder import fresh_seed
from jaxcl.engine.driver import advance
from jaxcl.engine.results import Run
from jaxcl.precision import in_full_precision
from jaxcl.store.baseline import EXACT_RISK, SAMPLE_RISK
from jaxcl.store.contents import Folder
from jaxcl.tables import columns
from jaxcl.tables.ids import read_ids
from jaxcl.tables.table import Table
from jaxcl.tabular.baseline import Guesses, guess_each_task
from jaxcl.tabular.stream import Arrays, TableStream, padded
from jaxcl.types import Key, Needs, TaskInfo

ROWS_AT_ONCE = 1024
ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")


class DrawnStream(TableStream):
    """Its samples are the audit's. They are not uniform, so its run's ledger is thrown away."""

    def __init__(self, stream: TableStream) -> None:
        super().__init__(stream.rows, stream.options, stream.allow_repeats)
        self.earlier_labels, self.knows_exact_risk = stream.earlier_labels, False
        # The engine asks for their sizes first. Each is replaced by its draw before it is learned.
        self.samples = [np.arange(size) for size in self.windows.samples]

    def baseline(self, key: Key) -> Guesses:
        """It can be scored only once every sample has been drawn."""
        return Guesses({}, None)

    def arrays(self, needs: Needs | None = None) -> Arrays:
        """Each sample stands as a window of its own, with all its rows labelled."""
        rows, edges = np.concatenate(self.samples), np.append(0, self.windows.samples.cumsum())
        return super().arrays(needs)._replace(rows=padded(rows), edges=padded(edges), labelled=None)


class Audited(NamedTuple):
    run: Run
    book: Book
    state: dict[str, Any]
    """What else the folder keeps: for the baseline, its labels and each task's plain risks."""


def audited_run(run: Run, stored: Folder, table: Table, batch: Batch, is_seeded: bool) -> Audited:
    """`run` is on a `DrawnStream`, and has no task yet. `batch` has what all its windows share."""
    stream = run.experiment.stream
    assert isinstance(stream, DrawnStream) and stream.options.labelled is not None
    rows, labels, ids = stream.rows, _labels(stream, table), _ids(stream, table)
    book = dataclasses.replace(Book.of(stored), classes=rows.schema.classes)
    predict, own_risks = _predictor(run), []
    for task, name in enumerate(rows.cut.names):
        window = rows.canonical[rows.cut.edges[task] : rows.cut.edges[task + 1]]
        predicted = _predicted(predict(run, task, rows.x[window]), stream.options.is_regression)
        date = date_of(day[0] if (day := ISO_DAY.match(name)) else None)
        book, drawn = book.with_draw(
            batch._replace(date=date, rows=len(window)),
            predicted,
            [ids[row] for row in window],
            stream.options.labelled,
            [run.seed, task] if is_seeded else fresh_seed(),
        )
        stream.samples[task] = sample = window[drawn.rows]
        evidence = book.evidence.with_labels(slice(-len(sample), None), labels[sample])
        book = dataclasses.replace(book, evidence=evidence)
        losses = loss_of(book.questions, predicted["prediction"], labels[window])
        own_risks.append((losses[drawn.rows].mean(), losses.mean()))
        (run,) = advance([run], task + 1)

    guesses = guess_each_task(rows, stream.options, stream.samples, stream.earlier_labels)
    (sampled, exact), unknown = np.transpose(own_risks), np.full(stream.tasks, np.nan)
    added = {
        "empirical_risk": sampled,
        SAMPLE_RISK: guesses.metrics[SAMPLE_RISK],
        "test_risk": unknown if rows.unlabelled.any() else exact,
        EXACT_RISK: guesses.metrics.get(EXACT_RISK, unknown),
    }
    earlier = stored.state.get("risks", {})
    state = {
        "risks": {name: np.append(earlier.get(name, []), risks) for name, risks in added.items()},
        "baseline_labels": guesses.labels,
        "is_seeded": is_seeded or stored.state.get("is_seeded", False),
    }
    return Audited(run, book, state)


def _predictor(first: Run) -> Callable[[Run, int, np.ndarray], np.ndarray]:
    """Blocks of one size, so that it compiles once."""
    function = in_full_precision(jax.jit(first.experiment.learner.predict_latest))
    every_class = np.ones(first.experiment.spec.classes, bool)

    def predict(run: Run, task: int, x: np.ndarray) -> np.ndarray:
        info = TaskInfo(*jax.device_put((np.int32(task), np.int32(0), every_class)))
        padded = np.pad(x, [(0, -len(x) % ROWS_AT_ONCE), (0, 0)])
        blocks = np.split(padded, len(padded) // ROWS_AT_ONCE)
        return np.concatenate([function(run.state, info, block) for block in blocks])[: len(x)]

    return predict


def _predicted(outputs: np.ndarray, is_regression: bool) -> dict[str, np.ndarray]:
    """Outputs that are not finite, as before the first label, are no prediction."""
    is_usable = np.isfinite(outputs).all(1)
    outputs = np.where(is_usable[:, None], outputs.astype(float), 0)
    if is_regression:
        predictions, doubts = outputs[:, 0], np.full(len(outputs), DEFAULT_DOUBT)
    else:
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        predictions, doubts = outputs.argmax(1), 1 - 1 / odds.sum(1)
    return {"prediction": np.where(is_usable, predictions, np.nan), "doubt": doubts}


def _labels(stream: DrawnStream, table: Table) -> np.ndarray:
    """A regression's are read again, since the learner's were rounded to float32."""
    if stream.options.is_regression:
        column = table.require(stream.options.label)
        return columns.numbers(table, column, stream.options.missing)[stream.rows.cut.order]
    return np.where(stream.rows.unlabelled, np.nan, stream.rows.y)


def _ids(stream: DrawnStream, table: Table) -> list[str]:
    """Without an id column, each row's number in its file."""
    order = stream.rows.cut.order
    if stream.options.id is None:
        return list(map(str, table.rows[order]))
    names = read_ids(table, stream.options.id).values
    return [names[row] for row in order]
