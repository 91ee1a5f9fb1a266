"""A constant guess from earlier labels, which shows whether a table's model has learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcl.audit.baseline import EXACT_RISK, SAMPLE_RISK
from jaxcl.bounds.named_losses import POWERS
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.rows import Rows

LABELS_KEPT = 10_000


class Guesses(NamedTuple):
    metrics: dict[str, np.ndarray]
    """One value per task."""
    labels: np.ndarray | None
    """The latest that the model was given, from which the next task is guessed."""


def guess_each_task(
    rows: Rows,
    options: TableOptions,
    samples: Sequence[np.ndarray],
    labels: np.ndarray | None,
) -> Guesses:
    """Guesses each task from the earlier `labels`, and from the samples of the tasks before it.

    If `labels` is `None`, the model has had some that are unknown, and the risks are NaN until
    there is a label to guess from.
    """
    edges, is_labelled = rows.cut.edges, ~rows.unlabelled
    risks = np.full((2, len(samples)), np.nan)
    for task, sample in enumerate(samples):
        if labels is not None:
            losses = _losses(rows.y[edges[task] : edges[task + 1]], labels, options)
            risks[:, task] = losses[sample - edges[task]].mean(), losses.mean()
        if len(given := rows.y[sample[is_labelled[sample]]]):
            labels = (given if labels is None else np.append(labels, given))[-LABELS_KEPT:]
    is_exact = options.labelled is not None and is_labelled.all()
    return Guesses({SAMPLE_RISK: risks[0]} | ({EXACT_RISK: risks[1]} if is_exact else {}), labels)


def _losses(y: np.ndarray, earlier: np.ndarray, options: TableOptions) -> np.ndarray:
    """As for the model, a missing label is a full loss, and so is having nothing to go on."""
    largest = options.loss_range or 1.0
    if not len(earlier):
        return np.full(len(y), largest, float)
    if not options.is_regression:
        return (y != np.bincount(earlier).argmax()).astype(float)
    best = np.median if options.loss == "absolute" else np.mean
    errors = np.abs(y.astype(float) - best(earlier.astype(float)))
    return np.fmin(errors ** POWERS[options.loss], largest)
