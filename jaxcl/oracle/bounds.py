"""The oracle bounds of the paper's section 4 and appendix A, for regression streams.

None is a certificate: each needs the true task distributions, and all but Lemma A.4 hold only in
a limit. `weights` are the true weights, of shape (tasks, features). Each bound is on CuL / T, and
a function that returns an array gives its value at every horizon T. `first_task` is L(P, D_1).
Results are float64 on the host, and JAX arrays when an argument is traced.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxcl.bounds.numerics import namespace
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.oracle.risk import (
    Floats,
    Minimise,
    as_floats,
    join,
    least_pooled_risk,
    linear_minimisers,
    running_mean,
    squared_norm,
    true_risk,
)
from jaxcl.oracle.settings import SCENARIOS
from jaxcl.oracle.tracing import continuous, is_traced, root


def eq4(weights: ArrayLike, minimise: Minimise = linear_minimisers) -> Floats:
    """Theorem 4.1: (1/T) Σ_{t≥2} L(h*_{1:t−1}, D_t), the next risk of the best h for all the past.

    As printed, it leaves out L(P, D_1) / T. Add that before comparing it with a finite run.

    Args:
        weights: the true weights, of shape (tasks, features).
        minimise: gives the best predictor for each row of weights. By default, the linear one.
    """
    # The summed risk over tasks is, up to a constant, the risk on the task of their mean weights.
    pooled = minimise(running_mean(weights)[:-1])
    return running_mean(join(0.0, true_risk(pooled, as_floats(weights)[1:])))


def eq5(weights: ArrayLike, first_task: float, minimise: Minimise = linear_minimisers) -> Floats:
    """Corollary 4.2: (1/T) [L(P, D_1) + Σ_{t≥2} L(h*_{t−1}, D_t)].

    This describes a learner that follows the latest task. The Gibbs posterior of Definition 5
    can exceed it: see `docs/paper.md`.

    Args:
        weights: the true weights, of shape (tasks, features).
        first_task: L(P, D_1), the prior's risk on the first task.
        minimise: gives the best predictor for each row of weights. By default, the linear one.
    """
    weights = as_floats(weights)
    return running_mean(join(first_task, true_risk(minimise(weights[:-1]), weights[1:])))


def lemma_a4(
    previous_losses: ArrayLike, inverse_temperature: float, loss_bound: float, samples: int
) -> Floats:
    """Lemma A.4: (1/T) Σ_t L̂(Q̂_{t−1}, S_t) + λK²/m, for empirical Gibbs posteriors.

    It holds in expectation over the samples, not for each run. Since Q̂_{t−1} has not seen S_t,
    `previous_losses` may hold the true risks L(Q̂_{t−1}, D_t) as well as the empirical ones.

    Args:
        inverse_temperature: λ.
        loss_bound: K. The proof uses only the loss's lower tail, so for the squared error on a ball
            of radius R, with label noise σ, √1.5 (4R² + σ²) serves.
        samples: m, the examples in each task.
    """
    inverse_temperature = continuous("inverse_temperature", inverse_temperature)
    loss_bound = continuous("loss_bound", loss_bound)
    require_count("samples", samples)
    slack = inverse_temperature * as_floats(loss_bound) ** 2 / samples
    return running_mean(previous_losses) + slack


def effective_loss_bound(radius: float, noise: float) -> float:
    """A K for Lemma A.4 when h and the true weights lie in a ball, although the loss is unbounded.

    The lemma needs only E exp(u (L − ℓ)) ≤ exp(u²K²) for u > 0. For ℓ ≥ 0 that holds with
    K² = E ℓ² / 2, and here ℓ is the square of a Gaussian whose variance is at most 4R² + σ².
    """
    return _number(1.5**0.5 * (4 * as_floats(radius) ** 2 + as_floats(noise) ** 2))


def ball_radius(weights: ArrayLike, radius: float | None = None) -> float:
    """R: the smallest radius that holds every true weight vector, or a given one, once checked.

    A trace cannot refuse a radius that is too small, so it raises it to the smallest that serves.
    """
    least = _number(root(squared_norm(as_floats(weights))).max())
    if radius is None:
        return least
    radius = continuous("radius", radius)
    if is_traced(radius, least):
        return _number(jnp.where(radius >= least, radius, least))
    # The allowance lets float32 unit vectors into the unit ball.
    if radius < least * (1 - 1e-6):
        raise InputError(
            f"a radius of {radius:g} leaves out true weights of norm {least:.6g}: raise it, "
            "or leave it unset."
        )
    return max(radius, least)


def lipschitz_constant(radius: float) -> float:
    """G of Assumption 2 on a ball, for the metric d(D_i, D_j) = ‖w_i − w_j‖.

    L(h, D_i) − L(h, D_j) = (w_j − w_i)·(2h − w_i − w_j), and the second factor is at most 4R long.
    """
    return 4 * radius


def corollary_a7(weights: ArrayLike, first_task: float, radius: float | None = None) -> Floats:
    """Corollary A.7, for linear regression on a ball. It is never below equation 4.

    Task t ≥ 2 adds the least mean risk over earlier tasks, and G times its mean distance to them.

    Args:
        weights: the true weights, of shape (tasks, features).
        first_task: L(P, D_1), the prior's risk on the first task.
        radius: R, of the ball on which G = 4R. By default, the longest true weight vector.
    """
    weights = as_floats(weights)
    lipschitz = lipschitz_constant(ball_radius(weights, radius))
    added = least_pooled_risk(weights)[:-1] + lipschitz * _distances_to_the_past(weights)
    return running_mean(join(first_task, added))


def _distances_to_the_past(weights: Any) -> Any:
    """For each task but the first, its mean distance to the earlier ones."""
    if not is_traced(weights):
        varying = weights[:, np.ptp(weights, axis=0) > 0]
        return np.array(
            [
                np.linalg.norm(varying[:t] - varying[t], axis=1).mean()
                for t in range(1, len(varying))
            ]
        )
    tasks = jnp.arange(len(weights))

    # One task at a time, and again for a gradient: all the pairs would take T² × features.
    @jax.checkpoint
    def mean_distance(task: jax.Array) -> jax.Array:
        return root(squared_norm(weights - weights[task][None])).mean(where=tasks < task)

    return jax.lax.map(mean_distance, tasks[1:])


def scenario_bound(
    scenario: str,
    weights: ArrayLike,
    first_task: float,
    radius: float | None = None,
    *,
    coarse: bool = False,
) -> float:
    """Section 4's bound for one scenario at the last task, for linear regression on a ball.

    Every L*_t is 0, the O(1/T) term is L(P, D_1) / T, and r is the longest step between tasks.
    What is added to that term::

        stationary   0
        alternating  ½ min_h (L(h, D_1) + L(h, D_2)) + ½ G r, or the paper's `coarse` form G r
        swap         G r / T
        gradual      G r

    The last two rest on equation 5, and fail where it does. The paper's forms for d ≥ d_1 + d_2
    need one h that is best for both tasks. Here that means r = 0, where these reduce to them.

    Weights that do not follow the scenario are refused, or give NaN if they are traced.

    Args:
        scenario: one of those four names.
        weights: the true weights, of shape (tasks, features).
        first_task: L(P, D_1), the prior's risk on the first task.
        radius: R, of the ball on which G = 4R. By default, the longest true weight vector.
    """
    require_choice("scenario", scenario, SCENARIOS)
    weights = as_floats(weights)
    xp = namespace(weights)
    steps = root(squared_norm(weights[1:] - weights[:-1]))
    follows = {
        "stationary": ~steps.any(),
        "alternating": xp.array_equal(weights[2:], weights[:-2]),
        "swap": xp.count_nonzero(steps) <= 1,
        "gradual": True,
    }[scenario]
    if xp is np and not follows:
        raise InputError(
            f"these weights do not follow the scenario {scenario!r}. "
            "Use corollary_a7(), which takes any sequence."
        )
    step = steps.max(initial=0.0)
    jump = lipschitz_constant(ball_radius(weights, radius)) * step
    added = {
        "stationary": 0.0,
        "alternating": jump if coarse else step**2 / 4 + jump / 2,
        "swap": jump / len(weights),
        "gradual": jump,
    }
    bound = first_task / len(weights) + added[scenario]
    return _number(bound if xp is np else xp.where(follows, bound, xp.nan))


def _number(value: Any) -> Any:
    return value if is_traced(value) else float(value)
