"""An audit's state: its batches, their drawn rows, and the labels that have come."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxcl.audit.evidence import Drawn, Evidence, SumDesign
from jaxcl.audit.quantities import Rows
from jaxcl.audit.questions import Questions
from jaxcl.audit.timeline import Timeline, days_of, now
from jaxcl.bounds.ledger import ALL_COLUMNS
from jaxcl.store.folder import Folder

AUDIT = "audit"
"""The entry of a folder's `configuration`, and of its `state`."""
SETTLED = 0.9
"""A batch with this share of its labels no longer holds the evidence back."""

ByTask = Mapping[str, np.ndarray]


class Batch(NamedTuple):
    date: str
    model_id: str | None
    file: str
    data_hash: str
    """Windows that came in one file share it."""
    rows: int
    id_column: str
    given: float
    """When jaxcl got it. This and the next two are as in a `Timeline`."""
    start: float
    end: float
    closed: bool = False
    """Whether it has stopped waiting. Missing labels still count as badly as they could."""
    seed: Sequence[int] | None = None
    """That of a uniform draw."""

    @classmethod
    def arriving(
        cls, date: str, model_id: str | None, file: str, data_hash: str, rows: int, id_column: str
    ) -> "Batch":
        return cls(date, model_id, file, data_hash, rows, id_column, now(), *days_of(date))


class Offer(NamedTuple):
    """A batch, as a design is given it to draw from. It has no labels."""

    batch: Batch
    rows: Rows
    ids: Sequence[str] | np.ndarray
    keys: np.ndarray
    """They sort the rows in a way that their file's order does not change."""
    classes: Sequence[str]
    """The audit's, and then the new ones. So it is with `levels`."""
    levels: Sequence[Sequence[str]]


class Correction(NamedTuple):
    time: str
    task: int
    id: str
    old: str | float
    new: str | float


@dataclass(frozen=True)
class Audit:
    design: str
    questions: Questions
    evidence: Evidence = field(default_factory=Evidence.empty)
    batches: Sequence[Batch] = ()
    ids: Sequence[str] = ()
    """Of the evidence's rows."""
    classes: Sequence[str] = ()
    levels: Sequence[Sequence[str]] = ()
    """Each segment column's values."""
    corrections: Sequence[Correction] = ()
    ignored: int = 0
    """Rows of label files that had not been drawn."""
    is_calendar: bool = True
    """False if a table's windows are timed by plain numbers."""
    scores: ByTask = field(default_factory=dict)
    """A ledger's columns, for the batches whose rows the design has summed up."""
    metrics: ByTask = field(default_factory=dict)
    """Measurements, on which no bound rests."""
    cells: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """What the form shows of each row that waits, by its place in the evidence."""

    @classmethod
    def new(cls, design: str, questions: Questions) -> "Audit":
        return cls(
            design,
            questions,
            classes=questions.first_classes,
            levels=[[] for _ in questions.segment],
        )

    @classmethod
    def of(cls, folder: Folder) -> "Audit":
        asked, stored = dict(folder.configuration[AUDIT]), folder.state[AUDIT]
        (results,) = folder.results
        designs = {name: SumDesign(**each) for name, each in stored["evidence"]["designs"].items()}
        columns = {name: results.ledger.column(name) for name in ALL_COLUMNS}
        unpacked = {
            "evidence": Evidence(**stored["evidence"] | {"designs": designs}),
            "batches": [Batch(**batch) for batch in stored["batches"]],
            "corrections": [Correction(**each) for each in stored["corrections"]],
            "scores": {name: values for name, values in columns.items() if values is not None},
            "metrics": results.metrics,
        }
        return cls(asked.pop("design"), Questions(**asked), **stored | unpacked)

    def packed(self) -> dict[str, Any]:
        """All but what a folder has in its configuration and its results."""
        designs = {name: design._asdict() for name, design in self.evidence.designs.items()}
        elsewhere = "design", "questions", "scores", "metrics"
        return {name: value for name, value in vars(self).items() if name not in elsewhere} | {
            "evidence": self.evidence._asdict() | {"designs": designs},
            "batches": [batch._asdict() for batch in self.batches],
            "corrections": [each._asdict() for each in self.corrections],
            "cells": {
                n: c for n, c in self.cells.items() if np.isnan(self.evidence.labels[int(n)])
            },
        }

    def with_draw(self, offer: Offer, drawn: Drawn) -> "Audit":
        """A batch without a model's name is taken to have the last one's."""
        batch = offer.batch
        if self.batches and batch.model_id is None:
            batch = batch._replace(model_id=self.batches[-1].model_id)
        return dataclasses.replace(
            self,
            evidence=drawn.evidence,
            batches=[*self.batches, batch],
            ids=[*self.ids, *(offer.ids[row] for row in drawn.rows.tolist())],
            classes=offer.classes,
            levels=offer.levels,
        )

    def with_labels(self, rows: Any, labels: np.ndarray) -> "Audit":
        """`rows` indexes the evidence's."""
        return dataclasses.replace(self, evidence=self.evidence.with_labels(rows, labels))

    def with_closed(self, task: int) -> "Audit":
        batches = list(self.batches)
        batches[task] = batches[task]._replace(closed=True)
        return dataclasses.replace(self, batches=batches)

    @property
    def timeline(self) -> Timeline:
        times = np.array([(b.start, b.end, b.given) for b in self.batches]).reshape(-1, 3)
        files = np.array([batch.data_hash for batch in self.batches])
        calls = np.cumsum(files != np.roll(files, 1))
        starts, ends, given = times.T
        return Timeline(starts, ends, given, calls, self.is_calendar, self.questions.recent)

    @property
    def version_starts(self) -> list[int]:
        """The batches, from 0, whose model is not that of the batch before."""
        models = [batch.model_id for batch in self.batches]
        return [t for t, model in enumerate(models) if t == 0 or model != models[t - 1]]

    @property
    def tasks(self) -> np.ndarray:
        """Each drawn row's batch, from 0."""
        return np.repeat(np.arange(len(self.batches)), self.drawn)

    @property
    def drawn(self) -> np.ndarray:
        return np.diff(self.evidence.edges)

    @property
    def received(self) -> np.ndarray:
        is_in = ~np.isnan(self.evidence.labels)
        return np.bincount(self.tasks[is_in], minlength=len(self.batches))

    @property
    def closed(self) -> np.ndarray:
        return np.array([batch.closed for batch in self.batches], bool)

    @property
    def settled(self) -> np.ndarray:
        return self.closed | (self.received >= SETTLED * self.drawn)

    def drawn_ids(self, task: int) -> list[str]:
        """In the order of their file, since that of the strata would hint at the labels."""
        start, stop = self.evidence.edges[task : task + 2]
        return [self.ids[start + k] for k in self.evidence.rows["place"][start:stop].argsort()]

    def shown(self, values: np.ndarray) -> list[Any]:
        """Predictions or labels as the user wrote them, and `None` where they are missing."""
        if self.questions.is_regression:
            return [None if value != value else value for value in values.tolist()]
        names = [*self.classes, None]
        return [names[code] for code in np.nan_to_num(values, nan=-1).astype(int).tolist()]


def with_tasks(table: ByTask, added: Mapping[str, Any], before: int, tasks: int = 1) -> ByTask:
    """A `table` of `before` tasks, with the values of so many more. What a task lacks is NaN."""

    def joined(name: str) -> np.ndarray:
        later = np.full(tasks, added.get(name, np.nan))
        return np.append(table.get(name, np.full(before, np.nan)), later) if before else later

    return {name: joined(name) for name in {**table, **added}}
