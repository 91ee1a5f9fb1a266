"""Where an audit stands: its certificates and, from strata, every answer, alarm and verdict."""

import functools
import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcl.audit.answering import answers_over, periods_of
from jaxcl.audit.baseline import GUESSES, SAMPLE_RISK, Baseline
from jaxcl.audit.quantities import loss_of
from jaxcl.audit.readings import ERROR, Readings
from jaxcl.audit.requirements import Requirement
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
from jaxcl.audit.verdicts import Judge
from jaxcl.bounds.certificate import MAX_PENDING, Certificate, Terms
from jaxcl.bounds.premises import SEEDED_UPDATE, SUBSET, UPDATE, Premise
from jaxcl.bounds.settings import Settings
from jaxcl.bounds.statement import Statement
from jaxcl.errors import InputError, require_count
from jaxcl.store.folder import Folder

if TYPE_CHECKING:
    import pandas as pd

FIGURES = ("lower", "estimate", "upper", "first_task", "last_task")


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

        Args:
            max_risk: the largest recent certificate that passes.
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

    def frame(self) -> "pd.DataFrame":
        """A row for each certificate, as a pandas data frame."""
        windows = {"so far": self.overall, "recent": self.recent}
        return _frame((period, "error", each) for period, each in windows.items() if each)

    def _repr_html_(self) -> str:
        return _as_html("", filter(None, [self.overall, self.recent]))


