"""A stratified audit's findings in plain words, for the terminal and for the page."""

import dataclasses
import math

from jaxcl.audit.questions import unit_of_question
from jaxcl.audit.statements import KNOWN_SEED, Answer, Verdict
from jaxcl.audit.status import AuditStatus
from jaxcl.bounds.premises import UPDATE
from jaxcl.bounds.rounding import format_confidence, format_limit
from jaxcl.report.certificates import Gate
from jaxcl.report.document import Block, Cell, Finding, Note, Table, sentences

HEADLINES = {"good": "Proved good", "bad": "Proved bad", "undecided": "Undecided"}
ENOUGH_FOR_ESTIMATES = 0.9


def verdict_of(status: AuditStatus, gate: Gate) -> Verdict | None:
    """Against the gate's limit or, without one, the alarm's threshold."""
    limit = status.audit.questions.alarm_above if gate.max_risk is None else gate.max_risk
    return None if limit is None else status.verdict(limit, gate.max_pending, gate.max_age)


def audit_summary(status: AuditStatus, gate: Gate, most_models: int) -> list[Block]:
    """The verdict, the alarm, the answers, the latest models' errors, and the labels."""
    findings = [_opening(status, gate), _alarm(status), _challenger(status)]
    if status.overall is None:
        return [*findings, _labels(status)]
    meaning = (
        "Each figure is an estimate from a random sample of the rows, with the range in which the "
        f"true one lies. With probability at least {format_confidence(status.overall.delta)}, this "
        "audit never gives a false verdict or alarm, nor a false range for a question or a model, "
        "however often it is read. It covers past predictions only, and assumes that the labels "
        "are true, that the draw changed no outcome, and that every batch was submitted."
    )
    seeded = KNOWN_SEED.detail * (KNOWN_SEED in status.overall.premises)
    tables = _answers(status), *_models(status, most_models)
    return [*findings, *tables, _labels(status), Note(sentences(meaning, seeded))]


def estimate_cell(status: AuditStatus, answer: Answer | None) -> Cell:
    """The estimate, with its range."""
    if answer is None:
        return Cell("no rows")
    (lower, estimate, upper), window = answer.rounded(), window_of(answer)
    rows = sum(batch.rows for batch in status.audit.batches[window])
    is_exact = answer.lower == answer.upper or status.audit.received[window].sum() == rows
    return Cell(estimate or "unknown", "exact" if is_exact else f"{lower} to {upper}")


def window_of(answer: Answer) -> slice:
    return slice(answer.first_task - 1, answer.last_task)


def when(status: AuditStatus, first: int, last: int) -> Cell:
    """Batches, counted from 1, with their dates."""
    dates = dict.fromkeys(status.audit.batches[task - 1].date for task in (first, last))
    batches = f"batch {first}" if first == last else f"batches {first} to {last}"
    return Cell(batches, " to ".join(dates))


def span(status: AuditStatus, answer: Answer) -> Cell:
    return when(status, answer.first_task, answer.last_task)


def _limit(status: AuditStatus, limit: float) -> str:
    return format_limit(limit, unit_of_question("error", status.audit.questions.is_regression))


def _opening(status: AuditStatus, gate: Gate) -> Finding:
    """The verdict, if there is a limit, and the recent error."""
    audit, said = status.audit, ["No label has been recorded yet, so nothing is known."]
    if (error := status.recent_answers.get("error")) is not None:
        end = error.last_task
        # A missing label's row is estimated from the model's confidence, which may be far off.
        is_guessed = audit.received[:end].sum() < ENOUGH_FOR_ESTIMATES * audit.drawn[:end].sum()
        said = [
            str(dataclasses.replace(error, over=f"over all rows of {span(status, error)}")),
            f"The evidence ends with batch {end}, of {len(audit.batches)}." * (status.pending > 0),
            "With so many labels missing, trust the ranges, and not the estimates."
            * int(is_guessed),
        ]
    if (verdict := verdict_of(status, gate)) is None:
        return Finding(sentences(*said))
    text = sentences(_verdict(status, verdict, gate), *said)
    return Finding(text, verdict.outcome, HEADLINES[verdict.outcome])


