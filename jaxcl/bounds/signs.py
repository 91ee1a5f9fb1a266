"""A sign test that may be read after any number of trials."""

import math
from fractions import Fraction


def sign_evidence(won: int, lost: int) -> Fraction:
    """The mean of (2p)^won (2 − 2p)^lost over p in [1/2, 1].

    If a win is at most as likely as a loss, it ever reaches 1/δ with a chance of at most δ.

    >>> sign_evidence(8, 0)
    Fraction(511, 9)
    """
    trials = won + lost
    below = sum(math.comb(trials + 1, count) for count in range(won + 1))
    return Fraction(below, (trials + 1) * math.comb(trials, won))


def wins_most(won: int, lost: int, delta: float) -> bool:
    """Whether a win is proved to be more likely than a loss."""
    return sign_evidence(won, lost) * Fraction(delta) >= 1
