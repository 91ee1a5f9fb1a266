"""A `Run` as stored results, and back."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxcl.data.history import Picked, SeenExamples
from jaxcl.engine import task_step
from jaxcl.engine.experiment import Experiment, traceable
from jaxcl.engine.identity import described
from jaxcl.engine.results import Run
from jaxcl.engine.reuse import Audit
from jaxcl.engine.scoring import Predictor, Scoring
from jaxcl.engine.stored_arrays import Copies, flatten, unflatten
from jaxcl.engine.task_step import Keys, seed_key
from jaxcl.store.configurations import as_stored, software_on
from jaxcl.store.folder import Folder, Results
from jaxcl.store.migrations.runs import former_description
from jaxcl.streams.dataset_stream import DatasetStream
from jaxcl.types import ROLES, UNKNOWN_DATA, Hyper, Learner, Spec, Task, TaskInfo


def software_and_devices() -> dict[str, Any]:
    return software_on([device.device_kind for device in jax.devices()])


def results_of(run: Run, copies: Copies | None = None) -> Results:
    """Everything that `resume` needs, so that the run goes on to the very same ledger."""
    copies = {} if copies is None else copies
    state = {
        "hyper": described(run.hyper),
        "spec": as_stored(vars(run.experiment.spec)),
        "predictor": run.experiment.scoring.predictor,
        "rows": [run.experiment.rows[role] for role in ROLES[:3]],
        "latest": None if run.carry is None else flatten(run.carry, copies),
        "certified": None if run.predictor is None else flatten(run.predictor, copies),
        "last_task": None if run.last_task is None else flatten(run.last_task),
        "audit": run.audit._asdict() | {"seen": np.packbits(run.audit.seen)},
        "test_residuals": run.test_residuals,
        "draw_variance": float(run.draw_variance),
        "risk_rows": np.array(run.risk_rows),
        "error_rows": np.array(run.error_rows),
        "former_draws": run.former_draws,
    }
    if run.sample_losses:
        state["sample_losses"] = np.concatenate(run.sample_losses)
    if 0 < len(run.sealed_losses) == run.tasks:
        state["sealed_losses"] = np.stack(run.sealed_losses)
    is_finished = run.tasks == run.experiment.tasks
    state |= run.final_fields() if is_finished else {}
    final = run.final_ledger if is_finished and not run.why_no_final else None
    matrix = run.accuracy_matrix if run.error_rows and run.tasks else None
    return Results(run.seed, run.ledger, run.metrics, matrix, state, final)


def resume(fresh: Run, results: Results, copies: Copies) -> Run:
    """`fresh`, a run with no task finished, brought to where the stored one stood."""
    state, experiment = results.state, fresh.experiment
    seen = np.unpackbits(state["audit"]["seen"], count=len(fresh.audit.seen)).astype(bool)
    ends = results.ledger.samples.cumsum().astype(int)
    is_kept = 0 < len(state.get("sample_losses", ())) == results.ledger.samples.sum()
    # A longer stream may give each task a smaller share of the pool.
    sealed, role = state.get("sealed_losses", np.zeros((0, 0))), experiment.scoring.sealed
    sealed = sealed if role and sealed.shape[1] == experiment.rows[role] else ()
    predictor = None
    if state["certified"] is not None:
        predictor = certified(experiment.learner, fresh.hyper, experiment.scoring, state, copies)
    return dataclasses.replace(
        fresh,
        experiment=_after(state["former_draws"], fresh),
        settings=results.ledger.settings,
        sealed_losses=tuple(sealed),
        former_draws=state["former_draws"],
        carry=None if state["latest"] is None else unflatten(fresh.carry, state["latest"], copies),
        predictor=predictor,
        last_task=state["last_task"] and TaskInfo(**state["last_task"]),
        audit=Audit(**state["audit"] | {"seen": seen}),
        metrics=results.metrics,
        test_residuals=state["test_residuals"],
        draw_variance=state["draw_variance"],
        risk_rows=tuple(state["risk_rows"]),
        error_rows=tuple(state["error_rows"]) if fresh.has_accuracy else (),
        sample_losses=tuple(np.split(state["sample_losses"], ends)[:-1]) if is_kept else (),
    )


def _after(former_draws: Mapping[str, Any] | None, fresh: Run) -> Experiment:
    """A run that an earlier release began keeps its tasks, and avoids what it has spent."""
    stream = fresh.experiment.stream
    if former_draws is None or not isinstance(stream, DatasetStream):
        return fresh.experiment
    spent = np.unpackbits(former_draws["spent"], count=stream.examples).astype(bool)
    words = jax.random.key_data(Keys.of(fresh.key).stream).tolist()
    describe = functools.partial(former_description, stream, words)
    going_on = stream.going_on(spent, former_draws["tasks"], describe)
    return dataclasses.replace(fresh.experiment, stream=going_on)


def stored_history(history: tuple[Any, ...]) -> list[Any]:
    return [each if isinstance(each, str) else vars(each) for each in history]


def read_history(folder: Folder) -> tuple[Any, ...]:
    """As in `StartingPoint`, for any of a folder's models."""
    stored = folder.state.get("history", [UNKNOWN_DATA])
    seen = (each if isinstance(each, str) else SeenExamples(**each) for each in stored)
    return *seen, Picked(len(folder.results) * folder.results[0].ledger.settings.configurations)


def stored_spec(state: Mapping[str, Any]) -> Spec:
    """JSON has made lists of its tuples."""
    spec = Spec(**state["spec"])
    x, y = (spec.input_dtype, spec.input_shape), (spec.label_dtype, spec.label_shape)
    x, y = (jax.tree.map(lambda _, shape: tuple(shape), *trees) for trees in (x, y))
    return dataclasses.replace(
        spec, input_shape=x, label_shape=y, categories=tuple(spec.categories)
    )


def latest(learner: Learner, hyper: Hyper, state: Mapping[str, Any]) -> task_step.Carry:
    return unflatten(_carry_shapes(learner, hyper, state), state["latest"])


def certified(
    learner: Learner,
    hyper: Hyper,
    scoring: Scoring,
    state: Mapping[str, Any],
    copies: Copies | None = None,
) -> Predictor:
    """The stored predictor, in the structure that tracing one task gives it."""
    spec, hyper = stored_spec(state), traceable(hyper)

    def predictor(carry: task_step.Carry, info: TaskInfo) -> Predictor:
        train, sample, test = map(spec.padding, state["rows"])
        task = Task(info, train, sample, test)
        return task_step.step(seed_key(0), learner, hyper, scoring, carry, task)[2]

    carry, info = _carry_shapes(learner, hyper, state), TaskInfo(**state["last_task"])
    shapes = jax.eval_shape(predictor, carry, info)
    return unflatten(shapes, state["certified"], copies)


def _carry_shapes(learner: Learner, hyper: Hyper, state: Mapping[str, Any]) -> task_step.Carry:
    hyper, spec = traceable(hyper), stored_spec(state)
    return jax.eval_shape(lambda: task_step.init(seed_key(0), learner, hyper, spec))
