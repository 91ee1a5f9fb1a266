"""What the page of a stratified audit shows, for a reader who needs no mathematics."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.ticker import MaxNLocator

from jaxcl.audit.folder import is_stratified, status_of
from jaxcl.audit.statements import Answer
from jaxcl.audit.status import AuditStatus, name_of, premises_of
from jaxcl.errors import InputError
from jaxcl.report.audit_text import verdict_of
from jaxcl.report.audit_wording import HEADLINES, Wording
from jaxcl.store.folder import Folder

PERIOD_LENGTHS = (1, 7, 30, 91, 365)
MOST_PERIODS = 60
MOST_CHARTS = 9
MOST_LISTED = 30
MEANINGS = {
    "error": "Over all the predictions, labelled or not.",
    "cost": "What the mistakes cost, on average over all rows.",
    "precision": "Of the rows that were flagged, the share that were right.",
    "recall": "Of the rows that should have been flagged, the share that were.",
    "challenger": "Below zero, the challenger is the better model.",
}


class Period(NamedTuple):
    answers: Mapping[str, Answer]
    dates: str
    batches: str
    received: int
    drawn: int
    new_models: list[str]
    has_alarm: bool


def audit_page(
    folders: Mapping[str, Folder], max_risk: float | None, max_age: float | None = None
) -> dict[str, Any]:
    """The values of the template."""
    (name, folder), *others = folders.items()
    if others or not is_stratified(folder):
        raise InputError(
            "a stratified audit has a report of its own, and only that takes --max-risk and "
            "--max-age. Give such a folder alone."
        )
    status = status_of(folder)
    assert isinstance(status, AuditStatus)
    audit = status.audit
    words, verdict = Wording(status), verdict_of(status, max_risk, max_age=max_age)
    enough = math.ceil(len(audit.batches) / MOST_PERIODS)
    length = next((length for length in PERIOD_LENGTHS if length >= enough), enough)
    periods = [_period(words, answers) for answers in status.periods(length)]
    limit = None if verdict is None else verdict.max_risk
    questions = [q for q in status.answers if len(status.answers) <= MOST_CHARTS or q in MEANINGS]
    settings = dataclasses.asdict(audit.questions) | {"confidence": folder.state.get("confidence")}
    return {
        "name": name,
        "status": status,
        "words": words,
        "verdict": verdict,
        "max_age": max_age,
        "headlines": HEADLINES,
        "meanings": MEANINGS,
        "period_length": length,
        "periods": periods,
        "charts": {
            q: _chart(words, periods, q, limit if q == "error" else None) for q in questions
        },
        "premises": premises_of(folder),
        "learns": folder.kind == "update",
        "rows": sum(batch.rows for batch in audit.batches),
        "shares": _shares(status),
        "settings": {
            key: _text(value) for key, value in settings.items() if value not in (None, ())
        },
        "version": folder.software["versions"]["jaxcl"],
        "history": folder.history,
        "most_listed": MOST_LISTED,
    }


def _period(words: Wording, answers: Mapping[str, Answer]) -> Period:
    audit, alarm = words.status.audit, words.status.alarm
    first, last = answers["error"].first_task, answers["error"].last_task
    changes = (start for start in audit.version_starts[1:] if first <= start + 1 <= last)
    return Period(
        answers,
        words.dates(first, last),
        str(first) if first == last else f"{first} to {last}",
        int(audit.received[first - 1 : last].sum()),
        int(audit.drawn[first - 1 : last].sum()),
        [str(audit.batches[start].model_id) for start in changes],
        alarm is not None and any(first <= task <= last for task in alarm.tasks),
    )


def _chart(
    words: Wording, periods: Sequence[Period], question: str, limit: float | None
) -> dict[str, Any]:
    """Positions are percentages, so that the marks stretch with the page and the text does not."""
    answers = [period.answers.get(question) for period in periods]
    ends = [end for answer in answers if answer for end in (answer.lower, answer.upper)]
    least, most = min(0, *ends), max(limit or 0, *ends)
    ticks = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(least, most if most > least else 1)

    def height(value: float) -> str:
        return f"{100 * (ticks[-1] - value) / (ticks[-1] - ticks[0]):.2f}%"

    def label(value: float) -> str:
        return f"{100 * value:.4g}%" if words.is_share(question) else f"{value:,.5g}"

    marks = [
        {
            "x": f"{100 * (place + 0.5) / len(periods):.2f}%",
            "period": period,
            "answer": answer,
            "heights": [
                height(v) for v in (answer.lower, answer.upper, answer.estimate) if v is not None
            ],
        }
        for place, (period, answer) in enumerate(zip(periods, answers, strict=True))
        if answer is not None
    ]
    last = periods[-1].answers["error"].last_task
    return {
        "ticks": {height(tick): label(round(tick, 12) + 0.0) for tick in ticks},
        "limit": None if limit is None else height(limit),
        "marks": marks,
        "dates": (words.dates(1, 1), words.dates(last, last)),
    }


def _shares(status: AuditStatus) -> list[list[str]]:
    audit = status.audit
    return [
        [
            name_of(quantity, audit),
            f"{audit.questions.budget.delta * quantity.share(audit.questions):.3g}",
        ]
        for quantity in status.readings.totals
    ]


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {entry}" for key, entry in value.items())
    return ", ".join(value) if isinstance(value, tuple) else str(value)
