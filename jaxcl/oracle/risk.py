"""True risks on regression tasks, in float64 on the host, and in JAX when traced.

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

from jaxcl.bounds.numerics import namespace

Floats = NDArray[np.float64]


class Predictors(NamedTuple):
    """All that the risks of a sequence of predictors, random or not, depend on.

    Attributes:
      slope: β, of shape (count, features). For a posterior over linear weights, its mean.
      spread: E (f(x) − β·x)², of shape (count,). For that posterior, the trace of its covariance.
    """

    slope: Any
    spread: Any

    def select(self, which: Any) -> "Predictors":
        return Predictors(self.slope[which], self.spread[which])


# Maps rows of true weights to the predictors with the least risk on those tasks.
Minimise = Callable[[Floats], Predictors]


def linear_minimisers(weights: Floats) -> Predictors:
    return Predictors(weights, np.zeros(len(weights)))


def as_floats(values: ArrayLike) -> Floats:
    """Float64 on the host. Traced values get JAX's widest float."""
    return namespace(values).asarray(values, float)


def join(*parts: ArrayLike) -> Floats:
    """Numbers and arrays, end to end along the first axis."""
    xp = namespace(parts)
    return xp.concatenate([xp.atleast_1d(as_floats(part)) for part in parts])


def squared_norm(vectors: Floats) -> Floats:
    return (vectors**2).sum(axis=-1)


def running_mean(values: ArrayLike) -> Floats:
    """Entry t is the mean of the entries up to t, along the first axis."""
    totals = as_floats(values).cumsum(axis=0)
    counts = np.arange(1, len(totals) + 1)
    return totals / counts.reshape(-1, *[1] * (totals.ndim - 1))


def true_risk(predictors: Predictors, weights: ArrayLike) -> Floats:
    """The risk of each predictor on the task with the matching row of true `weights`.

    Args:
        predictors: each one's `slope` and `spread`, as a sampler gives them.
    """
    xp = namespace(predictors, weights)
    slope, truth = xp.broadcast_arrays(as_floats(predictors.slope), as_floats(weights))
    return squared_norm(slope - truth) + as_floats(predictors.spread)


def least_pooled_risk(weights: ArrayLike) -> Floats:
    """For each t, min_h of the mean of L(h, D_j) over j ≤ t. The mean of the w_j attains it."""
    # Shifted by the first task, the difference below is exactly 0 while the task stays the same.
    shifted = as_floats(weights) - as_floats(weights)[:1]
    variance = running_mean(squared_norm(shifted)) - squared_norm(running_mean(shifted))
    return namespace(variance).maximum(variance, 0.0)


def average_error(predictors: Predictors, weights: ArrayLike) -> Floats:
    """For each t, the mean risk of predictor t over tasks 1 to t: the paper's AL / t."""
    return true_risk(predictors, running_mean(weights)) + least_pooled_risk(weights)
