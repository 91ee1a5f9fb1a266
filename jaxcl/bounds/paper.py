"""The paper's equations 1 to 3, and the sharper relatives of equation 1.

Each bounds the mean of the tasks' true risks. In the formulas r is `empirical_risk`, T is
`tasks`, m is `samples / tasks`, and K is `loss_range`. With unequal sizes, pass T times the
smallest size as `samples`, and the mean of the tasks' risks as r. Values are not capped at K,
so a vacuous bound still has a gradient.
"""

import math
from typing import Any

from jaxcl.bounds.definition import Bound, bound
from jaxcl.bounds.numerics import namespace, round_up
from jaxcl.types import Numeric


def _linear_in_lam(
    empirical_risk: Numeric,
    kl: Numeric,
    tasks: Numeric,
    delta: Numeric,
    lam: Numeric | None,
    slope: Numeric,
) -> Numeric:
    """r + (KL + ln(1/δ)) / (λT) + λ·slope. The default λ is the best one at KL = 0."""
    xp = namespace(empirical_risk)
    confidence = -xp.log(delta)
    if lam is None:
        lam = xp.sqrt(confidence / (tasks * slope))
    return round_up(empirical_risk + (kl + confidence) / (lam * tasks) + lam * slope)


def best_lam(function: Bound, size: Numeric, tasks: Numeric, parameters: dict[str, Any]) -> Numeric:
    """The λ that `function` takes by default, for `tasks` samples of `size` examples."""
    # At that λ the two terms of the slack are equal, so the first is half of it.
    slack = function(0.0, 0.0, size * tasks, tasks, **parameters | {"lam": None})
    return -2 * namespace(parameters["delta"]).log(parameters["delta"]) / (tasks * slack)


@bound("lam")
def eq1(
    empirical_risk: Numeric,
    kl: Numeric,
    samples: Numeric,
    tasks: Numeric,
    *,
    delta: Numeric = 0.05,
    loss_range: Numeric = 1.0,
    lam: Numeric | None = None,
) -> Numeric:
    """Equation 1: r + (KL + ln(1/δ)) / (λT) + λK²/m.

    Args:
        empirical_risk: r, the mean loss on the bound samples.
        kl: the KL in nats, summed over all tasks.
        samples: the bound examples of all tasks together: m times T.
        tasks: T.
        delta: δ, the chance that the bound is wrong.
        loss_range: K, where losses lie in [0, K].
        lam: λ, fixed in advance. By default, the best for this T and m at KL = 0.
    """
    return _linear_in_lam(empirical_risk, kl, tasks, delta, lam, loss_range**2 * tasks / samples)


@bound("lam")
def hoeffding(
    empirical_risk: Numeric,
    kl: Numeric,
    samples: Numeric,
    tasks: Numeric,
    *,
    delta: Numeric = 0.05,
    loss_range: Numeric = 1.0,
    lam: Numeric | None = None,
) -> Numeric:
    """Equation 1 with the sharp constant of Hoeffding's lemma: λK²/(8m) for λK²/m.

    Args:
        empirical_risk, kl, samples, tasks, delta, loss_range, lam: as for `eq1`.
    """
    slope = loss_range**2 * tasks / (8 * samples)
    return _linear_in_lam(empirical_risk, kl, tasks, delta, lam, slope)


@bound("lam", vacuous=math.inf)
def subgaussian(
    empirical_risk: Numeric,
    kl: Numeric,
    samples: Numeric,
    tasks: Numeric,
    *,
    variance_proxy: Numeric,
    delta: Numeric = 0.05,
    lam: Numeric | None = None,
) -> Numeric:
    """Equation 1 for an unbounded loss: λs²/(2m) for λK²/m, where s² is `variance_proxy`.

    It needs E exp(u(ℓ − Eℓ)) ≤ exp(s²u²/2) for every predictor and task. The paper's constant K
    in E exp(u(ℓ − Eℓ)) ≤ exp(Ku²) is s²/2.

    Args:
        empirical_risk, kl, samples, tasks, delta, lam: as for `eq1`.
        variance_proxy: s².
    """
    slope = variance_proxy * tasks / (2 * samples)
    return _linear_in_lam(empirical_risk, kl, tasks, delta, lam, slope)


@bound("one")
def eq2(
    empirical_risk: Numeric,
    kl: Numeric,
    samples: Numeric,
    tasks: Numeric,
    *,
    delta: Numeric = 0.05,
    loss_range: Numeric = 1.0,
    lam: Numeric | None = None,
    delta2: Numeric | None = None,
) -> Numeric:
    """Equation 2: r + (KL + ln(1/δ) + ln{(1 − δ₂) exp(λK√(ln(1/δ₂)/(2mT))) + δ₂ exp(λK)}) / λ.

    The defaults, λ = T^1.5 / K and δ₂ = exp(−T^1.5), are those behind equation 3.

    Args:
        empirical_risk, kl, samples, tasks, delta, loss_range: as for `eq1`.
        lam: λ, fixed in advance.
        delta2: δ₂, fixed in advance.
    """
    xp = namespace(empirical_risk)
    lam = tasks**1.5 / loss_range if lam is None else lam
    # In logs throughout: the default δ₂ underflows from T = 83.
    rarity = tasks**1.5 if delta2 is None else -xp.log(delta2)
    deviation = xp.sqrt(rarity / (2 * samples))
    usual = xp.log(-xp.expm1(-rarity)) + lam * loss_range * deviation
    # λK and ln(1/δ₂) can cancel, so the first is raised before the subtraction.
    rare = round_up(lam * loss_range) - rarity
    return round_up(empirical_risk + (kl - xp.log(delta) + xp.logaddexp(usual, rare)) / lam)


@bound("one")
def eq3(
    empirical_risk: Numeric,
    kl: Numeric,
    samples: Numeric,
    tasks: Numeric,
    *,
    delta: Numeric = 0.05,
    loss_range: Numeric = 1.0,
) -> Numeric:
    """Equation 3: r + K (KL + 1 + ln(1/δ)) / T^1.5 + K T^0.25 / √(2m).

    Args:
        empirical_risk, kl, samples, tasks, delta, loss_range: as for `eq1`.

    >>> round(eq3(0.05, 0.0, samples=36 * 365, tasks=365), 4)
    0.5657
    """
    xp = namespace(empirical_risk)
    sampling = tasks**0.25 / xp.sqrt(2 * samples / tasks)
    slack = (kl + 1 - xp.log(delta)) / tasks**1.5 + sampling
    return round_up(empirical_risk + loss_range * slack)
