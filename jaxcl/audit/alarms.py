"""Whether a limit is proved to be broken, and what would have shown. Batches count from 0."""

from collections.abc import Sequence

import numpy as np

from jaxcl.audit.evidence import Evidence
from jaxcl.audit.quantities import Quantity
from jaxcl.audit.readings import Readings
from jaxcl.audit.requirements import Requirement
from jaxcl.audit.totals import totals_of
from jaxcl.bounds.stratified import Wealth, alarm_levels, strongest_start

LENGTHS = np.unique(np.ceil(1.6 ** np.arange(45)).astype(int))
"""Of the windows that are tried, for a question that rests on several sums."""
MOST_WINDOWS = 8000
"""Times its sums. Past that, only the latest batches are looked at."""
HALVINGS = 12


def is_raised(
    readings: Readings, quantity: Quantity, limit: Requirement, earliest: int = 0
) -> np.ndarray:
    """For each batch: whether some window that ends there is proved to break the limit.

    Only windows that start with `earliest` or later are looked at.
    """
    if _is_one_sum(readings, quantity):
        levels = alarm_levels(*_against(readings, quantity, limit, earliest))
        return levels >= -np.log(readings.each_end(quantity))
    batches, each = len(readings.shares), len(readings.sums_of(quantity))
    kept = max(MOST_WINDOWS // (each * (1 + (batches >= LENGTHS).sum())), readings.questions.recent)
    lasts = np.arange(max(earliest, batches - kept), batches)
    is_broken = _broken_windows(readings, quantity, limit, earliest, lasts)[1].any(-1)
    return np.pad(is_broken, [(0, 0)] * (is_broken.ndim - 1) + [(batches - len(lasts), 0)])


def raised_since(
    readings: Readings, quantity: Quantity, limit: Requirement, last: int, earliest: int = 0
) -> int:
    """The start of the window with the strongest evidence, or of the shortest that proves it."""
    if _is_one_sum(readings, quantity):
        return strongest_start(*_against(readings, quantity, limit, earliest), last)
    firsts, is_broken = _broken_windows(readings, quantity, limit, earliest, np.array([last]))
    return int(firsts[is_broken].max())


def reach(
    readings: Readings,
    evidence: Evidence,
    quantity: Quantity,
    limit: Requirement,
    firsts: Sequence[int],
    last: int,
) -> list[float | None]:
    """For each window, the figure that would probably have raised the alarm, if any would have.

    For one sum, rows are made as bad as they can be, at random, until the expected evidence does.
    """
    questions, starts = readings.questions, np.array(firsts)
    lower, estimates, upper, _ = readings.interval(quantity, starts, 0 * starts + last)
    low, high = questions.range_of(quantity.question)
    if not _is_one_sum(readings, quantity):
        figures = limit.limit + estimates - (lower if limit.is_ceiling else upper)
        return [figure if low <= figure <= high else None for figure in figures.tolist()]
    (start, slope), span = (
        readings.line_of(quantity) or (0, 1),
        quantity.span(questions, evidence.rows),
    )
    rises, design = limit.is_ceiling == (slope > 0), evidence.designs[quantity.name]
    values = np.where(np.isnan(evidence.labels), np.nan, span.high if rises else span.low)
    worst = totals_of(evidence, questions, quantity, values).wealth
    own, allowed, shares = _against(readings, quantity, limit, 0)

    def of_window(first: int, estimate: float) -> float | None:
        window = slice(first, last + 1)
        added = (worst.below if rises else worst.above)[window] - own.below[window]

        def shows(spoiled: float) -> bool:
            mixed = own._replace(
                below=own.below[window] + spoiled * added, rounding=own.rounding[window]
            )
            level = alarm_levels(mixed, allowed[window], shares[window])[-1]
            return bool(level >= -np.log(readings.each_end(quantity)))

        if np.isnan(estimate) or not shows(spoiled := 1.0):
            return None
        for step in 0.5 ** np.arange(1, HALVINGS + 1):
            spoiled -= step * shows(spoiled - step)
        extreme = (design.most if rises else design.least)[window].sum() / design.size[window].sum()
        return float(estimate + spoiled * (start + slope * extreme - estimate))

    return list(map(of_window, firsts, estimates.tolist()))


def _is_one_sum(readings: Readings, quantity: Quantity) -> bool:
    return readings.line_of(quantity) is not None and not readings.questions.single_look


def _against(
    readings: Readings, quantity: Quantity, limit: Requirement, earliest: int
) -> tuple[Wealth, np.ndarray, np.ndarray]:
    """The evidence that a sum, or its negative, is above what each batch is allowed."""
    (start, slope), (evidence, certain, _) = (
        readings.line_of(quantity) or (0, 1),
        readings.totals[quantity],
    )
    allowed = slope * (limit.limit - start) * certain.size
    if limit.is_ceiling != (slope > 0):
        evidence, allowed = evidence._replace(below=evidence.above), -allowed
    return evidence, allowed, readings.shares * (np.arange(len(readings.shares)) >= earliest)


def _broken_windows(
    readings: Readings, quantity: Quantity, limit: Requirement, earliest: int, lasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the `lasts`: some starts, and which of those windows break the limit."""
    lengths = LENGTHS[: np.searchsorted(LENGTHS, len(readings.shares)) + 1]
    firsts = np.maximum(lasts[:, None] + 1 - lengths, earliest)
    lower, _, upper, _ = readings.interval(quantity, firsts.ravel(), lasts.repeat(len(lengths)))
    best = lower if limit.is_ceiling else upper
    is_broken = ~limit.allows(best) & ~np.isnan(best)
    return firsts, is_broken.reshape(*best.shape[:-1], *firsts.shape)
