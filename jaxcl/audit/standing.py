"""Where a stratified audit stands: every question's answer, the alarm and the verdict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcl.audit.book import Book
from jaxcl.audit.quantities import Quantity, loss_of
from jaxcl.audit.readings import ERROR, Readings
from jaxcl.audit.statements import (
    KNOWN_SEED,
    PREMISES,
    Alarm,
    Answer,
    LabelCounts,
    StratifiedCertificate,
    Verdict,
)
from jaxcl.bounds.certificate import MAX_PENDING, Certificate, Terms
from jaxcl.bounds.named_losses import loss_name
from jaxcl.bounds.premises import SUBSET, UPDATE, Premise
from jaxcl.bounds.settings import Settings
from jaxcl.errors import InputError, require_count
from jaxcl.store.baseline import GUESSES, Baseline
from jaxcl.store.contents import Folder
from jaxcl.store.standing import Status
from jaxcl.store.timeline import Timeline

Windows = Sequence[tuple[int, int]]
"""First and last batches, from 0."""


@dataclass(frozen=True, kw_only=True)
class AuditStatus(Status):
    """A stratified audit's `Status`. All of it holds together, however often it is read."""

    answers: dict[str, Answer]
    """By question, over all tasks. One that counts no row yet is left out."""
    recent_answers: dict[str, Answer]
    versions: list[Answer]
    """The error of each `model_id`, for as long as it was in use."""
    alarm: Alarm | None
    labels: LabelCounts
    book: Book = field(repr=False, compare=False)
    readings: Readings = field(repr=False, compare=False)
    stop: int | None = field(default=None, repr=False)
    """The last task that is read, if one was chosen. Later ones count in no verdict or alarm."""

    def verdict(
        self, max_risk: float, max_pending: int = MAX_PENDING, max_age: float | None = None
    ) -> Verdict:
        """`bad` if the error is proved above `max_risk` from some recent task up to now.

        Otherwise `good` if the recent error is proved to be at most that, on evidence that is
        not old by `max_pending` and `max_age`, as in `Status.meets`. It holds for every limit at
        once.
        """
        self.book.questions.require_risk("max_risk", max_risk)
        require_count("max_pending", max_pending, minimum=0)
        is_stale = self.recency.why_stale(max_age)
        if self.recent is not None:
            error = self.recent_answers["error"]
            if self.recent.origin == UPDATE and error.last_task == 1:
                return Verdict("undecided", max_risk, stale=True)
            is_above = self.readings.alarm(max_risk, error.first_task - 1)
            if error.lower > max_risk or is_above[error.last_task - 1 : self.stop].any():
                return Verdict("bad", max_risk)
        if self.recent is None or self.pending > max_pending:
            return Verdict("undecided", max_risk, self.labels.waiting or None, stale=True)
        if is_stale:
            return Verdict("undecided", max_risk, stale=True)
        if self.recent.value <= max_risk:
            return Verdict("good", max_risk)
        return Verdict("undecided", max_risk, _labels_needed(error, self.recent.samples, max_risk))

    def meets(
        self, max_risk: float, max_pending: int = MAX_PENDING, max_age: float | None = None
    ) -> bool:
        """A release gate: whether the verdict is `good`."""
        return self.verdict(max_risk, max_pending, max_age).outcome == "good"

    def periods(self, tasks: int = 1) -> list[dict[str, Answer]]:
        """The answers for each run of so many tasks. These hold one at a time, each with 1 − δ."""
        require_count("tasks", tasks)
        end = len(self.book.batches) - self.pending
        windows = [(first, min(first + tasks, end) - 1) for first in range(0, end, tasks)]
        return _answers(self.book, self.readings, windows, alone=True)

    def as_dict(self) -> dict[str, Any]:
        """The fields of a `Status`, and this one's own."""
        return super().as_dict() | {
            "answers": {name: each._asdict() for name, each in self.answers.items()},
            "recent_answers": {name: each._asdict() for name, each in self.recent_answers.items()},
            "versions": [version._asdict() for version in self.versions],
            "alarm": None if self.alarm is None else self.alarm._asdict(),
            "labels": self.labels._asdict(),
        }


def status_of(
    folder: Folder, book: Book, warnings: Sequence[str] = (), stop: int | None = None
) -> AuditStatus:
    questions, batches = book.questions, len(book.batches)
    if stop is not None:
        require_count("stop", stop)
        if stop > batches:
            raise InputError(f"--stop {stop} is beyond the last task, which is {batches}.")
    end = _end_of_evidence(book) if stop is None else int(stop)
    readings = Readings(questions, book.evidence.shares, {})
    readings = Readings.of(book.evidence, questions) if batches else readings
    answers: list[dict[str, Answer]] = [{}, {}]
    certificates: list[Certificate | None] = [None, None]
    # No model predicted the first window of `update`, so it says nothing of one.
    earliest, timeline = int(folder.kind == UPDATE), Timeline.of(folder)
    if end:
        first = min(max(timeline.first_recent(end), earliest), end - 1)
        answers = _answers(book, readings, [(0, end - 1), (first, end - 1)])
        certificates = [_certificate(folder, book, each["error"]) for each in answers]
    starts = [start for start in book.version_starts if start < end]
    spells = [(first, after - 1) for first, after in zip(starts, [*starts[1:], end], strict=False)]
    missing = book.drawn - book.received
    counts = book.drawn, book.received, missing * ~book.closed, missing * book.closed
    baseline = _baseline(folder, book, end)
    return AuditStatus(
        overall=certificates[0],
        recent=certificates[1],
        test_risk=baseline and baseline.model_test_risk,
        baseline=baseline,
        pending=batches - end,
        recency=timeline.recency(end),
        warnings=[*folder.warnings, *warnings],
        answers=answers[0],
        recent_answers=answers[1],
        versions=[a for a in _answers_to(ERROR, book, readings, spells) if a and a.model_id],
        alarm=_alarm(book, readings, end, earliest, stop),
        labels=LabelCounts._make(
            [*(int(each.sum()) for each in counts), len(book.corrections), book.ignored]
        ),
        book=book,
        readings=readings,
        stop=stop,
    )


