"""A stratified audit's status, and its plan, as plain text."""

from collections.abc import Sequence

from jaxcl.audit.planner import Need
from jaxcl.audit.statements import KNOWN_SEED, Answer, Verdict
from jaxcl.audit.status import AuditStatus
from jaxcl.bounds.certificate import MAX_PENDING
from jaxcl.report.audit_wording import HEADLINES, Wording, batches_of, figure, is_share_of_rows
from jaxcl.report.text import FIRST_WINDOW, aligned, printable, wrapped

VERSIONS_SHOWN = 3


def verdict_of(
    status: AuditStatus,
    max_risk: float | None,
    max_pending: int = MAX_PENDING,
    max_age: float | None = None,
) -> Verdict | None:
    """Against `max_risk` or, without one, the alarm's threshold."""
    limit = status.audit.questions.alarm_above if max_risk is None else max_risk
    return None if limit is None else status.verdict(limit, max_pending, max_age)


def describe_audit(
    status: AuditStatus, verdict: Verdict | None, learns: bool, max_age: float | None = None
) -> str:
    """`learns` is whether the folder trains its own model, which starts with no labels."""
    words = Wording(status)
    opening = (
        ""
        if verdict is None
        else f"{HEADLINES[verdict.outcome]}. {words.verdict(verdict, max_age)} "
    )
    findings = opening + words.recent_figure(), words.alarm(), words.challenger()
    notes = [words.labels(), words.end_of_evidence(), FIRST_WINDOW * learns]
    if status.test_risk is not None:
        notes.append(
            f"The exact error over all rows is {figure(status.test_risk, words.is_share())}."
        )
    if status.overall is not None:
        notes.append(
            f"With probability at least {words.confidence()}, every interval, verdict and alarm "
            "of this folder is true, however often it is read. They cover past predictions, and "
            "assume that the labels are true, that the draw changed no outcome, and that every "
            "batch was submitted."
        )
        notes.append(KNOWN_SEED.detail * (KNOWN_SEED in status.overall.premises))
    closing = " ".join(filter(None, notes)), words.baseline()
    return "\n\n".join(
        filter(None, [*map(wrapped, findings), _table(words), *map(wrapped, closing)])
    )


def _table(words: Wording) -> str:
    status = words.status
    if status.overall is None or status.recent is None:
        return ""

    def cell(answer: Answer | None) -> str:
        return "" if answer is None else f"{words.estimate(answer)} ({words.ends(answer)})"

    so_far, recent = (batches_of(each["error"]) for each in (status.answers, status.recent_answers))
    rows = [["", f"so far: {so_far}", f"recent: {recent}"]]
    for question, answer in status.answers.items():
        title = printable(words.title(question))
        rows.append([title, cell(answer), cell(status.recent_answers.get(question))])
    for version in status.versions[-VERSIONS_SHOWN:] if len(status.versions) > 1 else ():
        title = printable(f"model {version.model_id}, {batches_of(version)}")
        rows.append([title, cell(version), ""])
    shown = rows if so_far != recent else [row[:2] for row in rows]
    return "\n".join(line.rstrip() for line in aligned(shown).splitlines())


def describe_needs(needs: Sequence[Need], tasks: int, is_regression: bool) -> str:
    rows = [["labels a batch", "expected", f"over {tasks:,} batches", "over a recent window"]]
    for question, expected, *counts in needs:
        shown = figure(expected, is_share_of_rows(question, is_regression))
        rows.append([printable(question), shown, *(f"{count:,}" for count in counts)])
    advice = (
        "One draw serves all the questions, so take the largest figure of those that matter. With "
        "so many labels, each end should lie within the slack of its estimate, if all of them come."
    )
    return f"{aligned(rows)}\n\n{wrapped(advice)}"
