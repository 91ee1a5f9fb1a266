"""The bounds in 50-digit arithmetic, written straight from their definitions."""

import mpmath as mp
import numpy as np

mp.mp.dps = 50
RATES = [mp.mpf(float(rate)) for rate in np.geomspace(1e-5, 30, 160)]


def exact(function):
    return lambda *values: function(*map(mp.mpf, values))


def largest(satisfies, low=0):
    low, high = mp.mpf(low), mp.mpf(1)
    for _ in range(90):
        middle = (low + high) / 2
        low, high = (middle, high) if satisfies(middle) else (low, middle)
    return low


@exact
def kl_inverse(q, c):
    def kl(p):
        return sum(a * mp.log(a / b) for a, b in ((q, p), (1 - q, 1 - p)) if a > 0)

    return largest(lambda p: kl(p) <= c, q) if q < 1 else q


@exact
def anytime(r, kl, n, delta):
    parts = [(1 - mp.exp(-rate), mp.exp(-rate * r)) for rate in RATES]
    limit = len(RATES) * mp.exp(max(kl, 0)) / delta
    return largest(lambda p: sum((tilt / (1 - drop * p)) ** n for drop, tilt in parts) <= limit)


@exact
def eq1(r, kl, m, t, delta, k, lam):
    return r + kl / (lam * t) + lam * k**2 / m + mp.log(1 / delta) / (lam * t)


@exact
def hoeffding(r, kl, m, t, delta, k, lam):
    return r + (kl + mp.log(1 / delta)) / (lam * t) + lam * k**2 / (8 * m)


@exact
def subgaussian(r, kl, m, t, delta, s2, lam):
    return r + (kl + mp.log(1 / delta)) / (lam * t) + lam * s2 / (2 * m)


@exact
def eq2(r, kl, m, t, delta, k, lam, delta2):
    usual = (1 - delta2) * mp.exp(lam * k * mp.sqrt(mp.log(1 / delta2) / (2 * m * t)))
    return r + (kl + mp.log(usual + delta2 * mp.exp(lam * k)) + mp.log(1 / delta)) / lam


@exact
def eq3(r, kl, m, t, delta, k):
    scale = t * mp.sqrt(t)
    return r + k * kl / scale + k * mp.root(t, 4) / mp.sqrt(2 * m) + k * (1 - mp.log(delta)) / scale
