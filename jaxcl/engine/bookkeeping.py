"""Adds a chunk's records to a run, on the host and in float64."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxcl.bounds.dependence import serial_moments
from jaxcl.bounds.premises import IID
from jaxcl.engine.compiled import Carry, Keys, Record
from jaxcl.engine.losses import CLIPPED, UNSCORED
from jaxcl.engine.results import Run, task_weights
from jaxcl.engine.scoring import Predictor
from jaxcl.errors import InputError
from jaxcl.losses import ZERO_ONE
from jaxcl.types import PADDING, Metrics, Plan


def advanced(run: Run, plan: Plan, record: Record, carry: Carry, predictor: Predictor) -> Run:
    """The run after the planned tasks, or after those before the first that diverged."""
    finished = int(np.logical_and.accumulate(record.finite[: len(plan.sample)]).sum())
    survivor = carry if finished == len(plan.sample) else None
    if finished == 0:
        return dataclasses.replace(run, carry=survivor)
    plan, record = jax.tree.map(lambda leaf: leaf[:finished], (plan, record))
    score, scoring, sampling = record.score, run.experiment.scoring, run.experiment.outline.sampling
    if (score.samples != (plan.sample != PADDING).sum(1)).any():
        raise InputError("the stream's masks do not match its plan: padding must be masked out.")

    tested = plan.test != PADDING
    counts = np.maximum(tested.sum(1), 1)
    test_risk = score.test_losses.sum(1, dtype=float) / counts
    exact = score.sample_losses.sum(1, dtype=float, keepdims=True)
    sums = score.loss_sums.astype(float) if scoring.predictor == "gibbs" else exact
    risks = sums / score.examples_per_sum[:, None]
    latest = {
        **flat_metrics(record.metrics),
        "samples": score.samples,
        "empirical_risk": np.minimum(risks.mean(1), scoring.loss.range),
        "kl": score.kl.astype(float),
        **({"log_ratio": score.log_ratio.astype(float)} if scoring.predictor == "drawn" else {}),
        **({"test_risk": test_risk} if plan.test.size else {}),
        **(serial_moments(score.sample_losses, plan.sample) if sampling == IID else {}),
        **run.experiment.outline.metrics(Keys.of(run.key).plan, run.tasks, run.tasks + finished),
    }
    for name in latest.keys() & {CLIPPED, UNSCORED}:
        latest[name] = np.minimum(latest[name].astype(float), score.samples)
    metrics = {
        name: np.append(_so_far(run, name, new), new, axis=0) for name, new in latest.items()
    }

    weights, residuals = task_weights(run.experiment, score.samples, run.tasks), run.test_residuals
    if len(residuals):
        pulls = (weights / counts)[:, None] * (score.test_losses - test_risk[:, None])
        residuals = residuals.copy()
        np.add.at(residuals, plan.test[tested], pulls[tested])
    # Under gibbs, test examples share draws too. The spread of the draws' risks covers that.
    draw_variance = (weights**2 * risks.var(1)).sum() / max(risks.shape[1] - 1, 1)
    pairs = zip(score.sample_losses, plan.sample != PADDING, strict=True)
    kept = [losses[mask] for losses, mask in pairs] if run.experiment.keep_losses else []
    return dataclasses.replace(
        run,
        carry=survivor,
        predictor=None if survivor is None else predictor,
        audit=run.audit.after(plan, run.tasks, run.experiment.outline),
        test_residuals=residuals,
        metrics=metrics,
        last_task=jax.tree.map(lambda leaf: leaf[-1], record.info),
        draw_variance=run.draw_variance + draw_variance,
        sample_losses=(*run.sample_losses, *kept),
    )


def flat_metrics(metrics: Metrics) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(metrics)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def _so_far(run: Run, name: str, new: np.ndarray) -> np.ndarray:
    """A stored run may lack a metric that was added since."""
    unknown = np.full((run.tasks, *new.shape[1:]), np.nan) if run.tasks else new[:0]
    return run.metrics.get(name, unknown)


def with_matrix_row(run: Run) -> Run:
    """The run with its latest model tested on every task, if it keeps a matrix."""
    experiment = run.experiment
    if not experiment.matrix or run.diverged:
        return run
    tasks, loss = experiment.stream.tasks, experiment.scoring.loss
    risks = run._test_row(tasks, loss)
    run = dataclasses.replace(run, risk_rows=(*run.risk_rows, risks))
    if not run.has_accuracy:
        return run
    errors = risks if loss == ZERO_ONE else run._test_row(tasks, ZERO_ONE)
    return dataclasses.replace(run, error_rows=(*run.error_rows, errors))
