"""How soon an alarm catches a rise in the error, by simulating the audit."""

import bisect
import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from jaxcl.audit.alarms import is_raised
from jaxcl.audit.evidence import LABELS_THAT_CALIBRATE, Evidence, draw_batch, plan_batch
from jaxcl.audit.options import BatchOptions, given_for
from jaxcl.audit.planner import Plan, typical_batch, wrong_labels
from jaxcl.audit.quantities import Rows, loss_of
from jaxcl.audit.questions import Questions
from jaxcl.audit.readings import ERROR, Readings
from jaxcl.audit.requirements import Requirement
from jaxcl.audit.stratified import Stratified
from jaxcl.audit.totals import totals_of
from jaxcl.bounds.premises import SUBSET
from jaxcl.errors import InputError, require_count
from jaxcl.options import checked
from jaxcl.tables.table_file import TableSource

PLACES = {"anywhere": (0, 1), "doubtful": (0.5, 1), "confident": (0, 0.5)}
"""Where the new errors fall, among the right rows in order of their doubt."""
RUNS, FEWEST_ROWS, ROWS_A_LABEL = 49, 1000, 10
LONGEST_WAIT = 365
STEP = 1.1


class Rise(NamedTuple):
    """With `labelled` rows a batch, half of such rises raise the alarm within `delay` batches."""

    new_errors: str
    """`anywhere`, or only in the more `doubtful` or the more `confident` half of the rows."""
    labelled: int | None
    """`None` if not even a label for every row would do."""
    delay: int | None
    """`None` if it is over a year, or over the time allowed."""


@checked(BatchOptions, Questions)
def time_to_alarm(
    predictions: TableSource,
    rise_to: float,
    *,
    within: int | None = None,
    labelled: int | None = None,
    label: str | None = None,
    **options: Any,
) -> Plan[Rise]:
    """Plans an alarm on the error. The options are those of `sample`.

    For another question than the error, give `labels_needed` a slack of the fall that you must
    notice, and read its figure for a recent window.

    Args:
        predictions: a typical batch from before the rise.
        rise_to: the error after it.
        within: finds the labels a batch that catch it in so many batches.
        labelled: or finds how long it takes with so many labels a batch.
        label: as for `labels_needed`.
    """
    asked = Stratified().accepted(Questions(**given_for(Questions, options)), SUBSET)
    asked.require_risk("`rise_to`", rise_to)
    limits = [r.limit for r in asked.requirements() if r.question == "error" and r.is_ceiling]
    threshold = min([*limits, math.inf if asked.alarm_above is None else asked.alarm_above])
    if asked.single_look or not threshold < rise_to:
        raise InputError("to plan an alarm, give an `alarm_above` that is below `rise_to`.")
    if (within is None) == (labelled is None):
        raise InputError("give either `within`, a number of batches, or `labelled`.")
    require_count("within", LONGEST_WAIT if within is None else within, maximum=LONGEST_WAIT)
    require_count("labelled", 1 if labelled is None else labelled)
    chosen = BatchOptions(**given_for(BatchOptions, options))
    _, rows, labels = typical_batch(predictions, asked, chosen, label)
    if (before := loss_of(asked, rows["prediction"], labels).mean()) >= threshold:
        raise InputError(
            f"this batch's error, {before:.3g}, is past the alarm's threshold already."
        )
    sizes = sorted(
        {*(math.ceil(STEP**k) for k in range(int(math.log(len(labels), STEP)))), len(labels)}
    )

    def planned(place: str) -> Rise:
        world = _World(asked, rows, labels, Requirement("error", "<=", threshold), rise_to, place)
        if within is None:
            return Rise(place, labelled, world.delay(min(labelled or 1, len(labels)), LONGEST_WAIT))
        # From below, since many labels take long to simulate.
        tried = (at for at in range(0, len(sizes), 8) if world.delay(sizes[at], within))
        top = next(tried, len(sizes))
        at = bisect.bisect_left(
            sizes, True, max(top - 8, 0), top, key=lambda size: bool(world.delay(size, within))
        )
        return Rise(
            place, *((sizes[at], world.delay(sizes[at], within)) if sizes[at:] else (None, None))
        )

    return Plan(map(planned, PLACES if np.ptp(rows["doubt"]) else ["anywhere"]))


@dataclasses.dataclass(frozen=True)
class _World:
    questions: Questions
    rows: Rows
    labels: np.ndarray
    limit: Requirement
    after: float
    place: str

    def delay(self, labelled: int, longest: int) -> int | None:
        """The median. Batches are cut down to where their size no longer matters."""
        questions, random = self.questions, np.random.default_rng(0)
        size = min(max(FEWEST_ROWS, ROWS_A_LABEL * labelled), len(self.labels))
        evidence, (worst, chances) = Evidence.empty((RUNS,)), self._spoiling()

        def with_batch(count: int, has_risen: bool) -> Evidence:
            kept = random.choice(len(self.labels), size, replace=False)
            rows = {name: column[kept] for name, column in self.rows.items()}
            drawn = draw_batch(evidence, plan_batch(evidence, questions, rows, count), random)
            own = kept[drawn.rows]
            is_spoiled = has_risen & (random.random(own.shape) < chances[own])
            labels = np.where(is_spoiled, worst[own], self.labels[own])
            return drawn.evidence.with_labels(slice(evidence.edges[-1], None), labels)

        # The first batch sets the rates, and a quiet past teaches the guesses.
        evidence = with_batch(labelled, False)
        while evidence.edges[-1] < LABELS_THAT_CALIBRATE and evidence.batches < 4:
            evidence = with_batch(size, False)
        quiet = evidence.batches
        for waited in range(1, longest + 1):
            evidence = with_batch(labelled, True)
            if waited == longest or (waited > 4 and waited.bit_count() == 1):
                readings = Readings(
                    questions, evidence.shares, {ERROR: totals_of(evidence, questions, ERROR)}
                )
                raised = is_raised(readings, ERROR, self.limit, quiet)[:, quiet:]
                if (is_caught := np.logical_or.accumulate(raised, 1).mean(0) > 0.5).any():
                    return int(is_caught.argmax()) + 1
        return None

    def _spoiling(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's worst label, and its chance of getting it."""
        questions, predictions = self.questions, self.rows["prediction"]
        far = np.nan_to_num(predictions) + 2 * questions.largest ** (1 / questions.power)
        worst = far if questions.is_regression else wrong_labels(self.rows)
        room = questions.largest - loss_of(questions, predictions, self.labels)
        needed, order = (
            room.sum() - (questions.largest - self.after) * len(room),
            self.rows["doubt"].argsort(),
        )
        # A rise too large for half of the rows takes as many as it needs.
        start, end = PLACES[self.place]
        extent, ranks = max(end - start, needed / room.sum()), np.empty(len(room))
        ranks[order] = room[order].cumsum() / room.sum()
        is_open = ranks <= extent + 1e-9 if start == 0 else ranks > 1 - extent
        return worst, is_open * min(needed / max((room * is_open).sum(), needed), 1)