def _verdict(status: AuditStatus, verdict: Verdict, gate: Gate) -> str:
    error, needed = status.audit.questions.in_words("error"), verdict.labels_needed
    limit = f"the limit of {_limit(status, verdict.max_risk)}"
    if verdict.outcome == "good":
        return f"The recent {error} is at most {limit}."
    if verdict.outcome == "bad":
        return f"From some recent batch on, the {error} is above {limit}."
    if verdict.stale:
        return sentences(
            f"There is too little recent evidence to judge {limit}.",
            status.recency.why_stale(gate.max_age),
            f"Record the {needed:,} labels that wait." if needed else "",
        )
    return f"The recent {error} may be on either side of {limit}. {_remedy(status, needed)}"


def _remedy(status: AuditStatus, needed: int | None) -> str:
    audit, error, recent = status.audit, status.recent_answers["error"], status.recent
    assert recent is not None
    missing = int((audit.drawn - audit.received)[window_of(error)].sum())
    # `update` learns from a batch once, and takes no label afterwards.
    advice = "label every row of later batches" if recent.origin == UPDATE else "record those first"
    focus = max(weights := audit.questions.weights, key=weights.__getitem__)
    more = "At this estimate, it may take a label for every row to settle it."
    if needed is not None and needed + recent.samples <= error.rows:
        each = math.ceil((needed + recent.samples) / recent.tasks)
        pace = f": label {each:,} rows in each of the next {recent.tasks:,} batches"
        pace *= recent.tasks >= audit.questions.recent
        about = int(float(f"{needed:.2g}"))
        more = f"If the estimate stays, about {about:,} more labels would settle it{pace}."
    return sentences(
        f"Missing labels ({missing:,}) count as badly as they could: {advice}." * (missing > 0),
        f"Most labels go to the question of the {focus}, which is in focus." * (focus != "error"),
        more,
    )


def _alarm(status: AuditStatus) -> Finding | str | None:
    if (alarm := status.alarm) is None:
        return None
    limit, error = _limit(status, alarm.threshold), status.audit.questions.in_words("error")
    if not alarm.tasks:
        return f"The alarm, set at {limit}, has not been raised."
    last = when(status, alarm.tasks[-1], alarm.tasks[-1])
    if alarm.since is None:
        return f"The alarm, set at {limit}, is not raised now. It last stood after {last}."
    return Finding(
        f"ALARM: over a run of batches up to {last}, the {error} is proved to be above {limit}. "
        f"The evidence is strongest from {when(status, alarm.since, alarm.since)} on.",
        "bad",
    )


def _challenger(status: AuditStatus) -> Finding | None:
    if (answer := status.answers.get("challenger")) is None:
        return None
    finding = "the two tie exactly" if answer.lower == answer.upper else "neither is proved better"
    if answer.proves_below(0) or answer.proves_above(0):
        finding = f"the challenger is proved {'better' if answer.proves_below(0) else 'worse'}"
    return Finding(f"Model against challenger, over {span(status, answer)}: {finding}.")


def _answers(status: AuditStatus) -> Table:
    windows = {"so far": status.answers}
    if status.recent_answers["error"].first_task > 1:
        windows["recent"] = status.recent_answers
    headings = [Cell(name, span(status, each["error"]).text) for name, each in windows.items()]
    rows: list[list[str | Cell]] = [
        [answer.quantity, *(estimate_cell(status, each.get(name)) for each in windows.values())]
        for name, answer in status.answers.items()
    ]
    return Table(["", *headings], rows)


def _models(status: AuditStatus, most: int) -> list[Block]:
    if not (latest := status.versions[::-1][:most]):
        return []
    rows = [[each.model_id, span(status, each), estimate_cell(status, each)] for each in latest]
    note = sentences(
        f"These are the last {most} of {len(status.versions):,}." * (len(status.versions) > most),
        "Each model met other rows, which may explain a difference." * (len(latest) > 1),
    )
    return [Table(["model", "in use", latest[0].quantity], rows), Note(note)]


def _labels(status: AuditStatus) -> str:
    counts = status.labels
    parts = {
        "waiting": counts.waiting,
        "given up": counts.given_up,
        "corrected": counts.corrected,
        "ignored, since their rows were not drawn": counts.ignored,
    }
    rest = "".join(f"; {count:,} {name}" for name, count in parts.items() if count)
    missing = " A missing one counts as badly as it could at each end, so it only widens a range."
    missing *= counts.received < counts.drawn
    return f"Labels: {counts.received:,} received of {counts.drawn:,} asked for{rest}.{missing}"
