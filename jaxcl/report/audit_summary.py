"""A stratified audit's findings in plain words, for the terminal and for the page."""

import dataclasses
import math
from collections.abc import Sequence

from jaxcl.audit.requirements import IN_WORDS
from jaxcl.audit.statements import KNOWN_SEED, Alarm, Answer, Check, Verdict
from jaxcl.audit.status import AuditStatus
from jaxcl.audit.verdicts import BETTER_THAN_NOTHING
from jaxcl.bounds.premises import UPDATE
from jaxcl.bounds.rounding import (
    SHARE,
    format_confidence,
    format_estimate,
    format_limit,
    format_lower,
)
from jaxcl.bounds.statement import ends_of
from jaxcl.report.certificates import Gate
from jaxcl.report.document import Block, Cell, Finding, Note, Table, sentences

HEADLINES = {"good": "Proved good", "bad": "Proved bad", "undecided": "Undecided"}
OUTCOMES = {"good": "met", "bad": "broken", "undecided": "undecided"}
BROKEN = {"<=": "above", "<": "not below", ">=": "below", ">": "not above"}
AGAINST_NOTHING = {
    "good": "The model is better than any constant prediction.",
    "bad": "The model is no better than a constant prediction.",
    "undecided": "The model is not proved better than a constant prediction.",
}
LEADING = ("gain", "precision", "recall")
MOST_SPELLED_OUT, ROUNDING = 4, 1e-6
ENOUGH_FOR_ESTIMATES = 0.9


def verdict_of(status: AuditStatus, gate: Gate) -> Verdict | None:
    """`None` if neither the gate nor the folder has a limit."""
    questions = status.audit.questions
    if (gate.max_risk, questions.alarm_above) == (None, None) and not (
        gate.require or questions.require
    ):
        return None
    return status.verdict(gate.max_risk, gate.max_pending, gate.max_age, require=gate.require)


def audit_summary(
    status: AuditStatus, verdict: Verdict | None, gate: Gate, most_models: int
) -> list[Block]:
    """The verdict, the alarms, the answers, the latest models' errors, and the labels."""
    findings = [*_opening(status, verdict, gate), *_alarms(status), _challenger(status)]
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
    # Even with every label, the gain among several classes is only bounded.
    is_bounded = answer.question == "gain" and answer.upper - answer.lower > ROUNDING
    is_whole = status.audit.received[window].sum() == rows and not is_bounded
    is_exact = answer.lower == answer.upper or is_whole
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


def _limit(status: AuditStatus, question: str, limit: float) -> str:
    return format_limit(limit, status.audit.questions.unit_of(question))


def _opening(status: AuditStatus, verdict: Verdict | None, gate: Gate) -> list[Block]:
    """The verdict, if there is a limit, and the recent figures that no reader may miss."""
    audit, said = status.audit, ["No label has been recorded yet, so nothing is known."]
    if (main := status.recent_answers.get(audit.questions.main)) is not None:
        end = main.last_task
        # A missing label's row is estimated from the model's confidence, which may be far off.
        is_guessed = audit.received[:end].sum() < ENOUGH_FOR_ESTIMATES * audit.drawn[:end].sum()
        beside = [status.recent_answers[name] for name in LEADING if name in status.recent_answers]
        said = [
            str(dataclasses.replace(main, over=f"over all rows of {span(status, main)}")),
            *(f"The {each.quantity} is {ends_of(each)}." for each in beside),
            f"The evidence ends with batch {end}, of {len(audit.batches)}." * (status.pending > 0),
            "With so many labels missing, trust the ranges, and not the estimates."
            * int(is_guessed),
        ]
    if verdict is None:
        return [Finding(sentences(*said))]
    text = sentences(_verdict(status, verdict, gate), *said)
    rows: list[list[str | Cell]] = [
        [
            _required(status, each),
            estimate_cell(status, status.recent_answers.get(each.question)),
            OUTCOMES[each.outcome],
        ]
        for each in verdict.checks
    ]
    table = Table(["requirement", "recent", "outcome"], rows * (main is not None and len(rows) > 1))
    return [Finding(text, verdict.outcome, HEADLINES[verdict.outcome]), table]


def _subject(status: AuditStatus, question: str) -> str:
    questions = status.audit.questions
    is_whole_column = question == "segment" or (
        question in questions.segment and question not in questions.answered
    )
    return f"figure for each {question}" if is_whole_column else questions.in_words(question)


def _required(status: AuditStatus, check: Check) -> str:
    limit = _limit(status, check.question, check.limit)
    return f"{_subject(status, check.question)} {IN_WORDS[check.sign]} {limit}"


