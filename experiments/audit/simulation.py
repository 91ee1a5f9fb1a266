"""Many independent audits at once, along the leading axis of the product's pure functions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxcl.audit.alarms import is_raised
from jaxcl.audit.evidence import Evidence, draw_batch, plan_batch
from jaxcl.audit.quantities import Rows
from jaxcl.audit.questions import Questions
from jaxcl.audit.readings import ERROR, Readings
from jaxcl.audit.requirements import Requirement


class Batch(NamedTuple):
    rows: Rows
    labels: np.ndarray
    labelled: int
    change: int | None = None


def with_batch(
    evidence: Evidence, questions: Questions, batch: Batch, random: np.random.Generator
) -> Evidence:
    """Draws, and gives every drawn row its label."""
    plan = plan_batch(evidence, questions, batch.rows, batch.labelled)
    drawn = draw_batch(evidence, plan, random, batch.change)
    labels = np.take_along_axis(np.broadcast_to(batch.labels, drawn.chances.shape), drawn.rows, -1)
    return drawn.evidence.with_labels(slice(evidence.edges[-1], None), labels)


def audited(questions: Questions, batches: Iterable[Batch], runs: int, seed: int = 0) -> Evidence:
    evidence, random = Evidence.empty((runs,)), np.random.default_rng(seed)
    for batch in batches:
        evidence = with_batch(evidence, questions, batch, random)
    return evidence


def alarmed(readings: Readings, threshold: float) -> np.ndarray:
    """For each audit and batch, whether the alarm on the error stands."""
    return is_raised(readings, ERROR, Requirement("error", "<=", threshold))


def cut(rows: Rows, labels: np.ndarray, size: int, labelled: int) -> list[Batch]:
    """Whole batches of one size."""
    parts = (slice(start, start + size) for start in range(0, len(labels) - size + 1, size))
    return [Batch({n: rows[n][part] for n in rows}, labels[part], labelled) for part in parts]


def so_far(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """The one window of all batches."""
    return np.array([0]), np.array([evidence.batches - 1])
