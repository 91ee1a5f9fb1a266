"""Where a folder stands: its certificate over all tasks, and over the recent ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jaxcl.bounds.certificate import MAX_PENDING, Certificate
from jaxcl.bounds.certification import certify
from jaxcl.store.baseline import Baseline
from jaxcl.store.contents import Folder
from jaxcl.store.timeline import Recency, Timeline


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

    @classmethod
    def of(cls, folder: Folder, warnings: Sequence[str] = ()) -> "Status":
        (results,) = folder.results
        ledger = results.ledger
        pending = len(folder.state.get("pending", ()))
        warnings = [*folder.warnings, *warnings]
        if len(ledger) == 0:
            return cls(None, None, None, pending, warnings)
        timeline, end = Timeline.of(folder), len(ledger)
        certificates = certify(ledger), certify(ledger, last=end - timeline.first_recent(end))
        baseline = Baseline.of(ledger, results.metrics)
        return cls(
            *certificates, results.test_risk, pending, warnings, baseline, timeline.recency(end)
        )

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
