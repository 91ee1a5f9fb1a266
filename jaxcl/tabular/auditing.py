"""An audit of our own table learner: predict a window, draw from it, and learn the drawn rows."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcl.audit.design import Design
from jaxcl.audit.guesses import DEFAULT_DOUBT
from jaxcl.audit.quantities import loss_of
from jaxcl.audit.state import Audit, Batch, Offer, with_tasks
from jaxcl.bounds.dependence import serial_moments
from jaxcl.engine.driver import advance, begin
from jaxcl.engine.experiment import RunOptions, make_experiment
from jaxcl.engine.run_state import latest, results_of
from jaxcl.precision import in_full_precision
from jaxcl.store.folder import Folder
from jaxcl.tables import columns
from jaxcl.tables.ids import read_ids
from jaxcl.tables.table import Table
from jaxcl.tabular.baseline import Guesses, guess_each_task
from jaxcl.tabular.recipe import build_table_learner
from jaxcl.tabular.stream import Arrays, TableStream, padded
from jaxcl.types import Key, Needs, TaskInfo

MODEL_STATE = ("hyper", "spec", "predictor", "rows", "latest", "certified", "last_task")
ROWS_AT_ONCE = 1024


class DrawnStream(TableStream):
    """Its samples are the audit's, which also scores them: its run serves only to train."""

    def __init__(self, stream: TableStream) -> None:
        super().__init__(stream.rows, stream.options, stream.allow_repeats)
        self.knows_exact_risk, self.failed_premises = False, {}
        self.sample = np.zeros(0, int)
        """The rows of the task that is learned next."""

    def baseline(self, key: Key) -> Guesses:
        """It can be scored only once every sample has been drawn."""
        return Guesses({}, None)

    def arrays(self, needs: Needs | None = None) -> Arrays:
        """The sample stands as its task's window, with all its rows labelled."""
        arrays, task = super().arrays(needs), 0 if needs is None else needs.tasks[0]
        edges = np.where(np.arange(self.tasks + 1) > task, len(self.sample), 0)
        rows = np.resize(self.sample, len(arrays.in_sample))
        return arrays._replace(rows=rows, edges=padded(edges), labelled=None, in_window=None)


class TableModel:
    """A folder's model, on the windows of one batch."""

    def __init__(self, stored: Folder, stream: TableStream, seed: int) -> None:
        (results,), self._stream = stored.results, DrawnStream(stream)
        learner = build_table_learner(stored.configuration)
        experiment = make_experiment(self._stream, learner, RunOptions(chunk=1))
        carry = latest(experiment.learner, learner.hyper, results.state) if results.state else None
        self._run = begin(experiment, seed, learner.hyper, carry)
        self._predict = in_full_precision(jax.jit(experiment.learner.predict_latest))

    def outputs(self, task: int, x: np.ndarray) -> np.ndarray:
        """In blocks of one size, so that it compiles once."""
        about: Any = np.int32(task), np.int32(0), np.ones(self._stream.spec.classes, bool)
        info = TaskInfo(*about)
        whole = np.pad(x, [(0, -len(x) % ROWS_AT_ONCE), (0, 0)])
        blocks = np.split(whole, len(whole) // ROWS_AT_ONCE)
        return np.concatenate([self._predict(self._run.state, info, b) for b in blocks])[: len(x)]

    def learn(self, task: int, sample: np.ndarray) -> None:
        self._stream.sample = sample
        (self._run,) = advance([self._run], task + 1)

    @property
    def metrics(self) -> Mapping[str, np.ndarray]:
        return self._run.metrics

    def stored(self) -> dict[str, Any]:
        state = results_of(self._run).state
        return {name: state[name] for name in MODEL_STATE}


class Audited(NamedTuple):
    audit: Audit
    metrics: dict[str, np.ndarray]
    """Of this batch's windows."""
    baseline_labels: np.ndarray | None


def audit_windows(
    audit: Audit,
    design: Design,
    model: TableModel,
    stream: TableStream,
    table: Table,
    batches: list[Batch],
    seed: int,
) -> Audited:
    """Adds a batch for each window. Every label has come that ever will, so none waits."""
    rows, options = stream.rows, stream.options
    labels, ids = _labels(stream, table), _ids(stream, table)
    before, samples, measured = audit, [], []
    audit = dataclasses.replace(audit, classes=rows.schema.classes, metrics={})
    for task, batch in enumerate(batches):
        window = rows.canonical[rows.cut.edges[task] : rows.cut.edges[task + 1]]
        predicted = _predicted(model.outputs(task, rows.x[window]), options.is_regression)
        offer = Offer(batch, predicted, ids[window], np.arange(len(window)), audit.classes, ())
        audit, drawn = design.draw(audit, offer, options.labelled, [seed, task])
        samples.append(sample := window[drawn.rows])
        audit = audit.with_labels(slice(-len(sample), None), labels[sample])
        audit = design.close(audit, len(audit.batches) - 1)
        model.learn(task, sample)

        losses = loss_of(audit.questions, predicted["prediction"], labels[window])
        measured.append({"empirical_risk": losses[drawn.rows].mean()})
        if options.labelled is None:
            measured[-1] |= {n: m[0] for n, m in serial_moments(losses[None], window[None]).items()}
        elif stream.knows_exact_risk:
            measured[-1]["test_risk"] = losses.mean()

    guesses = guess_each_task(rows, options, samples, stream.earlier_labels)
    metrics = {
        **model.metrics,
        **{name: np.array([each[name] for each in measured]) for name in measured[0]},
        **guesses.metrics,
        "missing_labels": np.add.reduceat(rows.unlabelled, rows.cut.edges[:-1], dtype=int),
        "seed": np.full(len(batches), seed),
    }
    so_far = with_tasks(before.metrics, metrics, len(before.batches), len(batches))
    return Audited(dataclasses.replace(audit, metrics=so_far), metrics, guesses.labels)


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


def _labels(stream: TableStream, table: Table) -> np.ndarray:
    """A regression's are read again, since the learner's were rounded to float32."""
    if stream.options.is_regression:
        column = table.require(stream.options.label)
        return columns.numbers(table, column, stream.options.missing)[stream.rows.cut.order]
    return np.where(stream.rows.unlabelled, np.nan, stream.rows.y)


def _ids(stream: TableStream, table: Table) -> np.ndarray:
    """Without an id column, each row's number in its file."""
    order = stream.rows.cut.order
    if stream.options.id is None:
        return np.array(list(map(str, table.rows[order].tolist())), object)
    return np.array(read_ids(table, stream.options.id).values, object)[order]
