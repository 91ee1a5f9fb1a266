"""When an audit's batches happened: which are the recent ones, and whether they still are.

Times are in days since 1970, in UTC, or else in the units of a table's own column of numbers.
"""

import datetime
import math
import re
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import NamedTuple

import numpy as np

from jaxcl.errors import InputError

DAY_OR_MONTH = re.compile(r"\d{4}-\d\d(-\d\d)?")
MICROSECONDS_A_DAY = 86_400e6
WEEK, MONTH, QUARTER = 7, 31, 92
GAPS_THAT_SET_THE_PACE = 8


class Recency(NamedTuple):
    """What a gate must know of the evidence's dates."""

    days: tuple[int, ...] = ()
    """Of the newest batch in the evidence, and of those that wait for their labels."""
    patience: int = WEEK
    """The longest time without a batch that the folder's own pace explains."""
    claimed: float = -math.inf
    """When the newest batch says that it began, which may be after it was given."""
    too_late: int | None = None
    """A task that counts as recent, though it came after a whole window of later ones."""

    @property
    def date(self) -> str | None:
        return _as_date(self.days[0]) if self.days else None

    def why_stale(self, max_age: float | None = None) -> str | None:
        """A sentence, unless the evidence is recent today."""
        if max_age is not None and not (isinstance(max_age, Real) and max_age >= 0):
            raise InputError(f"max_age must be a number of days, from 0 on, not {max_age!r}.")
        if not self.days or max_age == math.inf:
            return None
        if self.too_late is not None:
            return f"Task {self.too_late} counts as recent, but is older than the tasks before it."
        day = today()
        # Somewhere it is tomorrow already.
        if self.claimed >= day + 2:
            return f"The evidence is dated {_as_date(self.claimed)}, which is in the future."
        age = f"The evidence ends on {self.date}, {day - self.days[0]:,} days ago"
        if max_age is not None:
            is_old = day - self.days[0] > max_age
            return f"{age}, and {max_age:g} are allowed." if is_old else None
        if (pause := int(np.diff([*self.days, day]).max())) > self.patience:
            return (
                f"{age}. No batch came for {pause:,} days, and this folder's pace explains at most "
                f"{self.patience}."
            )
        if (wait := day - min(self.days[1:], default=day)) > QUARTER:
            return f"{age}. A later batch has waited {wait:,} days, and {QUARTER} are allowed."
        return None


class Timeline(NamedTuple):
    """Each array has an entry for every batch or window, with those that wait for labels."""

    starts: np.ndarray
    ends: np.ndarray
    given: np.ndarray
    """When jaxcl got it."""
    calls: np.ndarray
    """Which command brought it."""
    is_calendar: bool
    recent: int

    def first_recent(self, end: int) -> int:
        """Where the recent window of the first `end` tasks begins, from 0.

        A late task takes no other's place, and a pause longer than the window ends the past.
        It goes by dates alone, and every start has its share of δ.
        """
        tasks = self._in_order(end)[-self.recent :]
        gaps = np.diff(self._days[tasks])
        usual = np.diff(self._days[self._in_order(len(self.given))])[-2 * self.recent :]
        if len(gaps):
            pace = statistics.median_low(usual.tolist()) if len(usual) > 1 else min(usual[0], MONTH)
            pauses = np.flatnonzero(gaps > max(WEEK, max(self.recent, 2) * max(pace, 1)))
            tasks = tasks[pauses.max(initial=-1) + 1 :]
        return int(tasks[0])

    def opening(self, end: int) -> float:
        """The time before which a row is older than that whole window."""
        return float(self._past(self.starts)[self.first_recent(end)])

    def recency(self, end: int) -> Recency:
        if not end:
            return Recency()
        in_order, first = self._in_order(end), self.first_recent(end)
        late = np.setdiff1d(np.arange(first, end), in_order).tolist()
        too_late = next((t + 1 for t in late[::-1] if self.ends[t] < self._opening_then(t)), None)
        newest = in_order[-1]
        days = self._days[[newest, *range(end, len(self.given))]]
        claimed = float(self.starts[newest]) if self.is_calendar else -math.inf
        return Recency(tuple(days.tolist()), self._patience, claimed, too_late)

    def _opening_then(self, task: int) -> float:
        arrays = {name: getattr(self, name)[:task] for name in ("starts", "ends", "given", "calls")}
        return self._replace(**arrays).opening(task)

    def _past(self, times: np.ndarray) -> np.ndarray:
        """Nothing happened after it was given, so a mistyped year never keeps a gate open."""
        is_ahead = self.is_calendar & (times > self.given + 1)  # A day for the time zones.
        return np.where(is_ahead, np.floor(self.given), times)

    def _in_order(self, end: int) -> np.ndarray:
        ends = self._past(self.ends)[:end]
        return np.flatnonzero(ends == np.maximum.accumulate(ends))

    @property
    def _days(self) -> np.ndarray:
        return np.floor(self._past(self.ends) if self.is_calendar else self.given).astype(int)

    @property
    def _patience(self) -> int:
        """Two usual gaps, and at least a week. One call of `update` may bring many windows."""
        tasks = self._in_order(len(self.given))
        ends_a_call = np.diff(self.calls[tasks], append=-1) != 0
        paces = [_pace(self._days[tasks]), _pace(self._days[tasks[ends_a_call]])]
        length = self.ends[tasks[-1]] - self.starts[tasks[-1]] + 1 if self.is_calendar else 1
        pace = max(max(paces) or WEEK, min(int(length), MONTH))
        return max(2 * pace, WEEK)


def today() -> int:
    return (datetime.datetime.now(datetime.UTC).date() - datetime.date(1970, 1, 1)).days


def now() -> float:
    return time.time() * 1e6 / MICROSECONDS_A_DAY


def date_of(date: str | datetime.date | None) -> str:
    """A batch's day or month. By default today, in UTC."""
    date = date or datetime.datetime.now(datetime.UTC)
    text = date.isoformat()[:10] if isinstance(date, datetime.date) else str(date)
    with suppress(ValueError):
        if DAY_OR_MONTH.fullmatch(text) and datetime.date.fromisoformat(f"{text}-01"[:10]):
            return text
    raise InputError(f"`date` {text[:40]!r} is not a day or a month, as in 2026-03-05 or 2026-03.")


def days_of(date: str) -> tuple[float, float]:
    """The first and the last of a day or a month."""
    period = np.datetime64(date)
    following = period + np.array(1, f"m8[{np.datetime_data(period.dtype)[0]}]")
    start, after = np.array([period, following], "datetime64[D]").astype(float).tolist()
    return start, after - 1


def times_of(names: Sequence[str]) -> tuple[np.ndarray, bool]:
    """The times that windows are named after, and whether they are dates."""
    try:
        return np.array(names, float), False
    except ValueError:
        return np.array(names, "datetime64[us]").astype(np.int64) / MICROSECONDS_A_DAY, True


def last_but_strays(times: np.ndarray) -> float:
    """Of sorted times. A few that lie far beyond the rest do not make old rows recent."""
    few = len(times) // 10
    early, late = times[few], times[-1 - few]
    return float(times[times <= late + (late - early) / 2][-1])


def _pace(days: np.ndarray) -> int:
    """The usual gap, or 0 if there is none. A single one may be a pause."""
    gaps = np.diff(np.unique(days))[-GAPS_THAT_SET_THE_PACE:].tolist() or [0]
    return min(statistics.median_low(gaps), QUARTER if len(gaps) > 1 else MONTH)


def _as_date(day: float) -> str:
    return str(np.datetime64(math.floor(day), "D"))
