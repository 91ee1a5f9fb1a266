"""A stratified audit's page, for a reader who needs no mathematics."""

import dataclasses
import math
from collections.abc import Mapping

from jaxcl.audit.folder import status_of
from jaxcl.audit.statements import Answer
from jaxcl.audit.status import AuditStatus, premises_of
from jaxcl.audit.verdicts import name_of
from jaxcl.bounds.rounding import format_confidence
from jaxcl.report.audit_summary import (
    audit_summary,
    estimate_cell,
    span,
    verdict_of,
    when,
    window_of,
)
from jaxcl.report.certificates import Gate
from jaxcl.report.document import Cell, Document, Items, Mark, Note, RangeChart, Table, sentences
from jaxcl.report.records import flattened, history_section
from jaxcl.report.status import measured_notes
from jaxcl.store.folder import Folder

PERIOD_LENGTHS = (1, 7, 30, 91, 365)
MOST_PERIODS = 60
MOST_CHARTS = 9
MOST_LISTED = 30
MEANINGS = {
    "gain": "A constant prediction gives every row the same class, and needs no model.",
    "f1": "F1 joins the two, and is high only if both are.",
    "balanced_accuracy": "The balanced accuracy is the mean of the classes' recalls.",
    "cost": "The cost is a mean over all rows.",
    "precision": "Precision is the share of the flagged rows that were right.",
    "recall": "Recall is the share of the true cases that were flagged. Its range is wide when the "
    "class is rare, since a missed case can hide among all the other rows.",
}
MATHEMATICS = (
    "Each question is a sum S of values v over all rows. Before a draw, every row has a guess g "
    "and a chance q, and the batch is cut into strata. One row is drawn from each. With G the "
    "stratum's sum of guesses, this estimates its true sum without bias:",
    "X = G + (v − g) / q",
    "For a rate λ, take a centre c before the draw, such that the factor below is positive for "
    "every possible X. Then exp(λS) times the product of the factors is a non-negative "
    "supermartingale.",
    "F(λ) = exp(−λc) (1 − λ (X − c))",
    "By Ville's inequality, with probability 1 − δ′, at all times,",
    "Σⱼ wⱼ exp(λⱼS) Π F(λⱼ) ≤ 1 / δ′",
    "for rates and weights w that were fixed in advance. The upper end is the largest S that "
    "satisfies this, and the lower end comes from negating the values. The alarm sums the same "
    "products over every start. A question's share of δ, below, is halved between its ends, and "
    "then divided among the starts of windows. The proofs are in jaxcl's manual, under “The "
    "audit's theorems”.",
)

OF_A_SINGLE_LOOK = (
    "Rows were drawn one after another, without replacement, and their number was fixed first. A "
    "simple random sample of zeros and ones has the hypergeometric bound. Any other sum is bounded "
    "by betting against each of its possible values. The proofs are in jaxcl's manual, under “The "
    "audit's theorems”."
)


def describe_audit(name: str, folder: Folder, gate: Gate, period: str | None = None) -> Document:
    status = status_of(folder)
    assert isinstance(status, AuditStatus)
    audit, verdict = status.audit, verdict_of(status, gate)
    rows = sum(batch.rows for batch in audit.batches)
    extent = sentences(
        f"{rows:,} predictions in {when(status, 1, len(audit.batches))}." if rows else "",
        f"Last changed on {folder.history[-1].time[:10]}.",
        "No limit was set, so there is no verdict." * (verdict is None),
    )
    corrections = audit.corrections[::-1][:MOST_LISTED]
    void = Note("Earlier reports that used a label before its correction are void.")
    table = Table(["corrected (UTC)", "batch", "row", "from", "to"], corrections, "records")
    blocks = [
        Note(extent),
        *audit_summary(status, verdict, gate, MOST_LISTED),
        Note(sentences(*map(MEANINGS.get, status.answers))),
        *measured_notes(status, learns=folder.kind == "update"),
        _over_time(
            status,
            {c.question: c.limit for c in verdict.checks} if verdict is not None else {},
            period,
        ),
        Document("Corrected labels", [void, table]) if corrections else None,
        _premises(folder, status),
        _appendix(folder, status),
    ]
    return Document(f"Model audit: {name}", blocks, status.warnings)


