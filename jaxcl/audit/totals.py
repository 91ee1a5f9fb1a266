"""What the evidence says of one sum."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcl.audit.evidence import Evidence, SumDesign
from jaxcl.audit.quantities import Quantity, Span
from jaxcl.audit.questions import Questions
from jaxcl.bounds.single_look import before_each, by_betting, learning_estimates, most_ones
from jaxcl.bounds.stratified import Draws, Wealth, sum_bounds, wealth

FOR_MISSING_LABELS = 0.1
"""A single look's share of δ for the bound that can do without some labels."""

Ends = tuple[np.ndarray, np.ndarray]


class Interval(NamedTuple):
    """For each window. All three figures are NaN if it has no row that the question counts."""

    lower: np.ndarray
    estimate: np.ndarray
    upper: np.ndarray
    size: np.ndarray


class Totals(NamedTuple):
    """One sum, batch by batch."""

    wealth: Wealth
    certain: Interval
    """What the ranges and the labels in hand show without any chance, around the estimate."""
    look: Callable[[float], Ends] | None = None
    """For a single look: both ends, from the δ of each."""


def totals_of(
    evidence: Evidence, questions: Questions, quantity: Quantity, values: np.ndarray | None = None
) -> Totals:
    """`values` stand in for those that the labels give."""
    design, starts, chances = evidence.designs[quantity.name], evidence.edges[:-1], evidence.chances
    span = quantity.span(questions, evidence.rows)
    values = (
        quantity.values(questions, evidence.rows, evidence.labels) if values is None else values
    )
    waits = np.isnan(values)
    lowest, highest, likely = (
        np.where(waits, stand_in, values) for stand_in in (span.low, span.high, design.drawn_guess)
    )
    surprises = [each - design.drawn_guess for each in (lowest, highest, likely)]
    if questions.single_look:
        # Each draw estimates the whole sum, and so stands for an equal part of it.
        rest, parts = 1 - before_each(chances), chances.shape[-1]
        found = [design.guess + before_each(each) + each * rest / chances for each in surprises]
        low, high, estimate = (each.clip(design.bottom, design.top) / parts for each in found)
        guess, bottom, top = (each / parts for each in design[:3])
        draws = Draws(low, high, guess, bottom, top, np.zeros_like(waits))
    else:
        low, high, estimate = (design.guess + each / chances for each in surprises)
        draws = Draws(low, high, design.guess, design.bottom, design.top, (chances == 1) & ~waits)

    def by_batch(each: np.ndarray) -> np.ndarray:
        return np.add.reduceat(each, starts, -1)

    least = design.least + by_batch(lowest - span.low)
    most = design.most - by_batch(span.high - highest)
    totals = Totals(
        wealth(draws, starts, np.where(design.scale > 0, design.scale, 1)),
        Interval(least, by_batch(estimate), most, design.size),
    )
    if not questions.single_look:
        return totals
    is_count = quantity.question == "error" and not (questions.loss_range or questions.grade_range)
    if is_count and evidence.rows["even"].all():
        return _counted(totals, lowest, highest)
    return _with_bets(totals, design, span, values, chances)


def _counted(totals: Totals, lowest: np.ndarray, highest: np.ndarray) -> Totals:
    """A simple random sample of zeros and ones."""
    rows, drawn = int(totals.certain.size.flat[0]), lowest.shape[-1]

    @functools.cache
    def look(delta: float) -> Ends:
        most = np.vectorize(lambda ones: most_ones(int(ones), drawn, rows, delta), otypes=[float])
        return rows - most(drawn - lowest.sum(-1, keepdims=True)), most(
            highest.sum(-1, keepdims=True)
        )

    is_whole = (lowest == highest).all(-1, keepdims=True)
    estimate = np.where(is_whole, rows * lowest.mean(-1, keepdims=True), totals.certain.estimate)
    return Totals(totals.wealth, totals.certain._replace(estimate=estimate), look)


def _with_bets(
    totals: Totals, design: SumDesign, span: Span, values: np.ndarray, chances: np.ndarray
) -> Totals:
    """Bets that learn from draw to draw need every label."""
    widths, is_whole = span.high - span.low, ~np.isnan(values).any(-1, keepdims=True)
    places, hints = (
        np.nan_to_num((each - span.low) / np.where(widths > 0, widths, 1)).clip(0, 1)
        for each in (values, design.drawn_guess)
    )
    room, reach = design.most - design.least, design.top - design.guess
    estimates = learning_estimates(
        places, hints, widths, chances, (room, design.guess - design.least), reach
    )

    @functools.cache
    def look(delta: float) -> Ends:
        only, spare = np.zeros(1, int), np.array([FOR_MISSING_LABELS * delta])
        sure = (totals.certain.lower, totals.certain.upper)
        ends = np.sort(
            [end.clip(*np.sort(sure, 0)) for end in sum_bounds(totals.wealth, only, only, spare)], 0
        )
        if not is_whole.any():
            return ends[0], ends[1]
        within = ends[0] - design.least, ends[1] - design.least
        bets = by_betting(estimates, room, within, (1 - FOR_MISSING_LABELS) * delta)
        lower, upper = np.where(is_whole, np.array(bets) + design.least, ends)
        return lower, upper

    learned = design.least + estimates.values.mean(-1, keepdims=True)
    estimate = np.where(is_whole, learned, totals.certain.estimate)
    return Totals(totals.wealth, totals.certain._replace(estimate=estimate), look)
