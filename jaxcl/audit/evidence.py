"""An audit's drawn rows, and the pure step that draws a batch's by strata.

Arrays may have leading axes, for independent audits of batches of the same sizes.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcl.audit.allocation import mass_of
from jaxcl.audit.guesses import EVEN, Calibration, calibrate
from jaxcl.audit.quantities import (
    BUCKET,
    BUCKETS,
    MISSES,
    Quantity,
    Rows,
    quantities,
)
from jaxcl.audit.questions import Questions
from jaxcl.audit.strata import Strata, Succession, stratify
from jaxcl.bounds.stratified import window_share

LABELS_THAT_CALIBRATE = 3000


class SumDesign(NamedTuple):
    """What was fixed for one sum before each draw. It is stored, and never computed again."""

    guess: np.ndarray
    """For each stratum: the guess of its sum, and the extremes of its estimate."""
    bottom: np.ndarray
    top: np.ndarray
    drawn_guess: np.ndarray
    """The guess of the row that was then drawn."""
    least: np.ndarray
    """For each batch: the sum's possible range, and its denominator."""
    most: np.ndarray
    size: np.ndarray
    scale: np.ndarray
    """It sets the rates. It is 0 until a batch leaves something to chance, and then fixed."""


class Evidence(NamedTuple):
    edges: np.ndarray
    """Batch t has the strata from `edges[t]` up to `edges[t + 1]`."""
    shares: np.ndarray
    """Of δ, for the windows that start with each batch."""
    rows: Rows
    """For each stratum: the drawn row's columns, its chance, and its label or NaN."""
    chances: np.ndarray
    labels: np.ndarray
    levels: list[int]
    """How many values each segment column has had."""
    designs: Mapping[str, SumDesign]
    """Only strata have any."""

    @classmethod
    def empty(cls, audits: tuple[int, ...] = ()) -> "Evidence":
        nothing = np.zeros((*audits, 0))
        return cls(np.zeros(1, int), np.zeros(0), {}, nothing, nothing, [], {})

    @property
    def batches(self) -> int:
        return len(self.shares)

    @property
    def has_buckets(self) -> bool:
        return Quantity(BUCKET).name in self.designs

    def with_batch(
        self, rows: Rows, drawn: np.ndarray, chances: np.ndarray, share: float = 0.0
    ) -> "Evidence":
        """With the `drawn` ones of a batch's `rows`, whose labels all wait."""

        def with_drawn(earlier: np.ndarray, column: np.ndarray) -> np.ndarray:
            return np.concatenate([earlier, np.take_along_axis(column, drawn, -1)], -1)

        return self._replace(
            edges=np.append(self.edges, self.edges[-1] + drawn.shape[-1]),
            shares=np.append(self.shares, share),
            rows={n: with_drawn(self.rows.get(n, self.labels), c) for n, c in rows.items()},
            chances=with_drawn(self.chances, chances),
            labels=np.concatenate([self.labels, np.full(drawn.shape, np.nan)], -1),
        )

    def after(self, task: int) -> "Evidence":
        """Without the rows of the batches up to `task`, from 0."""
        kept = self.edges[task + 1]
        return self._replace(
            edges=np.maximum(self.edges - kept, 0),
            rows={name: column[kept:] for name, column in self.rows.items()},
            chances=self.chances[kept:],
            labels=self.labels[kept:],
        )

    def with_labels(self, strata: Any, labels: np.ndarray) -> "Evidence":
        """`strata` indexes the last axis. Labels may come in any order, and replace others."""
        merged = self.labels.copy()
        merged[..., strata] = labels
        return self._replace(labels=merged)


class Drawn(NamedTuple):
    evidence: Evidence
    """With the batch, whose labels all wait."""
    rows: np.ndarray
    """The rows to label: one for each new stratum."""
    chances: np.ndarray
    """Of every row of the batch."""


class Plan(NamedTuple):
    """How a batch will be drawn."""

    questions: Questions
    rows: Rows
    levels: list[int]
    calibrations: Mapping[Quantity, Calibration]
    strata: Strata | Succession

    def design(self, quantity: Quantity, drawn: np.ndarray) -> SumDesign:
        """Only `drawn_guess` looks at the draw."""
        strata, chances = self.strata, self.strata.chances
        low, high, counted = quantity.span(self.questions, self.rows)
        # Made afresh, since the guesses of a million rows in many segments would not fit.
        guesses = low + (high - low) * self.calibrations[quantity](self.rows["doubt"])
        guess = strata.reduce(np.add, guesses)
        is_open = (high > low) & (chances < 1)
        expected_labels = np.maximum((chances * is_open).sum(-1), np.finfo(float).tiny)
        down, up = guesses - low, high - guesses
        if isinstance(strata, Succession):
            # Wide enough for any guess, since those go on learning from draw to draw.
            down, up, expected_labels = high - low, high - low, strata.draws * expected_labels
        return SumDesign(
            guess,
            guess - strata.reduce(np.maximum, down / chances),
            guess + strata.reduce(np.maximum, up / chances),
            np.take_along_axis(guesses, drawn, -1),
            low.sum(-1, keepdims=True),
            high.sum(-1, keepdims=True),
            counted.sum(-1, float, keepdims=True),
            np.asarray(((high - low) * is_open).sum(-1) / expected_labels),
        )


