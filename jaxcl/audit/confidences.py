"""Tells one class's probability, such as `predict_proba(x)[:, 1]`, from a model's confidence."""

import numpy as np

OVERRULED = 0.05
"""The share of rows whose prediction may come from another rule than the threshold."""


def own_confidences(scores: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Each row's probability for its own prediction. `predictions` are codes, and −1 for none.

    Where the scores are one class's, the other rows get the complement. Only the batch is read,
    and no label, so a wrong reading can cost tightness alone.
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
