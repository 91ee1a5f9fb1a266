"""A stratified audit's findings in plain words, for the terminal and for the page."""

import math
from decimal import Context, Decimal

from jaxcl.audit.questions import Questions
from jaxcl.audit.statements import Answer, Verdict
from jaxcl.audit.status import AuditStatus
from jaxcl.bounds.certificate import (
    SIGNIFICANT_DIGITS,
    format_confidence,
    format_lower,
    format_upper,
)
from jaxcl.bounds.premises import UPDATE
from jaxcl.report.baseline import baseline_sentence

HEADLINES = {"good": "Proved good", "bad": "Proved bad", "undecided": "Undecided"}
ENOUGH_FOR_ESTIMATES = 0.9


def is_share_of_rows(question: str, is_regression: bool) -> bool:
    return not is_regression and question != "cost"


def figure(value: float | None, is_share: bool) -> str:
    """An estimate, to the nearest figure."""
    if value is None:
        return "unknown"
    rounded = Context(SIGNIFICANT_DIGITS).create_decimal(Decimal(round(value, 15) + 0.0))
    return f"{rounded.scaleb(2):,f}%" if is_share else f"{rounded:,f}"


def batches_of(answer: Answer) -> str:
    first, last = answer.first_task, answer.last_task
    return f"batch {first}" if first == last else f"batches {first} to {last}"


