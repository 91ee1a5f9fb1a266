"""Guesses each row's value from its doubt and from earlier labels. A bad guess only loosens."""

import math
from typing import NamedTuple

import numpy as np

DEFAULT_DOUBT = 0.1
"""For a model that gives no confidence."""
EVEN = 0.5
# Symmetric, so that a score that runs the wrong way is still of use.
_LOW_EDGES = np.array([1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.35])
BIN_EDGES = np.concatenate([_LOW_EDGES, [EVEN], 1 - _LOW_EDGES[::-1]])
BINS = len(BIN_EDGES) + 1
LINE_PRIOR_LABELS, BIN_PRIOR_LABELS = 3, 40
SUREST = 1e-3
OVERRULED = 0.05
"""The share of rows whose prediction may come from another rule than the threshold."""


class Calibration(NamedTuple):
    """A straight line, which needs few labels, and each bin of doubt's mean residual from it."""

    level: np.ndarray
    slope: np.ndarray
    corrections: np.ndarray
    flat_from: float

    def __call__(self, doubts: np.ndarray) -> np.ndarray:
        line = self.level + self.slope * np.minimum(doubts, self.flat_from)
        return (line + self.corrections[_bins(doubts)]).clip(SUREST, 1 - SUREST)


def calibrate(
    doubts: np.ndarray,
    values: np.ndarray,
    prior: tuple[float, float] = (0.0, EVEN),
    flat_from: float = EVEN,
) -> Calibration:
    """Values lie in [0, 1], and NaN is unknown. `prior` is the guess at the line's two ends."""
    known = ~np.isnan(values)
    x, y = np.minimum(doubts, flat_from) * known, np.where(known, values, 0)

    def total(terms: np.ndarray, of_prior: float) -> np.ndarray:
        return terms.sum(-1, keepdims=True) + LINE_PRIOR_LABELS * of_prior

    count, sum_x, sum_y = total(known, 2), total(x, flat_from), total(y, sum(prior))
    slope = (count * total(x * y, flat_from * prior[1]) - sum_x * sum_y) / (
        count * total(x * x, flat_from**2) - sum_x**2
    )
    level = (sum_y - slope * sum_x) / count
    bins = _bins(doubts)
    residuals = _by_bin(bins, (y - level - slope * x) * known)
    return Calibration(
        level, slope, residuals / (_by_bin(bins, known) + BIN_PRIOR_LABELS), flat_from
    )


def _bins(doubts: np.ndarray) -> np.ndarray:
    """Each audit along the leading axes has bins of its own."""
    audits = np.arange(math.prod(doubts.shape[:-1])).reshape(*doubts.shape[:-1], 1)
    return BINS * audits + np.searchsorted(BIN_EDGES, doubts)


def _by_bin(bins: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(bins.ravel(), values.ravel(), BINS * math.prod(bins.shape[:-1]))


def own_confidences(scores: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Each row's probability for its own prediction. `predictions` are codes, and −1 for none.

    Where the scores are one class's, as `predict_proba(x)[:, 1]` are, the other rows get the
    complement. No label is read, so a wrong reading can cost tightness alone.
    """
    is_known = (predictions >= 0) & ~np.isnan(scores)
    codes, known = predictions[is_known], scores[is_known]
    if (classes := len(np.unique(codes))) < 2:
        # On a quiet day no row is predicted to be of that class.
        return 1 - scores if classes and np.median(known) < 0.5 else scores
    top = (np.bincount(codes, known) / np.maximum(np.bincount(codes), 1)).argmax()
    if not _are_one_class_scores(known[codes == top], known[codes != top], classes):
        return scores
    return np.where(predictions == top, scores, 1 - scores)


def _are_one_class_scores(top: np.ndarray, others: np.ndarray, classes: int) -> bool:
    """Whether a threshold on the scores picks one class, and the others' are too low for theirs."""
    if np.quantile(others, 1 - OVERRULED) > np.quantile(top, OVERRULED):
        return False
    # Of two classes, one that is predicted from t on has confidences from t, the other from 1 − t.
    if top.min() + others.min() < 1:
        return classes == 2 or bool(np.median(others) < 0.5)
    return bool(others.max() < 0.5)