def premises_of(folder: Folder) -> tuple[Premise, ...]:
    is_seeded = folder.state.get("is_seeded", False)
    return tuple(KNOWN_SEED if is_seeded and p.number == KNOWN_SEED.number else p for p in PREMISES)


def name_of(quantity: Quantity, book: Book) -> str:
    if not quantity.is_segment:
        return quantity.question
    column, values = book.questions.segment[quantity.column], book.levels[quantity.column]
    return f"{column}={values[quantity.level]}"


def _end_of_evidence(book: Book) -> int:
    """How many batches are read. It goes by which labels have come, never by what they say."""
    ready = book.settled if book.settled.any() else book.received > 0
    return int(np.flatnonzero(ready).max(initial=-1)) + 1


def _answers(
    book: Book, readings: Readings, windows: Windows, alone: bool = False
) -> list[dict[str, Answer]]:
    columns = [list(_answers_to(q, book, readings, windows, alone)) for q in readings.totals]
    return [{a.question: a for a in row if a is not None} for row in zip(*columns, strict=True)]


def _answers_to(
    quantity: Quantity, book: Book, readings: Readings, windows: Windows, alone: bool = False
) -> Iterator[Answer | None]:
    if not windows:
        return
    (firsts, lasts), received = np.array(windows).T, book.received
    figures = np.transpose(readings.interval(quantity, firsts, lasts, alone)).tolist()
    for (first, last), (lower, estimate, upper, size) in zip(windows, figures, strict=True):
        models = {batch.model_id for batch in book.batches[first : last + 1]}
        # With no label, the estimate would be the model's own confidence.
        is_guess = lower < upper and not received[first : last + 1].any()
        estimate = None if is_guess or math.isnan(estimate) else estimate
        about = first + 1, last + 1, int(size), models.pop() if len(models) == 1 else None
        yield Answer(name_of(quantity, book), lower, estimate, upper, *about) if size else None


def _certificate(folder: Folder, book: Book, error: Answer) -> Certificate:
    questions, evidence = book.questions, book.evidence
    strata = slice(evidence.edges[error.first_task - 1], evidence.edges[error.last_task])
    predictions, labels = evidence.rows["prediction"][strata], evidence.labels[strata]
    received, estimate = int((~np.isnan(labels)).sum()), error.estimate or 0.0
    is_scored = ~np.isnan(predictions) & ~np.isnan(labels)
    clipped = (loss_of(questions, predictions, labels)[is_scored] == questions.largest).sum()
    return StratifiedCertificate(
        value=error.upper,
        uncapped=error.upper,
        lower=error.lower,
        terms=Terms(estimate, 0.0, error.upper - estimate, 0.0),
        kl=0.0,
        samples=received,
        tasks=error.last_task - error.first_task + 1,
        first_task=str(error.first_task),
        last_task=str(error.last_task),
        predictor="fixed",
        protocol="holdout",
        loss=loss_name(questions.loss, questions.loss_range),
        sampling=SUBSET,
        weighting="weight",
        holds_at_all_times=True,
        premises=premises_of(folder),
        settings=Settings(
            delta=questions.delta,
            configurations=questions.configurations,
            loss_range=questions.largest,
            two_sided=True,
        ),
        clipped_at=questions.loss_range,
        clipped_share=float(clipped / received) if questions.is_regression and received else None,
        origin=folder.kind,
        pending=len(book.batches) - error.last_task,
    )


def _baseline(folder: Folder, book: Book, end: int) -> Baseline | None:
    """Under `update`, which keeps each task's plain risks."""
    if "risks" not in folder.state:
        return None
    risks = {name: values[:end] for name, values in folder.state["risks"].items()}
    rows = np.array([batch.rows for batch in book.batches[:end]])
    return Baseline.over(GUESSES[book.questions.loss], risks, rows)


def _alarm(
    book: Book, readings: Readings, end: int, earliest: int, stop: int | None
) -> Alarm | None:
    if (threshold := book.questions.alarm_above) is None:
        return None
    is_raised = readings.alarm(threshold, earliest) if book.batches else np.zeros(0)
    tasks = (np.flatnonzero(is_raised[:stop]) + 1).tolist()
    if not tasks or tasks[-1] < end:
        return Alarm(threshold, False, None, tasks)
    since = readings.alarm_since(threshold, tasks[-1] - 1, earliest) + 1
    return Alarm(threshold, True, since, tasks)


def _labels_needed(error: Answer, labels: int, limit: float) -> int | None:
    """If the estimate stays, and the interval narrows as 1/√labels."""
    if not labels or error.estimate is None or abs(limit - error.estimate) < 1e-9 * limit + 1e-30:
        return None
    end = error.upper if error.estimate < limit else error.lower
    return max(
        math.ceil(labels * ((end - error.estimate) / (limit - error.estimate)) ** 2) - labels, 1
    )