class Wording:
    def __init__(self, status: AuditStatus) -> None:
        self.status, self.batches = status, status.audit.batches
        self.questions: Questions = status.audit.questions
        self._is_all_labelled = status.audit.received == [batch.rows for batch in self.batches]
        self.error = "error rate"
        if self.questions.is_regression:
            self.error = f"mean {self.questions.loss} error (capped at {self.questions.largest:g})"

    def is_share(self, question: str = "error") -> bool:
        return is_share_of_rows(question, self.questions.is_regression)

    def limit(self, value: float) -> str:
        return f"{100 * value:.10g}%" if self.is_share() else f"{value:.10g}"

    def estimate(self, answer: Answer) -> str:
        return figure(answer.estimate, self.is_share(answer.question))

    def ends(self, answer: Answer) -> str:
        is_share = self.is_share(answer.question)
        window = slice(answer.first_task - 1, answer.last_task)
        if answer.lower == answer.upper or self._is_all_labelled[window].all():
            return "exact"
        return f"{format_lower(answer.lower, is_share)} to {format_upper(answer.upper, is_share)}"

    def title(self, question: str) -> str:
        positive, error = self.questions.positive, "error" if self.is_share() else "loss"
        titles = {
            "error": self.error,
            "cost": "cost of mistakes, per row",
            "precision": f"precision of “{positive}”",
            "recall": f"recall of “{positive}”",
            "challenger": f"challenger's {error} less the model's",
        }
        column, _, value = question.partition("=")
        return titles.get(question, f"{error} where {column} is “{value}”")

    def dates(self, first: int, last: int) -> str:
        earliest, latest = self.batches[first - 1].date, self.batches[last - 1].date
        return earliest if earliest == latest else f"{earliest} to {latest}"

    def span(self, answer: Answer) -> str:
        return f"{batches_of(answer)} ({self.dates(answer.first_task, answer.last_task)})"

    def recent_figure(self) -> str:
        if (error := self.status.recent_answers.get("error")) is None:
            return "No label has been recorded yet, so nothing is known."
        about = f"Over {self.span(error)}, the {self.error} on all {error.rows:,} rows"
        if (ends := self.ends(error)) == "exact":
            return f"{about} is {self.estimate(error)}. Every row was labelled."
        between = ends.replace(" to ", " and ")
        if error.estimate is None:
            return f"{about} is between {between}."
        return f"{about} is about {self.estimate(error)}, and is between {between}."

    def verdict(self, verdict: Verdict, max_age: float | None = None) -> str:
        limit, status = self.limit(verdict.max_risk), self.status
        if verdict.outcome == "good":
            return f"The recent {self.error} is proved to be at most the limit of {limit}."
        if verdict.outcome == "bad":
            if status.recent_answers["error"].lower > verdict.max_risk:
                return f"The recent {self.error} is proved to be above the limit of {limit}."
            return f"In the latest batches, the {self.error} is proved above the limit of {limit}."
        if verdict.stale:
            remedy = f" Record the {verdict.labels_needed or 0:,} labels that wait."
            remedy *= verdict.labels_needed is not None
            if stale := status.recency.why_stale(max_age):
                remedy = f" {stale}{remedy}"
            return f"There is too little recent evidence to judge the limit of {limit}.{remedy}"
        return f"The recent {self.error} may be on either side of the limit of {limit}. " + (
            self._remedy(verdict.labels_needed)
        )

    def _remedy(self, needed: int | None) -> str:
        status, error = self.status, self.status.recent_answers["error"]
        assert status.recent is not None
        window = slice(error.first_task - 1, error.last_task)
        missing = int((status.audit.drawn - status.audit.received)[window].sum())
        # `update` learns from a batch once, and takes no label afterwards.
        advice = (
            "label every row of later batches"
            if status.recent.origin == UPDATE
            else "record those first"
        )
        first = f"Missing labels ({missing:,}) count as badly as they could: {advice}. "
        first *= missing > 0
        weights = self.questions.weights
        if (focus := max(weights, key=weights.__getitem__)) != "error":
            first += f"Most labels go to the question of the {focus}, which is in focus. "
        if needed is None or needed + status.recent.samples > error.rows:
            return f"{first}At this estimate, it may take a label for every row to settle it."
        rounded = int(float(f"{needed:.2g}"))
        remedy = f"{first}If the estimate stays, about {rounded:,} more labels would settle it"
        if status.recent.tasks < self.questions.recent:
            return f"{remedy}."
        each = math.ceil((needed + status.recent.samples) / status.recent.tasks)
        return f"{remedy}: label {each:,} rows in each of the next {status.recent.tasks:,} batches."

    def alarm(self) -> str:
        if (alarm := self.status.alarm) is None:
            return ""
        limit = self.limit(alarm.threshold)
        if not alarm.tasks:
            return f"The alarm, set at {limit}, has not been raised."
        last = alarm.tasks[-1]
        when = f"batch {last} ({self.dates(last, last)})"
        if alarm.since is None:
            return f"The alarm, set at {limit}, is not raised now. It last stood after {when}."
        return (
            f"ALARM: over a run of batches up to {when}, the {self.error} is proved to be above "
            f"{limit}. The evidence is strongest from batch {alarm.since} "
            f"({self.dates(alarm.since, alarm.since)}) on."
        )

    def challenger(self) -> str:
        if (answer := self.status.answers.get("challenger")) is None:
            return ""
        finding = "neither is proved better yet"
        if answer.upper < 0 or answer.lower > 0:
            finding = f"the challenger is proved {'better' if answer.upper < 0 else 'worse'}"
        elif answer.lower == answer.upper:
            finding = "the two models tie exactly"
        return f"Model against challenger, over {self.span(answer)}: {finding}."

    def end_of_evidence(self) -> str:
        later, end = self.status.pending, len(self.batches) - self.status.pending
        if not (later and end):
            return ""
        rest = "1 later batch is" if later == 1 else f"{later:,} later batches are"
        return f"The evidence ends with batch {end} ({self.dates(end, end)}). {rest} not in it."

    def labels(self) -> str:
        counts = self.status.labels
        parts = {
            "waiting": counts.waiting,
            "given up": counts.given_up,
            "corrected": counts.corrected,
            "ignored, since their rows were not drawn": counts.ignored,
        }
        rest = "".join(f"; {count:,} {name}" for name, count in parts.items() if count)
        summary = f"Labels: {counts.received:,} received of {counts.drawn:,} asked for{rest}."
        return f"{summary} {self.doubt_of_estimates()}".rstrip()

    def doubt_of_estimates(self) -> str:
        """A missing label's row is estimated from the model's confidence, which may be far off."""
        audit, end = self.status.audit, len(self.batches) - self.status.pending
        if audit.received[:end].sum() >= ENOUGH_FOR_ESTIMATES * audit.drawn[:end].sum():
            return ""
        return "With so many labels missing, trust the ranges, and not the estimates."

    def baseline(self) -> str:
        return baseline_sentence(self.status.baseline, self.is_share())

    def confidence(self) -> str:
        return format_confidence(self.questions.delta)
