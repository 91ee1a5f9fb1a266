"""A `Run` as stored results, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxcl.engine import compiled
from jaxcl.engine.audit import Audit
from jaxcl.engine.driver import traceable
from jaxcl.engine.identity import described
from jaxcl.engine.results import Run, seed_key
from jaxcl.engine.scoring import Predictor, Scoring
from jaxcl.engine.stored_arrays import Copies, flatten, unflatten
from jaxcl.losses import ZERO_ONE
from jaxcl.store.contents import Results, as_stored, software_on
from jaxcl.types import Batch, Hyper, Learner, Spec, Task, TaskInfo


def software_and_devices() -> dict[str, Any]:
    return software_on([device.device_kind for device in jax.devices()])


def results_of(run: Run, copies: Copies | None = None) -> Results:
    """Everything that `resume` needs, so that the run goes on to the very same ledger."""
    copies = {} if copies is None else copies
    first = run.experiment.stream.plan(run.key, 0, 1)
    state = {
        "hyper": described(run.hyper),
        "spec": as_stored(vars(run.experiment.spec)),
        "predictor": run.experiment.scoring.predictor,
        "rows": [ids.shape[1] for ids in first[:3]],
        "latest": None if run.carry is None else flatten(run.carry, copies),
        "certified": None if run.predictor is None else flatten(run.predictor, copies),
        "last_task": None if run.last_task is None else flatten(run.last_task),
        "audit": run.audit._asdict() | {"seen": np.packbits(run.audit.seen)},
        "test_residuals": run.test_residuals,
        "draw_variance": float(run.draw_variance),
        "risk_rows": np.array(run.risk_rows),
        "error_rows": np.array(run.error_rows),
    }
    if run.sample_losses:
        state["sample_losses"] = np.concatenate(run.sample_losses)
    if run.has_reserve and run.tasks == run.experiment.tasks and not run.diverged:
        state["final_model"] = run.final_certificate.as_dict()
    matrix = run.accuracy_matrix if run.error_rows and run.tasks else None
    return Results(run.seed, run.ledger, run.metrics, matrix, state)


def resume(fresh: Run, results: Results, copies: Copies) -> Run:
    """`fresh`, a run with no task finished, brought to where the stored one stood."""
    state, experiment = results.state, fresh.experiment
    seen = np.unpackbits(state["audit"]["seen"], count=len(fresh.audit.seen)).astype(bool)
    ends = results.ledger.samples.cumsum().astype(int)
    is_kept = 0 < len(state.get("sample_losses", ())) == results.ledger.samples.sum()
    predictor = None
    if state["certified"] is not None:
        predictor = certified(experiment.learner, fresh.hyper, experiment.scoring, state, copies)
    return dataclasses.replace(
        fresh,
        carry=None if state["latest"] is None else unflatten(fresh.carry, state["latest"], copies),
        predictor=predictor,
        last_task=state["last_task"] and TaskInfo(**state["last_task"]),
        audit=Audit(**state["audit"] | {"seen": seen}),
        metrics=results.metrics,
        test_residuals=state["test_residuals"],
        draw_variance=state["draw_variance"],
        risk_rows=tuple(state["risk_rows"]),
        error_rows=tuple(_error_rows(results)) if fresh.has_accuracy else (),
        sample_losses=tuple(np.split(state["sample_losses"], ends)[:-1]) if is_kept else (),
    )


def _error_rows(results: Results) -> np.ndarray:
    """A folder without them knows its errors only if they are what it certified."""
    risks = results.state["risk_rows"]
    is_error = results.ledger.provenance.loss == ZERO_ONE.name
    return results.state.get("error_rows", risks if is_error else np.full_like(risks, np.nan))


def stored_spec(state: Mapping[str, Any]) -> Spec:
    spec = state["spec"]
    return Spec(**spec | {name: tuple(spec[name]) for name in ("input_shape", "categories")})


def latest(learner: Learner, hyper: Hyper, state: Mapping[str, Any]) -> compiled.Carry:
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

    def batch(rows: int) -> Batch:
        x = jax.ShapeDtypeStruct((rows, *spec.input_shape), spec.input_dtype)
        y, mask = (jax.ShapeDtypeStruct((rows,), dtype) for dtype in (spec.label_dtype, bool))
        return Batch(x, y, mask)  # type: ignore[arg-type]

    def predictor(carry: compiled.Carry, task: Task) -> Predictor:
        return compiled.step(seed_key(0), learner, hyper, scoring, carry, task)[2]

    task = Task(TaskInfo(**state["last_task"]), *map(batch, state["rows"]))
    shapes = jax.eval_shape(predictor, _carry_shapes(learner, hyper, state), task)
    return unflatten(shapes, state["certified"], copies)


def _carry_shapes(learner: Learner, hyper: Hyper, state: Mapping[str, Any]) -> compiled.Carry:
    hyper, spec = traceable(hyper), stored_spec(state)
    return jax.eval_shape(lambda: compiled.init(seed_key(0), learner, hyper, spec))