def plan_batch(evidence: Evidence, questions: Questions, rows: Rows, labelled: int) -> Plan:
    """No label of the batch is an argument, so none can shape a guess or a chance."""
    shape = (*evidence.labels.shape[:-1], rows["prediction"].shape[-1])
    rows = {name: np.broadcast_to(column, shape) for name, column in rows.items()}
    levels = [
        int(np.nanmax(rows[f"segment {column}"] + 1, initial=known))
        for column, known in enumerate(evidence.levels or [0] * len(questions.segment))
    ]
    has_buckets = evidence.has_buckets
    if "gain" in questions.weights:
        rows = _with_usual_class(evidence, rows)
        has_buckets |= not evidence.batches and rows["known"].flat[0] > 2
    sums = list(quantities(questions, levels, has_buckets))
    calibrations = {each: _calibration(evidence, questions, each, rows) for each in sums}
    mass = mass_of(questions, rows, calibrations, evidence.designs, labelled)
    if not questions.single_look:
        return Plan(questions, rows, levels, calibrations, stratify(mass, labelled))
    # With nothing to steer by, equal chances allow an exact bound.
    is_even = questions.weights.keys() <= {"error", "gain"} and not np.ptp(rows["doubt"])
    rows = {**rows, "even": np.full(shape, float(is_even))}
    succession = Succession.of(np.ones(shape) if is_even else mass, labelled)
    return Plan(questions, rows, levels, calibrations, succession)


def _with_usual_class(evidence: Evidence, rows: Rows) -> Rows:
    """With what the gain needs. Audits along leading axes share their predictions.

    `usual` is the first batch's commonest prediction, `rival` how often the commonest other one is
    made, and `unusual` how often any other is. Codes below `known` were given before the draw.
    """
    shape, own = (
        rows["prediction"].shape,
        rows["prediction"].reshape(-1, rows["prediction"].shape[-1])[0],
    )
    counts = np.bincount(own[~np.isnan(own)].astype(int), minlength=1)
    usual = evidence.rows["usual"].flat[0] if evidence.batches else counts.argmax()
    others = counts[np.arange(len(counts)) != usual]
    added = {"usual": usual, "rival": others.max(initial=0), "unusual": others.sum()}
    added["known"] = rows.get("known", len(counts))
    columns = {
        name: np.broadcast_to(np.asarray(value, float), shape) for name, value in added.items()
    }
    return {**rows, **columns}


def draw_batch(
    evidence: Evidence, plan: Plan, random: np.random.Generator, change: int | None = None
) -> Drawn:
    """Nobody may foresee `random`. `change` is k if the batch brings the k-th new model."""
    drawn, chances = plan.strata.draw(random), plan.strata.chances
    share = window_share(evidence.batches + 1, plan.questions.horizon, change)
    share = float(evidence.batches == 0) if plan.questions.single_look else share
    designs = {q.name: _extended(evidence, q, plan.design(q, drawn)) for q in plan.calibrations}
    grown = evidence.with_batch(plan.rows, drawn, chances, share)
    return Drawn(grown._replace(levels=plan.levels, designs=designs), drawn, chances)


def _calibration(
    evidence: Evidence, questions: Questions, quantity: Quantity, columns: Iterable[str]
) -> Calibration:
    latest = np.s_[..., -LABELS_THAT_CALIBRATE:]
    earlier = {name: evidence.rows.get(name, evidence.labels)[latest] for name in columns}
    low, high, _ = quantity.span(questions, earlier)
    values = quantity.values(questions, earlier, evidence.labels[latest])
    places = (values - low) / np.where(high > low, high - low, np.nan)
    if questions.graded:
        return calibrate(earlier["doubt"], places, (0.0, 1.0), flat_from=1.0)
    priors = {"challenger": (EVEN, EVEN), "gain": (1.0, EVEN), BUCKET: (1 / BUCKETS, 1 / BUCKETS)}
    priors[MISSES] = 0.0, EVEN / max(len(questions.classes) - 1, 1)
    return calibrate(earlier["doubt"], places, priors.get(quantity.question, (0.0, EVEN)))


def _extended(evidence: Evidence, quantity: Quantity, added: SumDesign) -> SumDesign:
    if (before := evidence.designs.get(quantity.name)) is None:  # It had no row until now.
        audits = evidence.labels.shape[:-1]
        by_stratum, by_batch = np.zeros_like(evidence.labels), np.zeros((*audits, evidence.batches))
        before = SumDesign._make([*[by_stratum] * 4, *[by_batch] * 3, np.zeros(audits)])
    joined = (np.concatenate(pair, -1) for pair in zip(before[:-1], added[:-1], strict=True))
    return SumDesign._make([*joined, np.where(before.scale > 0, before.scale, added.scale)])
