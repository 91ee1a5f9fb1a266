"""A daily folder's status described: what `jaxcl update` and `record` print."""

from collections.abc import Sequence

from jaxcl.audit.statements import KNOWN_SEED, Verdict
from jaxcl.audit.status import AuditStatus, Status
from jaxcl.bounds.rounding import format_confidence, format_estimate
from jaxcl.report.audit_wording import Wording, batches_of
from jaxcl.report.certificates import (
    FIRST_WINDOW,
    NO_GATE,
    OTHER_AGE,
    Gate,
    baseline_note,
    gate_finding,
    premise_blocks,
)
from jaxcl.report.document import Block, Cell, Document, Note, Table, sentences
from jaxcl.report.measures import NO_CERTIFICATE, format_risk

VERSIONS_SHOWN = 3
MEANINGS = {
    "error": "Over all the predictions, labelled or not.",
    "cost": "What the mistakes cost, on average over all rows.",
    "precision": "Of the rows that were flagged, the share that were right.",
    "recall": "Of the rows that should have been flagged, the share that were. Its range is wide "
    "when the class is rare, since a missed case can hide among all the other rows.",
    "challenger": "Below zero, the challenger is the better model.",
}


def describe_status(status: Status, gate: Gate = NO_GATE, learns: bool = False) -> Document:
    """`learns` is whether the folder trains its own model, which starts with no labels."""
    limit, stale = gate.max_risk, status.recency.why_stale(gate.max_age)
    passed = None if limit is None else status.meets(limit, gate.max_pending, gate.max_age)
    fields = status.as_dict() | {"max_risk": limit, "passed": passed, "stale": stale}
    if not isinstance(status, AuditStatus):
        finding = gate_finding(status.recent, gate, stale, " over the recent tasks")
        return Document("", [*_certificates(status, learns), finding], status.warnings, fields)
    words, verdict = Wording(status), verdict_of(status, gate)
    blocks = [*audit_summary(words, verdict, gate, learns), versions_table(words, VERSIONS_SHOWN)]
    blocks.append(words.labels())
    if limit is not None and verdict is not None and verdict.outcome == "undecided" and stale:
        blocks.append(OTHER_AGE)
    fields["verdict"] = None if verdict is None else verdict._asdict()
    return Document("", blocks, status.warnings, fields)


def _certificates(status: Status, learns: bool) -> list[Block]:
    if status.overall is None or status.recent is None:
        waiting = f"Samples that wait for their labels: {status.pending}." * (status.pending > 0)
        return ["No task has been recorded yet.", waiting]
    overall, unit = status.overall, status.overall.unit
    bound = "certificate" if overall.certified else NO_CERTIFICATE
    rows = [
        [
            name,
            f"{each.first_task} to {each.last_task}",
            f"{each.samples:,}",
            format_risk(each.empirical_risk, unit),
            each.rounded()[2],
        ]
        for name, each in {"so far": overall, "recent": status.recent}.items()
    ]
    notes = [recent_sentence(status), FIRST_WINDOW * learns]
    if status.test_risk is not None:
        notes.append(f"The exact risk over all rows is {format_risk(status.test_risk, unit)}.")
    if overall.certified:
        notes.append(
            "Both certificates cover past predictions, not the latest model or future rows."
        )
    return [
        Table(["", "tasks", "labels", "empirical risk", bound], rows),
        overall,
        sentences(*notes),
        baseline_note(status.baseline, unit),
        *premise_blocks(overall),
    ]


def recent_sentence(status: Status) -> str:
    """It follows the statement of `status.overall`."""
    recent = status.recent
    if recent is None or not recent.certified:
        return ""
    tasks = "task" if recent.tasks == 1 else f"{recent.tasks:,} tasks"
    tasks += f" recorded, up to task {recent.last_task}," * (recent.pending > 0)
    loss = f" ({recent.loss_phrase})" * (recent.clipped_at is not None)
    return (
        f"Within the same {format_confidence(recent.delta)}, over the last {tasks} it is at most "
        f"{recent.rounded()[2]}{loss}."
    )


def verdict_of(status: AuditStatus, gate: Gate) -> Verdict | None:
    """Against the gate's limit or, without one, the alarm's threshold."""
    limit = status.audit.questions.alarm_above if gate.max_risk is None else gate.max_risk
    return None if limit is None else status.verdict(limit, gate.max_pending, gate.max_age)


def audit_summary(
    words: Wording, verdict: Verdict | None, gate: Gate, learns: bool
) -> Sequence[Block]:
    """With this, both the terminal's text and the page begin."""
    status, unit = words.status, words.unit
    findings = [words.opening(verdict, gate.max_age), words.alarm(), words.challenger()]
    if status.overall is None:
        return findings
    notes = [FIRST_WINDOW * learns]
    if status.test_risk is not None:
        notes.append(f"The exact error over all rows is {format_estimate(status.test_risk, unit)}.")
    meaning = (
        "Each figure is an estimate from a random sample of the rows, with the range in which the "
        f"true one lies. With probability at least {words.confidence()}, this audit never gives a "
        "false verdict or alarm, nor a false range for a question or a model, however often it is "
        "read. It covers past predictions only, and assumes that the labels are true, that the "
        "draw changed no outcome, and that every batch was submitted."
    )
    seeded = KNOWN_SEED.detail * (KNOWN_SEED in status.overall.premises)
    note = Note(sentences(meaning, seeded, *notes))
    return [*findings, _questions_table(words), note, baseline_note(status.baseline, unit)]


def _questions_table(words: Wording) -> Table:
    status = words.status
    windows = {"so far": status.answers}
    if status.recent_answers["error"].first_task > 1:
        windows["recent"] = status.recent_answers
    headings = [
        Cell(name, batches_of(answers["error"]), words.dates(answers["error"]))
        for name, answers in windows.items()
    ]
    rows = [
        [
            Cell(so_far.quantity, hint=MEANINGS.get(question, f"{so_far.rows:,} rows so far.")),
            *(words.cell(answers.get(question)) for answers in windows.values()),
        ]
        for question, so_far in status.answers.items()
    ]
    return Table(["", *headings], rows)


def versions_table(words: Wording, most: int, fewest: int = 2) -> Table | None:
    """The error of the latest models, newest first."""
    if len(versions := words.status.versions) < fewest:
        return None
    rows = [
        [
            version.model_id,
            Cell(batches_of(version), hint=words.dates(version)),
            words.cell(version),
        ]
        for version in versions[: -most - 1 : -1]
    ]
    return Table(["model", "in use", words.error], rows)
