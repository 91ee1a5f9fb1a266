"""An audit of our own table learner: predict a window, draw from it, and learn the drawn rows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.audit.design import Design
from jaxcl.audit.guesses import DEFAULT_DOUBT
from jaxcl.audit.quantities import loss_of
from jaxcl.audit.state import Audit, Batch, Offer, with_tasks
from jaxcl.bounds.dependence import serial_moments
from jaxcl.engine.bookkeeping import flat_metrics
from jaxcl.engine.driver import begin
from jaxcl.engine.experiment import make_experiment, traceable
from jaxcl.engine.run_state import latest, results_of
from jaxcl.engine.scoring import Scoring
from jaxcl.engine.task_step import Carry, step
from jaxcl.errors import RunError
from jaxcl.limits import if_memory_runs_out
from jaxcl.precision import in_full_precision
from jaxcl.store.folder import Folder
from jaxcl.tables import columns
from jaxcl.tables.ids import read_ids
from jaxcl.tables.table import Table
from jaxcl.tabular.baseline import guess_each_task
from jaxcl.tabular.recipe import build_table_learner
from jaxcl.tabular.stream import TableStream
from jaxcl.types import Batch as Examples
from jaxcl.types import Hyper, Key, Learner, Needs, Task, TaskInfo, Tree

MODEL_STATE = ("hyper", "spec", "predictor", "rows", "latest", "certified", "last_task")
ROWS_AT_ONCE = 256


class TableModel:
    """A folder's model, on the windows of one batch.

    It takes the engine's steps one by one, since each draw may depend on the step before it.
    """

    def __init__(self, stored: Folder, stream: TableStream, seed: int) -> None:
        (results,), self.stream = stored.results, stream
        learner = build_table_learner(stored.configuration)
        experiment = make_experiment(stream, learner)
        carry = latest(experiment.learner, learner.hyper, results.state) if results.state else None
        self._run = begin(experiment, seed, learner.hyper, carry)
        self._fixed = experiment.learner, experiment.scoring, stream.spec.classes
        self._key, self._hyper = self._run.key, jax.device_put(traceable(learner.hyper))

    def outputs(self, task: int, rows: np.ndarray) -> np.ndarray:
        """In blocks of one size, so that it compiles once."""
        blocks = np.resize(rows, (-(-len(rows) // ROWS_AT_ONCE), ROWS_AT_ONCE))
        outputs = [self._on_rows(_predict, task, block, ROWS_AT_ONCE) for block in blocks]
        return np.concatenate(outputs)[: len(rows)]

    def learn(self, task: int, sample: np.ndarray) -> dict[str, Any]:
        """Trains on those rows, and gives the learner's metrics."""
        size = len(self.stream.arrays(Needs([], [task])).in_sample)
        changes, is_finite, metrics = self._on_rows(_learn, task, sample, size)
        if not is_finite:
            raise RunError(
                f"training diverged in window {task + 1} of this batch, so nothing was saved. "
                "Check the batch for wild values. A lower `learning_rate` needs a new folder."
            )
        self._run = dataclasses.replace(self._run, **changes)
        return {name: np.asarray(value) for name, value in metrics.items()}

    def stored(self) -> dict[str, Any]:
        state = results_of(self._run).state
        return {name: state[name] for name in MODEL_STATE}

    def _on_rows(
        self, function: Callable[..., Tree], task: int, rows: np.ndarray, size: int
    ) -> Tree:
        places, data = np.resize(rows, size), self.stream.rows
        given = np.array([task, len(rows)], np.int32), data.x[places], data.y[places]
        return _on_task(function, *self._fixed, self._key, self._hyper, self._run.carry, given)


@functools.partial(jax.jit, static_argnums=range(4))
def _on_task(
    function: Callable[..., Tree],
    learner: Learner,
    scoring: Scoring,
    classes: int,
    key: Key,
    hyper: Hyper,
    carry: Carry,
    given: Tree,
) -> Tree:
    """The task is put together here, since each array that a call is given costs it time."""
    (number, rows), x, y = given
    info = TaskInfo(number, jnp.zeros_like(number), jnp.ones(classes, bool))
    sample = Examples(x, y, jnp.arange(len(y)) < rows)
    nothing = Examples(*(each[:0] for each in sample))
    return function(key, learner, hyper, scoring, carry, Task(info, nothing, sample, nothing))


@in_full_precision
def _predict(
    key: Key, learner: Learner, hyper: Hyper, scoring: Scoring, carry: Carry, task: Task
) -> jax.Array:
    """By the very predictor that `step` will give, and the folder will keep as certified."""
    _, prior, _ = learner.prepare(key, hyper, carry.state, task.info, task.train)
    return learner.predict(prior.context, None, task.info, task.sample.x)


def _learn(*arguments: Any) -> Tree:
    carry, record, predictor = step(*arguments)
    changes = {"carry": carry, "predictor": predictor, "last_task": record.info}
    return changes, record.finite, flat_metrics(record.metrics)


@if_memory_runs_out("Use a smaller model, buffer or `batch_size`.")
def audit_windows(
    audit: Audit, design: Design, model: TableModel, table: Table, batches: list[Batch], seed: int
) -> tuple[Audit, np.ndarray | None]:
    """The audit with a batch for each window, and the labels that the next baseline guesses from.

    Every label has come that ever will, so no batch waits.
    """
    stream, rows, options = model.stream, model.stream.rows, model.stream.options
    labels, ids = _labels(stream, table), _ids(stream, table)
    before, samples, measured = audit, [], []
    audit = dataclasses.replace(audit, classes=rows.schema.classes, metrics={})
    for task, batch in enumerate(batches):
        window = rows.canonical[rows.cut.edges[task] : rows.cut.edges[task + 1]]
        predicted = _predicted(model.outputs(task, window), options.is_regression)
        offer = Offer(batch, predicted, ids[window], np.arange(len(window)), audit.classes, ())
        audit, drawn = design.draw(audit, offer, options.labelled, [seed, task])
        samples.append(sample := window[drawn.rows])
        audit = audit.with_labels(slice(-len(sample), None), labels[sample])
        audit = design.close(audit, len(audit.batches) - 1)

        losses = loss_of(audit.questions, predicted["prediction"], labels[window])
        own = {"samples": len(sample), "empirical_risk": losses[drawn.rows].mean(), "kl": 0.0}
        if options.labelled is None:
            own |= {n: m[0] for n, m in serial_moments(losses[None], window[None]).items()}
        elif stream.knows_exact_risk:
            own["test_risk"] = losses.mean()
        measured.append(model.learn(task, sample) | own)

    guesses = guess_each_task(rows, options, samples, stream.earlier_labels)
    metrics = {
        **{name: np.array([each[name] for each in measured]) for name in measured[0]},
        **guesses.metrics,
        "missing_labels": np.add.reduceat(rows.unlabelled, rows.cut.edges[:-1], dtype=int),
        "seed": np.full(len(batches), seed),
    }
    so_far = with_tasks(before.metrics, metrics, len(before.batches), len(batches))
    return dataclasses.replace(audit, metrics=so_far), guesses.labels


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