def _over_time(
    status: AuditStatus, limits: Mapping[str, float], period: str | None
) -> Document | None:
    audit, main = status.audit, status.audit.questions.main
    if (overall := status.answers.get(main)) is None or audit.questions.single_look:
        return None
    alarms = {(each.question, task) for each in status.alarms for task in each.tasks}
    enough = math.ceil(len(audit.batches) / MOST_PERIODS)
    length = next((length for length in PERIOD_LENGTHS if length >= enough), enough)
    periods = status.periods(period or length)
    each = f"a {period}" if period else "one batch" if length == 1 else f"{length} batches"
    key = sentences(
        f"A period is {each}. Its dot is the "
        "estimate and its bar the range. Each bar holds with probability "
        f"{format_confidence(overall.delta)} by itself, so among many a few may miss.",
        "A dashed line is a limit." * bool(limits),
        "▲ marks a new model." * (len(audit.version_starts) > 1),
        "! marks an alarm." * bool(alarms),
    )

    def mark(answer: Answer) -> Mark:
        tasks = range(answer.first_task, answer.last_task + 1)
        return Mark(
            answer,
            f"{span(status, answer)}: {estimate_cell(status, answer)}",
            is_alarm=any((answer.question, task) in alarms for task in tasks),
            is_new_model=answer.question == main
            and any(start + 1 in tasks for start in audit.version_starts[1:]),
        )

    def chart(question: str) -> RangeChart:
        marks = [mark(own[question]) if question in own else None for own in periods]
        ends = audit.batches[0].date, audit.batches[overall.last_task - 1].date
        caption = status.answers[question].quantity
        return RangeChart(caption, marks, ends, limits.get(question))

    def row(error: Answer) -> list[str | Cell]:
        received, drawn = (each[window_of(error)].sum() for each in (audit.received, audit.drawn))
        marked = mark(error)
        events = sentences("Alarm." * marked.is_alarm, "New model." * marked.is_new_model)
        labels = f"{received:,} of {drawn:,}"
        return [span(status, error), estimate_cell(status, error), labels, events]

    # A segment is `column=value`, and there may be over a hundred.
    drawn = [q for q in status.answers if len(status.answers) <= MOST_CHARTS or "=" not in q]
    rows = [row(answers[main]) for answers in periods[::-1]]
    table = Table(["period", overall.quantity, "labels", "events"], rows, "words")
    return Document("Over time", [Note(key), *map(chart, drawn), table])


def _premises(folder: Folder, status: AuditStatus) -> Document:
    def listed(standing: str) -> list[Cell]:
        return [Cell(p.statement, p.detail) for p in premises_of(folder) if p.status == standing]

    unedited = "Its checksum catches accidents, but is no signature."
    trusted = [*listed("declared"), Cell("Nobody rewrote the audit's folder.", unedited)]
    capped = "Each row's error counts up to the cap only. Without it, the mean may be higher."
    sections = [
        Document("The software ensured", [Items(listed("checked"))]),
        Document("Taken on trust", [Items(trusted)]),
    ]
    return Document(
        "What this rests on", [capped * bool(status.audit.questions.loss_range), *sections]
    )


def _appendix(folder: Folder, status: AuditStatus) -> Document:
    audit, questions = status.audit, status.audit.questions
    shares = [
        [name_of(quantity, audit), f"{questions.budget.delta * quantity.share(questions):.3g}"]
        for quantity in status.readings.totals
    ]
    settings = {n: v for n, v in dataclasses.asdict(questions).items() if not n.startswith("_")}
    settings |= {"confidence": folder.state.get("confidence")}
    version = folder.software["versions"]["jaxcl"]
    blocks = (
        *((OF_A_SINGLE_LOOK,) if questions.single_look else MATHEMATICS),
        Table(["question", "share of δ"], shares),
        Document(f"Settings, in jaxcl {version}", [Table([], [*flattened(settings)], "records")]),
        history_section(folder.history, MOST_LISTED),
    )
    return Document("Appendix: the mathematics", blocks)
