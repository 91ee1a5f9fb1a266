"""The uniform design: every row has the same chance, and each batch becomes a row of a ledger."""

import dataclasses
import gzip
from collections.abc import Sequence

import numpy as np

from jaxcl.audit.answers import Answers
from jaxcl.audit.baseline import Baseline
from jaxcl.audit.classes import MOST_CLASSES
from jaxcl.audit.design import Design
from jaxcl.audit.evidence import Drawn
from jaxcl.audit.quantities import loss_of
from jaxcl.audit.questions import Questions
from jaxcl.audit.state import Audit, Offer, with_tasks
from jaxcl.audit.status import Status
from jaxcl.bounds.budget import kth_share
from jaxcl.bounds.certification import certify
from jaxcl.bounds.definition import Evidence
from jaxcl.bounds.ledger import MAX_TASKS
from jaxcl.bounds.premises import SUBSET
from jaxcl.errors import InputError
from jaxcl.store.files import csv_bytes
from jaxcl.store.folder import Event, Folder
from jaxcl.store.traces import ROW_NUMBER
from jaxcl.tables.digests import cell_digests

MOST_NEW_CLASSES = 1000
"""Of a batch with more, such as one of free text, only the drawn rows' are remembered."""


def draw(seed: Sequence[int], keys: np.ndarray, labelled: int) -> np.ndarray:
    """The positions, in order, of `labelled` of the distinct `keys`, or of all if there are fewer.

    Nobody may know `seed` while making the predictions.
    """
    # Ordered by key first, so that the same rows are drawn from a file that was sorted since.
    return np.sort(np.random.RandomState(seed).permutation(np.argsort(keys))[:labelled])


