"""Adds a chunk's records to a run, on the host and in float64."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxcl.bounds.dependence import serial_moments
from jaxcl.bounds.premises import BLOCKS, IID
from jaxcl.engine.losses import CLIPPED, UNSCORED, VARIANCE
from jaxcl.engine.results import Run, task_weights
from jaxcl.engine.task_scan import Scanned
from jaxcl.engine.task_step import Keys
from jaxcl.losses import ZERO_ONE
from jaxcl.types import PADDING, Metrics


def advanced(run: Run, scanned: Scanned, tasks: int) -> Run:
    """The run after so many more tasks, or after those before the first that diverged."""
    record, usage, seen = jax.device_get((scanned.records, scanned.usage, scanned.seen))
    finished = int(np.logical_and.accumulate(record.finite[:tasks]).sum())
    survivor = scanned.carry if finished == tasks else None
    if finished == 0:
        return dataclasses.replace(run, carry=survivor)
    record, usage = jax.tree.map(lambda leaf: leaf[:finished], (record, usage))
    audit = run.audit.after(usage, seen, run.tasks)
    score, scoring, outline = record.score, run.experiment.scoring, run.experiment.outline
    own = outline.metrics(Keys.of(run.key).stream).items()

    tested = usage.test != PADDING
    counts = np.maximum(tested.sum(1), 1)
    test_risk = score.test_losses.sum(1, dtype=float) / counts
    exact = score.sample_losses.sum(1, dtype=float, keepdims=True)
    sums = score.loss_sums.astype(float) if scoring.predictor == "gibbs" else exact
    risks = sums / score.examples_per_sum[:, None]
    is_scored = usage.sample != PADDING
    # A table's test rows hold those that the snapshots trained on.
    has_test = tested.size and not (scoring.predictor == BLOCKS and outline.sampling)
    latest = {
        **flat_metrics(record.metrics),
        "samples": score.samples,
        "empirical_risk": np.minimum(risks.mean(1), scoring.loss.range),
        "kl": score.kl.astype(float),
        **({"log_ratio": score.log_ratio.astype(float)} if scoring.predictor == "drawn" else {}),
        **({"test_risk": test_risk} if has_test else {}),
        **(serial_moments(score.sample_losses, usage.sample) if outline.sampling == IID else {}),
        **{name: values[run.tasks :][:finished] for name, values in own},
    }
    if run.settings.bound == "variance_adaptive":
        latest[VARIANCE] = score.sample_losses.astype(float).var(1, where=is_scored)
    for name in latest.keys() & {CLIPPED, UNSCORED}:
        latest[name] = np.minimum(latest[name].astype(float), score.samples)
    metrics = {
        name: np.append(_so_far(run, name, new), new, axis=0) for name, new in latest.items()
    }

    weights, residuals = task_weights(run.experiment, score.samples, run.tasks), run.test_residuals
    pulls = ((weights / counts)[:, None] * (score.test_losses - test_risk[:, None]))[tested]
    # Under gibbs, test examples share draws too. The spread of the draws' risks covers that.
    variance = (weights**2 * risks.var(1)).sum() / max(risks.shape[1] - 1, 1)
    if len(residuals):
        residuals = residuals + np.bincount(usage.test[tested], pulls, len(residuals))
    elif outline.sampling is None:  # Each is fresh. Over all of a window's rows, a risk is exact.
        variance += pulls @ pulls
    pairs = zip(score.sample_losses, is_scored, strict=True)
    is_paired = run.experiment.is_compared and scoring.is_fixed
    kept = [losses[mask] for losses, mask in pairs] if is_paired else []
    return dataclasses.replace(
        run,
        carry=survivor,
        predictor=None if survivor is None else scanned.predictor,
        audit=audit,
        test_residuals=residuals,
        metrics=metrics,
        last_task=jax.tree.map(lambda leaf: leaf[-1], record.info),
        draw_variance=run.draw_variance + variance,
        sample_losses=(*run.sample_losses, *kept),
        sealed_losses=(*run.sealed_losses, *(record.sealed_losses if scoring.sealed else ())),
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
