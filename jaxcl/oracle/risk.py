"""True risks on regression tasks, in float64 on the host.

With x ∼ N(0, I), any predictor f splits into its best linear approximation β·x and a remainder
that is uncorrelated with x. Its risk on the task with true weights w is therefore

    L(f, D_w) = E (f(x) − w·x)² = ‖β − w‖² + E (f(x) − β·x)²,

and the last term is the same for every task. As in the paper, test labels carry no noise, so the
least risk on a task is 0.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


class Predictors(NamedTuple):
    """All that the risks of a sequence of predictors, random or not, depend on.

    Attributes:
      slope: β, of shape (count, features). For a posterior over linear weights, its mean.
      spread: E (f(x) − β·x)², of shape (count,). For that posterior, the trace of its covariance.
    """

    slope: Any
    spread: Any

    def select(self, which: slice) -> "Predictors":
        return Predictors(self.slope[which], self.spread[which])


# Maps rows of true weights to the predictors with the least risk on those tasks.
Minimise = Callable[[Floats], Predictors]


def linear_minimisers(weights: Floats) -> Predictors:
    return Predictors(weights, np.zeros(len(weights)))


def as_floats(values: ArrayLike) -> Floats:
    return np.asarray(values, np.float64)


def running_mean(values: ArrayLike) -> Floats:
    """Entry t is the mean of the entries up to t, along the first axis."""
    totals = np.cumsum(as_floats(values), axis=0)
    return (totals.T / np.arange(1, len(totals) + 1)).T


def true_risk(predictors: Predictors, weights: ArrayLike) -> Floats:
    """The risk of each predictor on the task with the matching row of true `weights`."""
    miss = as_floats(predictors.slope) - as_floats(weights)
    return np.sum(miss**2, axis=-1) + as_floats(predictors.spread)


def least_pooled_risk(weights: ArrayLike) -> Floats:
    """For each t, min_h of the mean of L(h, D_j) over j ≤ t. The mean of the w_j attains it."""
    # Shifted by the first task, the difference below is exactly 0 while the task stays the same.
    shifted = as_floats(weights) - as_floats(weights)[0]
    variance = running_mean(np.sum(shifted**2, axis=1)) - np.sum(running_mean(shifted) ** 2, axis=1)
    return np.maximum(variance, 0.0)


def average_error(predictors: Predictors, weights: ArrayLike) -> Floats:
    """For each t, the mean risk of predictor t over tasks 1 to t: the paper's AL / t."""
    return true_risk(predictors, running_mean(weights)) + least_pooled_risk(weights)
