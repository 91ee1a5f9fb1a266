"""A daily folder's status described: what `jaxcl update` and `record` print."""

from jaxcl.audit.status import AuditStatus, Status
from jaxcl.bounds.statement import in_words
from jaxcl.report.audit_summary import audit_summary, verdict_of
from jaxcl.report.certificates import (
    FIRST_WINDOW,
    NO_GATE,
    ONLY_THE_PAST,
    OTHER_AGE,
    Gate,
    baseline_note,
    gate_finding,
    premise_blocks,
)
from jaxcl.report.document import Block, Document, Note, Table, sentences
from jaxcl.report.measures import NO_CERTIFICATE, format_risk

MODELS_SHOWN = 3


def describe_status(status: Status, gate: Gate = NO_GATE, learns: bool = False) -> Document:
    """`learns` is whether the folder trains its own model, which starts with no labels."""
    limit, stale = gate.max_risk, status.recency.why_stale(gate.max_age)
    fields = status.as_dict() | {"max_risk": limit, "passed": None, "stale": stale}
    if isinstance(status, AuditStatus):
        verdict = verdict_of(status, gate)
        is_gate = limit is not None or gate.require or status.audit.questions.require
        fields |= {"verdict": None, "passed": bool(verdict) if is_gate else None}
        if verdict is not None:
            fields["verdict"] = verdict._asdict() | {
                "checks": [c._asdict() for c in verdict.checks]
            }
        blocks = [
            *audit_summary(status, verdict, gate, MODELS_SHOWN),
            *measured_notes(status, learns),
        ]
        blocks.append(OTHER_AGE if stale and fields["passed"] is False else None)
    else:
        if limit is not None:
            fields["passed"] = status.meets(limit, gate.max_pending, gate.max_age)
        finding = gate_finding(status.recent, gate, stale, " over the recent tasks")
        blocks = [*_certificates(status, learns), finding]
    return Document("", blocks, status.warnings, fields)


def measured_notes(status: Status, learns: bool) -> list[Block]:
    """What is known beside the bounds, where jaxcl trains the model."""
    if status.overall is None:
        return []
    unit, said = status.overall.unit, [FIRST_WINDOW * learns]
    if status.test_risk is not None:
        said.append(f"The exact risk over all rows is {format_risk(status.test_risk, unit)}.")
    return [Note(sentences(*said)), baseline_note(status.baseline, unit)]


def _certificates(status: Status, learns: bool) -> list[Block]:
    if (overall := status.overall) is None or status.recent is None:
        waiting = f"Samples that wait for their labels: {status.pending}." * (status.pending > 0)
        return ["No task has been recorded yet.", waiting]
    bound = "certificate" if overall.certified else NO_CERTIFICATE
    rows = [
        [
            name,
            f"{each.first_task} to {each.last_task}",
            f"{each.samples:,}",
            format_risk(each.empirical_risk, each.unit),
            each.rounded()[2],
        ]
        for name, each in {"so far": overall, "recent": status.recent}.items()
    ]
    return [
        Table(["", "tasks", "labels", "empirical risk", bound], rows),
        sentences(in_words([overall, status.recent]), ONLY_THE_PAST * overall.certified),
        *measured_notes(status, learns),
        *premise_blocks(overall),
    ]
