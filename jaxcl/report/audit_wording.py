"""A stratified audit's findings in plain words, for the terminal and for the page."""

import math

from jaxcl.audit.questions import Questions, unit_of_question
from jaxcl.audit.statements import Answer, Verdict
from jaxcl.audit.status import AuditStatus
from jaxcl.bounds.premises import UPDATE
from jaxcl.bounds.rounding import format_confidence, format_limit
from jaxcl.bounds.statement import ends_of
from jaxcl.report.document import Cell, Finding, sentences

HEADLINES = {"good": "Proved good", "bad": "Proved bad", "undecided": "Undecided"}
ENOUGH_FOR_ESTIMATES = 0.9


def batches_of(answer: Answer) -> str:
    first, last = answer.first_task, answer.last_task
    return f"batch {first}" if first == last else f"batches {first} to {last}"


class Wording:
    def __init__(self, status: AuditStatus) -> None:
        self.status, self.batches = status, status.audit.batches
        self.questions: Questions = status.audit.questions
        self._is_all_labelled = status.audit.received == [batch.rows for batch in self.batches]
        self.error = self.questions.in_words("error")
        self.unit = unit_of_question("error", self.questions.is_regression)

    def confidence(self) -> str:
        return format_confidence(self.questions.delta)

    def cell(self, answer: Answer | None) -> Cell:
        """The estimate, with its range."""
        if answer is None:
            return Cell("no rows")
        lower, estimate, upper = answer.rounded()
        ends = "exact" if self._is_exact(answer) else f"{lower} to {upper}"
        return Cell(estimate or "unknown", ends)

    def _is_exact(self, answer: Answer) -> bool:
        window = slice(answer.first_task - 1, answer.last_task)
        return answer.lower == answer.upper or bool(self._is_all_labelled[window].all())

    def date(self, task: int) -> str:
        return self.batches[task - 1].date

    def dates(self, answer: Answer) -> str:
        earliest, latest = self.date(answer.first_task), self.date(answer.last_task)
        return earliest if earliest == latest else f"{earliest} to {latest}"

    def _span(self, answer: Answer) -> str:
        return f"{batches_of(answer)} ({self.dates(answer)})"

    def opening(self, verdict: Verdict | None, max_age: float | None) -> Finding:
        """The verdict, if there is a limit, and the recent error."""
        facts = sentences(self._recent_figure(), self._end_of_evidence(), self._doubt())
        if verdict is None:
            return Finding(facts)
        said = sentences(self._verdict(verdict, max_age), facts)
        return Finding(said, verdict.outcome, HEADLINES[verdict.outcome])

    def _recent_figure(self) -> str:
        if (error := self.status.recent_answers.get("error")) is None:
            return "No label has been recorded yet, so nothing is known."
        about = f"Over {self._span(error)}, the {self.error} on all {error.rows:,} rows"
        estimate, ends = self.cell(error).text, ends_of(error)
        if self._is_exact(error):
            return f"{about} is {estimate}. Every row was labelled."
        if error.estimate is None:
            return f"{about} is {ends}."
        return f"{about} is about {estimate}, and is {ends}."

    def _verdict(self, verdict: Verdict, max_age: float | None) -> str:
        limit, status = format_limit(verdict.max_risk, self.unit), self.status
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

    def alarm(self) -> Finding | str | None:
        if (alarm := self.status.alarm) is None:
            return None
        limit = format_limit(alarm.threshold, self.unit)
        if not alarm.tasks:
            return f"The alarm, set at {limit}, has not been raised."
        when = f"batch {alarm.tasks[-1]} ({self.date(alarm.tasks[-1])})"
        if alarm.since is None:
            return f"The alarm, set at {limit}, is not raised now. It last stood after {when}."
        return Finding(
            f"ALARM: over a run of batches up to {when}, the {self.error} is proved to be above "
            f"{limit}. The evidence is strongest from batch {alarm.since} "
            f"({self.date(alarm.since)}) on.",
            "bad",
        )

    def challenger(self) -> Finding | None:
        if (answer := self.status.answers.get("challenger")) is None:
            return None
        finding = "neither is proved better yet"
        if answer.proves_below(0):
            finding = "the challenger is proved better"
        elif answer.proves_above(0):
            finding = "the challenger is proved worse"
        elif answer.lower == answer.upper:
            finding = "the two models tie exactly"
        return Finding(f"Model against challenger, over {self._span(answer)}: {finding}.")

    def labels(self) -> str:
        counts = self.status.labels
        parts = {
            "waiting": counts.waiting,
            "given up": counts.given_up,
            "corrected": counts.corrected,
            "ignored, since their rows were not drawn": counts.ignored,
        }
        rest = "".join(f"; {count:,} {name}" for name, count in parts.items() if count)
        return f"Labels: {counts.received:,} received of {counts.drawn:,} asked for{rest}."

    def _end_of_evidence(self) -> str:
        later, end = self.status.pending, len(self.batches) - self.status.pending
        if not (later and end):
            return ""
        rest = "1 later batch is" if later == 1 else f"{later:,} later batches are"
        return f"The evidence ends with batch {end} ({self.date(end)}). {rest} not in it."

    def _doubt(self) -> str:
        """A missing label's row is estimated from the model's confidence, which may be far off."""
        audit, end = self.status.audit, len(self.batches) - self.status.pending
        if audit.received[:end].sum() >= ENOUGH_FOR_ESTIMATES * audit.drawn[:end].sum():
            return ""
        return "With so many labels missing, trust the ranges, and not the estimates."