def _verdict(status: AuditStatus, verdict: Verdict, gate: Gate) -> str:
    if verdict.stale:
        needed = verdict.labels_needed
        return sentences(
            "There is too little recent evidence to judge.",
            status.recency.why_stale(gate.max_age),
            f"Record the {needed:,} labels that wait." if needed else "",
        )

    def said(check: Check) -> str:
        subject = _subject(status, check.question)
        limit = f"the limit of {_limit(status, check.question, check.limit)}"
        if check[:3] == BETTER_THAN_NOTHING:
            return AGAINST_NOTHING[check.outcome]
        if check.outcome == "good":
            return f"The recent {subject} is {IN_WORDS[check.sign]} {limit}."
        if check.outcome == "bad":
            return f"From some recent batch on, the {subject} is {BROKEN[check.sign]} {limit}."
        if check.question not in status.recent_answers:
            return f"The recent rows do not tell the {subject}."
        return f"The recent {subject} may be on either side of {limit}."

    deciding = [each for each in verdict.checks if each.outcome == verdict.outcome]
    has_rows = all(each.question in status.recent_answers for each in deciding)
    return sentences(
        *map(said, deciding[:MOST_SPELLED_OUT]),
        "The table has the others." * (len(deciding) > MOST_SPELLED_OUT),
        _remedy(status, deciding, verdict.labels_needed)
        if verdict.outcome == "undecided" and has_rows
        else "",
    )


def _remedy(status: AuditStatus, checks: Sequence[Check], needed: int | None) -> str:
    audit, recent = status.audit, status.recent
    assert recent is not None
    main = status.recent_answers[audit.questions.main]
    missing = int((audit.drawn - audit.received)[window_of(main)].sum())
    # `update` learns from a batch once, and takes no label afterwards.
    advice = "label every row of later batches" if recent.origin == UPDATE else "record those first"
    focus = audit.questions.focus or ("challenger" if audit.questions.challenger else "none")
    is_elsewhere = focus not in ("none", *(each.question for each in checks))
    more = "At this estimate, it may take a label for every row to settle it."
    if audit.questions.single_look:
        more = "A single look takes no more labels. Plan the next model's with jaxcl plan."
    elif needed is not None and needed + recent.samples <= main.rows:
        each = math.ceil((needed + recent.samples) / recent.tasks)
        pace = f": label {each:,} rows in each of the next {recent.tasks:,} batches"
        pace *= recent.tasks >= audit.questions.recent
        about = int(float(f"{needed:.2g}"))
        more = f"If the estimate stays, about {about:,} more labels would settle it{pace}."
    return sentences(
        f"Missing labels ({missing:,}) count as badly as they could: {advice}." * (missing > 0),
        f"Most labels go to the question of the {focus}, which is in focus." * is_elsewhere,
        more,
    )


def _alarms(status: AuditStatus) -> list[Block]:
    """Those that are raised, and a few of the others. A single look has only its verdict."""
    if status.audit.questions.single_look:
        return []
    silent = [each for each in status.alarms if not each][:MOST_SPELLED_OUT]
    return [_alarm(status, each) for each in [*filter(None, status.alarms), *silent]]


def _alarm(status: AuditStatus, alarm: Alarm) -> Finding | str:
    limit, subject = (
        _limit(status, alarm.question, alarm.threshold),
        _subject(status, alarm.question),
    )
    last = when(status, alarm.tasks[-1], alarm.tasks[-1]) if alarm.tasks else None
    if alarm.since is not None:
        return Finding(
            f"ALARM: over a run of batches up to {last}, the {subject} is proved to be "
            f"{BROKEN[alarm.sign]} {limit}. The evidence is strongest from "
            f"{when(status, alarm.since, alarm.since)} on.",
            "bad",
        )
    standing = f"is not raised now. It last stood after {last}" if last else "has not been raised"
    named = f" on the {subject}" * (alarm.question != "error" or len(status.alarms) > 1)
    return sentences(f"The alarm{named}, set at {limit}, {standing}.", _reach(status, alarm))


def _reach(status: AuditStatus, alarm: Alarm) -> str:
    unit, change = (
        status.audit.questions.unit_of(alarm.question),
        "rise" if "<" in alarm.sign else "fall",
    )
    spans = {n: f"{n:,} batches" if n > 1 else "batch" for n in alarm.reach}
    caught = [
        f"to {format_estimate(figure, unit)} over the last {spans[length]}"
        for length, figure in alarm.reach.items()
        if figure is not None
    ]
    if not caught:
        return f"So far it has too few labels to catch any {change}." * bool(alarm.reach)
    return f"It would probably have caught a {change} {', or '.join(caught)}, but no smaller one."


def _challenger(status: AuditStatus) -> Finding | None:
    if (answer := status.answers.get("challenger")) is None:
        return None
    finding = "the two tie exactly" if answer.lower == answer.upper else "neither is proved better"
    if answer.proves_below(0) or answer.proves_above(0):
        least = format_lower(max(answer.lower, -answer.upper), answer.unit).replace(
            SHARE, " points"
        )
        side = "lower" if answer.proves_below(0) else "higher"
        finding = f"the challenger's loss is proved {side}, by at least {least}"
    return Finding(f"Model against challenger, over {span(status, answer)}: {finding}.")


def _answers(status: AuditStatus) -> Table:
    windows, main = {"so far": status.answers}, status.audit.questions.main
    if status.recent_answers[main].first_task > 1:
        windows["recent"] = status.recent_answers
    headings = [Cell(name, span(status, each[main]).text) for name, each in windows.items()]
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
