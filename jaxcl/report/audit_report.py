"""A stratified audit's page, for a reader who needs no mathematics."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

from jaxcl.audit.folder import status_of
from jaxcl.audit.state import Audit
from jaxcl.audit.statements import Answer
from jaxcl.audit.status import AuditStatus, name_of, premises_of
from jaxcl.report.audit_wording import Wording, batches_of
from jaxcl.report.certificates import Gate
from jaxcl.report.document import (
    Block,
    Cell,
    Document,
    Items,
    Mark,
    Note,
    RangeChart,
    Table,
    sentences,
)
from jaxcl.report.records import flattened, history_section
from jaxcl.report.status import MEANINGS, audit_summary, verdict_of, versions_table
from jaxcl.store.folder import Folder

PERIOD_LENGTHS = (1, 7, 30, 91, 365)
MOST_PERIODS = 60
MOST_CHARTS = 9
MOST_LISTED = 30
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


class Period(NamedTuple):
    answers: Mapping[str, Answer]
    labels: str
    new_models: list[str]
    has_alarm: bool


def describe_audit(name: str, folder: Folder, gate: Gate) -> Document:
    status = status_of(folder)
    assert isinstance(status, AuditStatus)
    audit = status.audit
    words, verdict, batches = Wording(status), verdict_of(status, gate), audit.batches
    extent = f"Last changed on {folder.history[-1].time[:10]}."
    if batches:
        dates = " to ".join(dict.fromkeys([batches[0].date, batches[-1].date]))
        count = f"{len(batches):,} batch{'es' * (len(batches) > 1)}"
        extent = f"{sum(each.rows for each in batches):,} predictions in {count}, {dates}. {extent}"
    blocks = [
        Note(extent + " No limit was set, so there is no verdict." * (verdict is None)),
        *audit_summary(words, verdict, gate, learns=folder.kind == "update"),
        _over_time(words, None if verdict is None else verdict.max_risk),
        _models(words),
        _labels(words),
        _premises(folder, audit),
        _appendix(folder, words),
    ]
    return Document(f"Model audit: {name}", blocks, status.warnings)


def _over_time(words: Wording, limit: float | None) -> Document | None:
    status = words.status
    if status.overall is None:
        return None
    enough = math.ceil(len(words.batches) / MOST_PERIODS)
    length = next((length for length in PERIOD_LENGTHS if length >= enough), enough)
    periods = [_period(words, answers) for answers in status.periods(length)]
    key = sentences(
        f"A period is {'one batch' if length == 1 else f'{length} batches'}. Its dot is the "
        f"estimate and its bar the range. Each bar holds with probability {words.confidence()} by "
        "itself, so among many a few may miss.",
        "The dashed line is the limit." * (limit is not None),
        "▲ marks a new model." * any(period.new_models for period in periods),
        "! marks an alarm." * any(period.has_alarm for period in periods),
    )

    def chart(question: str) -> RangeChart:
        is_error, title = question == "error", words.questions.in_words(question)
        marks = [_mark(words, period, question) for period in periods]
        ends = words.date(1), words.date(status.answers["error"].last_task)
        caption = title[0].upper() + title[1:]
        return RangeChart(caption, marks, ends, limit if is_error else None, not is_error)

    def row(period: Period) -> list[str | Cell]:
        error, models = period.answers["error"], period.new_models
        news = f"New model: {models[0]}" if len(models) == 1 else f"{len(models)} new models"
        events = sentences("Alarm." * period.has_alarm, news * bool(models))
        when = Cell(words.dates(error), batches_of(error))
        return [
            when,
            words.cell(error),
            period.labels,
            Cell(events, tone="bad" if period.has_alarm else ""),
        ]

    drawn = [q for q in status.answers if len(status.answers) <= MOST_CHARTS or q in MEANINGS]
    table = Table(["period", words.error, "labels", "events"], [*map(row, periods[::-1])], "words")
    return Document("Over time", [Note(key), *map(chart, drawn), table])


def _period(words: Wording, answers: Mapping[str, Answer]) -> Period:
    audit, alarm = words.status.audit, words.status.alarm
    tasks = slice(answers["error"].first_task - 1, answers["error"].last_task)
    received, drawn = (int(counts[tasks].sum()) for counts in (audit.received, audit.drawn))
    changes = (start for start in audit.version_starts[1:] if tasks.start <= start < tasks.stop)
    return Period(
        answers,
        f"{received:,}" + f" of {drawn:,}" * (received < drawn),
        [str(audit.batches[start].model_id) for start in changes],
        alarm is not None and any(tasks.start < task <= tasks.stop for task in alarm.tasks),
    )


def _mark(words: Wording, period: Period, question: str) -> Mark | None:
    if (answer := period.answers.get(question)) is None:
        return None
    events = (period.has_alarm, bool(period.new_models)) if question == "error" else (False, False)
    return Mark(answer, f"{words.dates(answer)}: {words.cell(answer)}", *events)


def _models(words: Wording) -> Document | None:
    count, table = len(words.status.versions), versions_table(words, MOST_LISTED, fewest=1)
    note = "Each was judged on the rows of its own time, so a difference may be owed to the rows."
    note += f" These are the last {MOST_LISTED} of {count:,}." * (count > MOST_LISTED)
    return table and Document("Models", [Note(note), table])


def _labels(words: Wording) -> Document:
    corrections = words.status.audit.corrections[::-1][:MOST_LISTED]
    note = sentences(
        "A missing label is never left out. It counts as badly as it could at each end, so it "
        "only widens a range.",
        "Earlier reports that used a label before its correction are void." * bool(corrections),
    )
    table = Table(["corrected (UTC)", "batch", "row", "from", "to"], corrections, "records")
    return Document("Labels", [words.labels(), Note(note), table])


def _premises(folder: Folder, audit: Audit) -> Document:
    def listed(status: str) -> list[Cell]:
        return [Cell(p.statement, p.detail) for p in premises_of(folder) if p.status == status]

    unedited = "Its checksum catches accidents, but is no signature."
    trusted = [*listed("declared"), Cell("Nobody rewrote the audit's folder.", unedited)]
    capped = (
        f"Each row's error counts up to {audit.questions.largest:g} only. Without that cap, the "
        "mean may be higher."
    )
    blocks: list[Block] = [
        capped * audit.questions.is_regression,
        Document("The software ensured", [Items(listed("checked"))]),
        Document("Taken on trust", [Items(trusted)]),
    ]
    return Document("What this rests on", blocks)


def _appendix(folder: Folder, words: Wording) -> Document:
    audit, questions = words.status.audit, words.questions
    shares = [
        [name_of(quantity, audit), f"{questions.budget.delta * quantity.share(questions):.3g}"]
        for quantity in words.status.readings.totals
    ]
    settings = dataclasses.asdict(questions) | {"confidence": folder.state.get("confidence")}
    version = folder.software["versions"]["jaxcl"]
    blocks: list[Block] = [
        *MATHEMATICS,
        Table(["question", "share of δ"], shares),
        Document(f"Settings, in jaxcl {version}", [Table([], [*flattened(settings)], "records")]),
        history_section(folder.history, MOST_LISTED),
    ]
    return Document("Appendix: the mathematics", blocks)