@dataclass(frozen=True, kw_only=True)
class AuditStatus(Status):
    """A stratified audit's `Status`. All of it holds together, however often it is read."""

    answers: dict[str, Answer]
    """By question, over all tasks. One that counts no row yet is left out."""
    recent_answers: dict[str, Answer]
    versions: list[Answer]
    """The error of each `model_id`, for as long as it was in use."""
    alarms: list[Alarm]
    """One for `alarm_above`, and one for each requirement."""
    labels: LabelCounts
    audit: Audit = field(repr=False, compare=False)
    readings: Readings = field(repr=False, compare=False)
    stop: int | None = field(default=None, repr=False)
    """The last task that is read, if one was chosen. Later ones count in no verdict or alarm."""

    @property
    def alarm(self) -> Alarm | None:
        """The first of `alarms` that is raised, or else the first."""
        return next(filter(None, self.alarms), self.alarms[0] if self.alarms else None)

    @property
    def passed(self) -> bool | None:
        """Whether the verdict on the folder's requirements is `good`. `None` if it has none."""
        return self.meets() if self.audit.questions.require else None

    def verdict(
        self,
        max_risk: float | None = None,
        max_pending: int = MAX_PENDING,
        max_age: float | None = None,
        *,
        require: str | Sequence[str] = (),
    ) -> Verdict:
        """`bad` if a requirement is proved to be broken, from some recent task up to now.

        Otherwise `good` if each is proved of the recent tasks, and so is a gain over doing nothing.
        It holds for every limit at once.

        Args:
            max_risk: adds a requirement on the error to the folder's own.
            max_pending, max_age: say when the evidence is too old, as in `Status.meets`.
            require: adds others. With none at all, the alarm's threshold is the limit.
        """
        questions = self.audit.questions
        required = questions.requirements(require)
        max_risk = questions.alarm_above if max_risk is None and not required else max_risk
        if max_risk is not None:
            questions.require_risk("max_risk", max_risk)
            required.insert(0, Requirement("error", "<=", max_risk))
        if not required:
            raise InputError("a verdict needs a limit: give `require` or `max_risk`.")
        require_count("max_pending", max_pending, minimum=0)
        is_stale = self.recency.why_stale(max_age)
        if self.recent is not None and (self.recent.origin, self.recent.last_task) == (UPDATE, "1"):
            return Verdict("undecided", max_risk, stale=True)
        checks = tuple(
            Judge(self.audit, self.readings, self.recent_answers, self.stop).checks(required)
        )
        if any(each.outcome == "bad" for each in checks):
            return Verdict("bad", max_risk, checks=checks)
        is_behind = self.recent is None or self.pending > max_pending
        if is_behind or is_stale:
            return Verdict(
                "undecided", max_risk, is_behind * self.labels.waiting or None, True, checks
            )
        if not (needs := [each.labels_needed for each in checks if each.outcome != "good"]):
            return Verdict("good", max_risk, checks=checks)
        return Verdict(
            "undecided",
            max_risk,
            None if None in needs else max(filter(None, needs)),
            checks=checks,
        )

    def meets(
        self,
        max_risk: float | None = None,
        max_pending: int = MAX_PENDING,
        max_age: float | None = None,
        *,
        require: str | Sequence[str] = (),
    ) -> bool:
        """A release gate: whether the `verdict` is `good`.

        Args:
            max_risk: a limit on the recent error, beside the folder's own requirements.
            max_pending, max_age: how old the evidence may be, as for `Status.meets`.
            require: further requirements, such as `recall>=60%`.
        """
        return bool(self.verdict(max_risk, max_pending, max_age, require=require))

    def periods(self, tasks: int | str = 1) -> list[dict[str, Answer]]:
        """The answers for each run of so many `tasks`, or for each `week` or `month`.

        These hold one at a time, each with 1 − δ.
        """
        return list(self._periods(tasks).values())

    def frame(self, periods: int | str | None = None) -> "pd.DataFrame":
        """A row for each answer, so far and recent, or else in each of such `periods`."""
        windows = {"so far": self.answers, "recent": self.recent_answers}
        windows = windows if periods is None else self._periods(periods)
        rows = (
            (period, name, each) for period in windows for name, each in windows[period].items()
        )
        return _frame(rows)

    def _periods(self, length: int | str) -> dict[str, dict[str, Answer]]:
        windows = periods_of(self.audit, length, len(self.audit.batches) - self.pending)
        premises = self.overall.premises if self.overall else ()
        found = answers_over(self.audit, self.readings, premises, [*windows.values()], alone=True)
        return dict(zip(windows, found, strict=True))

    def _repr_html_(self) -> str:
        questions = self.audit.questions
        has_limit = questions.require or questions.alarm_above is not None
        said = [f"Verdict: {self.verdict().outcome}."] if has_limit else []
        said += [f"Alarm: {each.question}." for each in self.alarms if each]
        return _as_html(" ".join(said), self.recent_answers.values())

    def as_dict(self) -> dict[str, Any]:
        """The fields of a `Status`, and this one's own."""
        return super().as_dict() | {
            "answers": {name: each.as_dict() for name, each in self.answers.items()},
            "recent_answers": {name: each.as_dict() for name, each in self.recent_answers.items()},
            "versions": [version.as_dict() for version in self.versions],
            "alarm": None if self.alarm is None else self.alarm._asdict(),
            "alarms": [each._asdict() for each in self.alarms],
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
    answering = functools.partial(answers_over, audit, readings, premises_of(folder))
    answers: list[dict[str, Answer]] = [{}, {}]
    certificates: list[Certificate | None] = [None, None]
    # No model predicted the first window of `update`, so it says nothing of one.
    earliest, timeline = int(folder.kind == UPDATE), audit.timeline
    if end:
        first = min(max(timeline.first_recent(end), earliest), end - 1)
        answers = answering([(0, end - 1), (first, end - 1)])
        certificates = [_certificate(folder, audit, each[questions.main]) for each in answers]
    starts = [start for start in audit.version_starts if start < end]
    spells = [(first, after - 1) for first, after in zip(starts, [*starts[1:], end], strict=False)]
    missing = audit.drawn - audit.received
    counts = audit.drawn, audit.received, missing * ~audit.closed, missing * audit.closed
    baseline, watched = _baseline(audit, end), questions.requirements()
    if questions.alarm_above is not None:
        watched.insert(0, Requirement("error", "<=", questions.alarm_above))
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
        alarms=Judge(audit, readings, answers[1], stop).alarms(watched, end, earliest),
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


def _end_of_evidence(audit: Audit) -> int:
    """How many batches are read. It goes by which labels have come, never by what they say."""
    ready = audit.settled if audit.settled.any() else audit.received > 0
    return int(np.flatnonzero(ready).max(initial=-1)) + 1


def _certificate(folder: Folder, audit: Audit, error: Answer) -> Certificate:
    questions, evidence = audit.questions, audit.evidence
    strata = slice(evidence.edges[error.first_task - 1], evidence.edges[error.last_task])
    predictions, labels = evidence.rows["prediction"][strata], evidence.labels[strata]
    received, ends = (
        int((~np.isnan(labels)).sum()),
        [error.lower, error.estimate or 0.0, error.upper],
    )
    lower, estimate, upper = (
        [questions.grades[1] - end for end in ends[::-1]] if questions.graded else ends
    )
    is_scored = ~np.isnan(predictions) & ~np.isnan(labels)
    clipped = (loss_of(questions, predictions, labels)[is_scored] == questions.largest).sum()
    return StratifiedCertificate(
        value=upper,
        uncapped=upper,
        lower=lower,
        terms=Terms(estimate, 0.0, upper - estimate, 0.0),
        kl=0.0,
        samples=received,
        tasks=error.last_task - error.first_task + 1,
        first_task=str(error.first_task),
        last_task=str(error.last_task),
        predictor="fixed",
        protocol="holdout",
        loss=questions.loss_name,
        sampling=SUBSET,
        weighting="weight",
        holds_at_all_times=not questions.single_look,
        premises=premises_of(folder),
        settings=Settings(
            delta=questions.delta,
            configurations=questions.configurations,
            loss_range=questions.largest,
            two_sided=True,
        ),
        clipped_at=questions.loss_range,
        clipped_share=float(clipped / received) if questions.loss_range and received else None,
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


def _frame(rows: Iterable[tuple[str, str, Statement]]) -> "pd.DataFrame":
    import pandas as pd

    cells = [[*names, *(getattr(each, figure) for figure in FIGURES)] for *names, each in rows]
    return pd.DataFrame(cells, columns=["period", "question", *FIGURES])


def _as_html(lead: str, statements: Iterable[Statement]) -> str:
    items = "".join(f"<li>{html.escape(str(each))}</li>" for each in statements)
    return f"<p><b>{html.escape(lead)}</b></p><ul>{items or '<li>Nothing is known yet.</li>'}</ul>"
