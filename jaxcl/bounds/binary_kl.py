"""The inverse of the binary kl, and the PAC-Bayes-kl bound for a single sample."""

import numpy as np

from jaxcl.bounds.definition import Domain, bound
from jaxcl.bounds.numerics import (
    SERIES_BELOW,
    largest_root,
    log1p_remainder,
    margin,
    namespace,
    round_up,
)
from jaxcl.types import Numeric


def _outcome_term(mass: Numeric, shift: Numeric) -> Numeric:
    """shift − mass·ln(1 + shift/mass). Never negative, and the two outcomes' sum is the kl."""
    xp = namespace(mass, shift)
    x = shift / mass
    return xp.where(abs(x) < SERIES_BELOW, mass * log1p_remainder(x), shift - mass * xp.log1p(x))


def _invert(q: Numeric, c: Numeric) -> Numeric:
    xp = namespace(q, c)
    # The slope is infinite at q = 0 and at c = 0. Raising both a little keeps gradients finite.
    tiny = float(np.finfo(q.dtype).eps) ** 2
    rest = xp.maximum(1 - q, tiny)
    room = rest * (1 - margin(q))

    def excess(shift: Numeric) -> Numeric:
        return _outcome_term(q + tiny, shift) + _outcome_term(rest, -shift) - (c + tiny)

    shift = largest_root(excess, room)
    return xp.where(shift < room, xp.minimum(round_up(q + shift), 1), 1)


@bound("one", vacuous=1.0)
def kl_inverse(q: Numeric, c: Numeric) -> Numeric:
    """The largest p with kl(q ‖ p) ≤ c, where kl is the divergence between two coins.

    Args:
        q: the observed share, in [0, 1].
        c: the largest divergence, in nats.

    >>> round(kl_inverse(0.1, 0.05), 4)
    0.2201
    """
    return _invert(q, c)


@bound(
    "one",
    tasks=Domain("equal to 1: it is proved for a single task only", lambda n, _: n == 1, 1.0),
    samples=Domain("of at least 8", lambda n, _: n >= 8, 8.0),
)
def single_kl(
    empirical_risk: Numeric,
    kl: Numeric,
    samples: Numeric,
    tasks: Numeric = 1,
    *,
    delta: Numeric = 0.05,
    loss_range: Numeric = 1.0,
) -> Numeric:
    """kl⁻¹(r, (KL + ln(2√n/δ)) / n), for one sample of n ≥ 8 examples and one prior.

    Args:
        empirical_risk: r, the mean loss on the bound samples.
        kl: the KL in nats.
        samples: n.
        tasks: must be 1, since the bound is not proved across tasks.
        delta: δ, the chance that the bound is wrong.
        loss_range: K, where losses lie in [0, K].
    """
    xp = namespace(empirical_risk)
    budget = (kl + xp.log(2 * xp.sqrt(samples)) - xp.log(delta)) / samples
    return loss_range * _invert(empirical_risk / loss_range, budget)
