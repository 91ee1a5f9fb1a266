"""Where an audit stands: its certificates and, from strata, every answer, alarm and verdict."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxcl.audit.baseline import GUESSES, SAMPLE_RISK, Baseline
from jaxcl.audit.quantities import Quantity, loss_of
from jaxcl.audit.questions import unit_of_question
from jaxcl.audit.readings import ERROR, Readings
from jaxcl.audit.state import Audit
from jaxcl.audit.statements import (
    KNOWN_SEED,
    PREMISES,
    Alarm,
    Answer,
    LabelCounts,
    StratifiedCertificate,
    Verdict,
)
from jaxcl.audit.timeline import Recency
from jaxcl.bounds.certificate import MAX_PENDING, Certificate, Terms
from jaxcl.bounds.named_losses import loss_name
from jaxcl.bounds.premises import SEEDED_UPDATE, SUBSET, UPDATE, Premise
from jaxcl.bounds.settings import Settings
from jaxcl.errors import InputError, require_count
from jaxcl.store.folder import Folder

Windows = Sequence[tuple[int, int]]
"""First and last batches, from 0."""
BY_ITSELF = "It holds by itself, and not together with other periods."


@dataclass(frozen=True)
class Status:
    """Both certificates hold together, with probability 1 − δ, however often they are read."""

    overall: Certificate | None
    """`None` before the first task."""
    recent: Certificate | None
    test_risk: float | None
    """The exact risk over all rows, where `labelled` was used on files with every label."""
    pending: int
    """Batches that were sampled, and whose labels are not yet recorded."""
    warnings: Sequence[str]
    baseline: Baseline | None = None
    """Under `update`: how a constant guess did on the same rows. It is not a certificate."""
    recency: Recency = field(default=Recency(), repr=False, compare=False)

    def __post_init__(self) -> None:
        """Each certificate is a gate too, and must not pass where this would not."""
        for name in ("overall", "recent") if self.recency.why_stale() else ():
            object.__setattr__(self, name, replace(getattr(self, name), stale=True))

    def meets(
        self, max_risk: float, max_pending: int = MAX_PENDING, max_age: float | None = None
    ) -> bool:
        """A release gate on the recent tasks, since a long good past would hide a bad present.

        It fails on old evidence: when more than `max_pending` batches wait for their labels, or
        the last one with labels is more than `max_age` days old. Without `max_age`, that is when
        batches have stopped for longer than two of their usual gaps, and than a week.
        """
        is_stale = bool(self.recency.why_stale(max_age)) or self.pending > max_pending
        recent = self.recent and replace(self.recent, stale=is_stale)
        return recent is not None and recent.meets(max_risk, max_pending)

    def as_dict(self) -> dict[str, Any]:
        """The fields of `jaxcl certify --json`, with `recent` holding the same fields again."""
        nothing = {"certificate": None, "certified": False, "tasks": 0}
        return (self.overall.as_dict() if self.overall else nothing) | {
            "recent": self.recent.as_dict() if self.recent else nothing,
            "test_risk": self.test_risk,
            "baseline": self.baseline and self.baseline.as_dict(),
            "pending": self.pending,
            "evidence_date": self.recency.date,
            "warnings": list(self.warnings),
        }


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
    audit: Audit = field(repr=False, compare=False)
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
        self.audit.questions.require_risk("max_risk", max_risk)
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
        end = len(self.audit.batches) - self.pending
        windows = [(first, min(first + tasks, end) - 1) for first in range(0, end, tasks)]
        premises = self.overall.premises if self.overall else ()
        return _answers(self.audit, self.readings, premises, windows, alone=True)

    def as_dict(self) -> dict[str, Any]:
        """The fields of a `Status`, and this one's own."""
        return super().as_dict() | {
            "answers": {name: each.as_dict() for name, each in self.answers.items()},
            "recent_answers": {name: each.as_dict() for name, each in self.recent_answers.items()},
            "versions": [version.as_dict() for version in self.versions],
            "alarm": None if self.alarm is None else self.alarm._asdict(),
            "labels": self.labels._asdict(),
        }