def score(questions: Questions, predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """A ledger's row. A missing prediction or label is a full loss."""
    largest, losses = questions.largest, loss_of(questions, predictions, labels)
    row = {"samples": len(losses), "empirical_risk": min(losses.mean(), largest), "kl": 0}
    row["unscored"] = np.count_nonzero(np.isnan(predictions) | np.isnan(labels))
    if questions.is_regression:
        with np.errstate(over="ignore"):
            errors = abs(predictions - labels)
        row["clipped"] = np.count_nonzero(errors > largest ** (1 / questions.power))
    return row


class Uniform(Design):
    """Batches are recorded in the order in which they were drawn, so that none can be left out."""

    name, takes_late_labels, reads_predictions = "uniform", False, False

    def accepted(self, questions: Questions, sampling: str) -> Questions:
        settings = questions.ledger_settings
        bound = settings.function
        if bound.evidence is Evidence.TOTALS and (sampling == SUBSET or not settings.lam):
            raise InputError(
                "a daily certificate is read after every batch: use the anytime bound or, without "
                "`labelled`, eq1 or hoeffding with `lam`."
            )
        if bound.horizon == "one":
            raise InputError(f"{settings.bound} holds at one number of tasks only: use anytime.")
        # Refused now, since the recent window's share of δ falls as the folder grows.
        settings.budget(kth_share(MAX_TASKS))
        return dataclasses.replace(questions, bound=settings.bound)

    def draw(
        self, audit: Audit, offer: Offer, labelled: int | None, seed: Sequence[int]
    ) -> tuple[Audit, Drawn]:
        count, predictions = offer.batch.rows, offer.rows["prediction"]
        rows = np.arange(count)
        if labelled is not None:
            rows = draw(seed, offer.keys, labelled)
            offer = offer._replace(batch=offer.batch._replace(seed=list(seed)))
        if len(offer.classes) - (known := len(audit.classes)) > MOST_NEW_CLASSES:
            new = np.unique(predictions[rows][predictions[rows] >= known])
            renumbered = known + np.searchsorted(new, predictions)
            predictions = np.where(predictions >= known, renumbered, predictions)
            offer = offer._replace(classes=[*audit.classes, *(offer.classes[int(n)] for n in new)])
        columns = {"prediction": predictions, "place": np.arange(count, dtype=float)}
        chances = np.full(count, len(rows) / count)
        drawn = Drawn(audit.evidence.with_batch(columns, rows, chances), rows, chances)
        return audit.with_draw(offer, drawn), drawn

    def drawn_again(self, audit: Audit, task: int, predictions: Answers) -> list[str]:
        batch = audit.batches[task]
        if not batch.closed or batch.seed is None:
            return audit.drawn_ids(task)
        rows = draw(batch.seed, cell_digests(predictions.ids), int(audit.scores["samples"][task]))
        return [predictions.id_of(row) for row in rows.tolist()]

    def archive(
        self, questions: Questions, predictions: Answers, confidence: str | None, drawn: Drawn
    ) -> tuple[str, bytes]:
        rows = ((predictions.id_of(n), predictions.value_of(n)) for n in range(len(drawn.chances)))
        header = predictions.id_column or ROW_NUMBER, "prediction"
        return "csv.gz", gzip.compress(csv_bytes([header, *rows]), compresslevel=1, mtime=0)

    def open_rows(self, audit: Audit) -> np.ndarray:
        return np.flatnonzero(audit.tasks == self.tasks(audit))

    def check_labels(self, audit: Audit, labels: Answers, earlier: Sequence[Event]) -> str | None:
        task = self.tasks(audit)
        waits = task < len(audit.batches)
        # Row numbers recur, and so may a whole file of them.
        if earlier and not (waits and audit.batches[task].id_column == ROW_NUMBER):
            return f"these labels were recorded before, as task {earlier[0].tasks}."
        if not waits:
            raise InputError(
                "the folder has no sample that waits for labels: use jaxcl sample first. A "
                "recorded task is final: only a stratified audit takes late labels."
            )
        drawn = set(audit.drawn_ids(task))
        for row in range(len(labels.table)):
            if (name := labels.id_of(row)) not in drawn:
                is_early = name in audit.ids
                remedy = "Record that task first" if is_early else "Give its rows' labels alone"
                raise labels.table.error(
                    row,
                    labels.table.require(audit.batches[task].id_column),
                    f"{name!r} was not drawn for task {task + 1}. {remedy}; nothing was changed. A "
                    "stratified audit takes labels in any order, and among others.",
                )
        return None

    def to_close(self, audit: Audit, named: np.ndarray, gives_up: bool) -> list[int]:
        return [self.tasks(audit)]

    def close(self, audit: Audit, task: int) -> Audit:
        """The oldest batch's rows make way for their row of the ledger."""
        evidence, batch = audit.evidence, audit.batches[task]
        count = evidence.edges[task + 1]
        labels = evidence.labels[:count]
        row = score(audit.questions, evidence.rows["prediction"][:count], labels)
        metrics = {name: row[name] for name in ("samples", "empirical_risk")}
        metrics |= {"rows": batch.rows, "missing_labels": int(np.isnan(labels).sum())}
        # A random subset stands for all its batch's rows.
        row |= {} if batch.seed is None else {"weight": batch.rows}
        return dataclasses.replace(
            audit.with_closed(task),
            evidence=evidence.after(task),
            ids=audit.ids[count:],
            classes=audit.classes[: MOST_CLASSES if count == len(audit.ids) else None],
            scores=with_tasks(audit.scores, row, task),
            metrics=with_tasks(audit.metrics, metrics, task),
        )

    def status(
        self, folder: Folder, audit: Audit, warnings: Sequence[str], stop: int | None
    ) -> Status:
        (results,), timeline, end = folder.results, audit.timeline, self.tasks(audit)
        ledger, pending = results.ledger, len(audit.batches) - end
        if end == 0:
            return Status(None, None, None, pending, warnings)
        overall, recent = certify(ledger), certify(ledger, last=end - timeline.first_recent(end))
        baseline, recency = Baseline.of(ledger, results.metrics), timeline.recency(end)
        return Status(overall, recent, results.test_risk, pending, warnings, baseline, recency)

    def tasks(self, audit: Audit) -> int:
        return len(audit.scores.get("samples", ()))
