"""From an audit's answers and its requirements: the verdict, and the alarms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcl.audit import alarms
from jaxcl.audit.batches import MOST_SEGMENTS
from jaxcl.audit.quantities import Quantity
from jaxcl.audit.questions import OF_CLASSES
from jaxcl.audit.readings import ERROR, Readings
from jaxcl.audit.requirements import Requirement
from jaxcl.audit.state import Audit
from jaxcl.audit.statements import Alarm, Answer, Check

BETTER_THAN_NOTHING = Requirement("gain", ">", 0.0)
WEEK = 7


def name_of(quantity: Quantity, audit: Audit) -> str:
    if not quantity.is_segment:
        return audit.questions.main if quantity == ERROR else quantity.name
    column, values = audit.questions.segment[quantity.column], audit.levels[quantity.column]
    return f"{column}={values[quantity.level]}"


def implies_gain(required: Sequence[Requirement], is_constant: bool) -> bool:
    """Whether these leave a constant prediction to be ruled out.

    A screen that must find most cases may rightly make more mistakes than one that finds none.
    """
    asked = {each.question for each in required}
    is_ruled_out = not asked.isdisjoint({"f1", *OF_CLASSES}) or asked > {"recall"}
    return "gain" not in asked and (is_constant or not is_ruled_out)


class Judge(NamedTuple):
    audit: Audit
    readings: Readings
    recent: Mapping[str, Answer]
    stop: int | None
    """Batches from here on are left out."""

    def checks(self, required: Sequence[Requirement]) -> list[Check]:
        """Of these requirements, and of being better than doing nothing where that is implied."""
        found = [self._check(each) for each in self._spelled_out(required, self.recent)]
        if "gain" in self.audit.questions.weights and implies_gain(required, self._is_constant):
            found.append(self._check(BETTER_THAN_NOTHING, watched=False))
        return found

    def alarms(self, required: Sequence[Requirement], end: int, earliest: int) -> list[Alarm]:
        """With `end` batches of evidence, of which those before `earliest` say nothing."""
        limits = self._spelled_out(required, self._quantities)
        return [self._alarm(limit, end, earliest) for limit in limits]

    @property
    def _is_constant(self) -> bool:
        """Whether every recent prediction is of the usual class, or every one of another."""
        if (gain := self.recent.get("gain")) is None:
            return False
        rival, unusual = self.readings.rivals[:, gain.first_task - 1 : gain.last_task].sum(1)
        return bool(unusual == 0 or rival == gain.rows)

    @property
    def _quantities(self) -> dict[str, Quantity]:
        return {name_of(each, self.audit): each for each in self.readings.asked}

    def _spelled_out(
        self, required: Sequence[Requirement], names: Iterable[str]
    ) -> list[Requirement]:
        """One for each value of a segment's column, where none is named."""
        questions, found = self.audit.questions, list[Requirement]()
        for each in required:
            columns = questions.segment if each.question == "segment" else [each.question]
            starts = tuple(f"{column}=" for column in columns if column in questions.segment)
            is_own = each.question != "segment" and each.question in questions.answered
            values = [] if is_own else [name for name in names if name.startswith(starts)]
            found += [each._replace(question=name) for name in values] or [each]
            # A full column may have had more values, which no sum covers.
            levels = zip(questions.segment, self.audit.levels, strict=True)
            is_full = any(name in columns and len(own) == MOST_SEGMENTS for name, own in levels)
            found += [each] * (is_full and not is_own)
        return list(dict.fromkeys(found))

    def _check(self, limit: Requirement, watched: bool = True) -> Check:
        """`bad` overrules a good recent mean, if the limit is broken from some recent batch on."""
        if (answer := self.recent.get(limit.question)) is None:
            return Check(*limit, "undecided")
        is_bad = limit.is_broken(answer)
        if watched and not is_bad:
            given = self.readings, self._quantities[limit.question], limit, answer.first_task - 1
            is_bad = bool(alarms.is_raised(*given)[answer.last_task - 1 : self.stop].any())
        if is_bad or limit.is_met(answer):
            return Check(*limit, "bad" if is_bad else "good")
        labels = int(self.audit.received[answer.first_task - 1 : answer.last_task].sum())
        return Check(*limit, "undecided", _labels_needed(answer, labels, limit.limit))

    def _alarm(self, limit: Requirement, end: int, earliest: int) -> Alarm:
        about = limit.question, limit.sign
        if (quantity := self._quantities.get(limit.question)) is None:
            return Alarm(limit.limit, False, None, [], *about, {})
        raised = alarms.is_raised(self.readings, quantity, limit, earliest)[: self.stop]
        if (tasks := (np.flatnonzero(raised) + 1).tolist()) and tasks[-1] >= end:
            since = alarms.raised_since(self.readings, quantity, limit, tasks[-1] - 1, earliest)
            return Alarm(limit.limit, True, since + 1, tasks, *about, {})
        reach = {}
        if end > earliest:
            longest = end + 1 - self.recent[self.audit.questions.main].first_task
            lengths = sorted({min(WEEK, longest), longest})
            given = self.readings, self.audit.evidence, quantity, limit
            figures = alarms.reach(*given, [end - length for length in lengths], end - 1)
            reach = dict(zip(lengths, figures, strict=True))
        return Alarm(limit.limit, False, None, tasks, *about, reach)


def _labels_needed(answer: Answer, labels: int, limit: float) -> int | None:
    """If the estimate stays, and the interval narrows as 1/√labels."""
    estimate = answer.estimate
    if not labels or estimate is None or abs(limit - estimate) < 1e-9 * abs(limit) + 1e-30:
        return None
    end = answer.upper if estimate < limit else answer.lower
    return max(math.ceil(labels * ((end - estimate) / (limit - estimate)) ** 2) - labels, 1)