def status_of_strata(
    folder: Folder, audit: Audit, warnings: Sequence[str], stop: int | None
) -> AuditStatus:
    questions, batches = audit.questions, len(audit.batches)
    if stop is not None:
        require_count("stop", stop)
        if stop > batches:
            raise InputError(f"`stop` {stop} is beyond the last task, which is {batches}.")
    end = _end_of_evidence(audit) if stop is None else int(stop)
    readings = Readings(questions, audit.evidence.shares, {})
    readings = Readings.of(audit.evidence, questions) if batches else readings
    answering = functools.partial(_answers, audit, readings, premises_of(folder))
    answers: list[dict[str, Answer]] = [{}, {}]
    certificates: list[Certificate | None] = [None, None]
    # No model predicted the first window of `update`, so it says nothing of one.
    earliest, timeline = int(folder.kind == UPDATE), audit.timeline
    if end:
        first = min(max(timeline.first_recent(end), earliest), end - 1)
        answers = answering([(0, end - 1), (first, end - 1)])
        certificates = [_certificate(folder, audit, each["error"]) for each in answers]
    starts = [start for start in audit.version_starts if start < end]
    spells = [(first, after - 1) for first, after in zip(starts, [*starts[1:], end], strict=False)]
    missing = audit.drawn - audit.received
    counts = audit.drawn, audit.received, missing * ~audit.closed, missing * audit.closed
    baseline = _baseline(audit, end)
    return AuditStatus(
        overall=certificates[0],
        recent=certificates[1],
        test_risk=baseline and baseline.model_test_risk,
        baseline=baseline,
        pending=batches - end,
        recency=timeline.recency(end),
        warnings=warnings,
        answers=answers[0],
        recent_answers=answers[1],
        versions=[a for each in answering(spells, [ERROR]) for a in each.values() if a.model_id],
        alarm=_alarm(audit, readings, end, earliest, stop),
        labels=LabelCounts._make(
            [*(int(each.sum()) for each in counts), len(audit.corrections), audit.ignored]
        ),
        audit=audit,
        readings=readings,
        stop=stop,
    )


def premises_of(folder: Folder) -> tuple[Premise, ...]:
    is_seeded = folder.results[0].ledger.provenance.origin == SEEDED_UPDATE
    return tuple(KNOWN_SEED if is_seeded and p.number == KNOWN_SEED.number else p for p in PREMISES)


def name_of(quantity: Quantity, audit: Audit) -> str:
    if not quantity.is_segment:
        return quantity.question
    column, values = audit.questions.segment[quantity.column], audit.levels[quantity.column]
    return f"{column}={values[quantity.level]}"


def _end_of_evidence(audit: Audit) -> int:
    """How many batches are read. It goes by which labels have come, never by what they say."""
    ready = audit.settled if audit.settled.any() else audit.received > 0
    return int(np.flatnonzero(ready).max(initial=-1)) + 1


def _answers(
    audit: Audit,
    readings: Readings,
    premises: tuple[Premise, ...],
    windows: Windows,
    only: Sequence[Quantity] = (),
    alone: bool = False,
) -> list[dict[str, Answer]]:
    """For each window. A question that counts none of its rows is left out."""
    questions, received = audit.questions, audit.received
    answers: list[dict[str, Answer]] = [{} for _ in windows]
    for quantity in (only or readings.totals) if windows else ():
        name, (firsts, lasts) = name_of(quantity, audit), np.array(windows).T
        figures = np.transpose(readings.interval(quantity, firsts, lasts, alone)).tolist()
        for found, (first, last), figure in zip(answers, windows, figures, strict=True):
            lower, estimate, upper, size = figure
            models = {batch.model_id for batch in audit.batches[first : last + 1]}
            # With no label, the estimate would be the model's own confidence.
            is_guess = lower < upper and not received[first : last + 1].any()
            answer = Answer(
                question=name,
                quantity=questions.in_words(name),
                unit=unit_of_question(name, questions.is_regression),
                lower=lower,
                estimate=None if is_guess or math.isnan(estimate) else estimate,
                upper=upper,
                first_task=first + 1,
                last_task=last + 1,
                rows=int(size),
                model_id=models.pop() if len(models) == 1 else None,
                delta=questions.delta,
                share=readings.share(quantity, first, alone),
                premises=premises,
                caveats=(BY_ITSELF,) * alone,
            )
            found |= {name: answer} if size else {}
    return answers


def _certificate(folder: Folder, audit: Audit, error: Answer) -> Certificate:
    questions, evidence = audit.questions, audit.evidence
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
        pending=len(audit.batches) - error.last_task,
    )


def _baseline(audit: Audit, end: int) -> Baseline | None:
    """Under `update`, which keeps each task's plain risks."""
    if SAMPLE_RISK not in audit.metrics:
        return None
    risks = {name: values[:end] for name, values in audit.metrics.items()}
    rows = np.array([batch.rows for batch in audit.batches[:end]])
    return Baseline.over(GUESSES[audit.questions.loss], risks, rows)


def _alarm(
    audit: Audit, readings: Readings, end: int, earliest: int, stop: int | None
) -> Alarm | None:
    if (threshold := audit.questions.alarm_above) is None:
        return None
    is_raised = readings.alarm(threshold, earliest) if audit.batches else np.zeros(0)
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
