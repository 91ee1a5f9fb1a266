"""The stratified bound against its definition, in high precision and by enumeration."""

import itertools

import mpmath
import numpy as np
import pytest

from jaxcl import InputError
from jaxcl.bounds import stratified
from jaxcl.bounds.budget import kth_share
from jaxcl.bounds.stratified import Draws, alarm_levels, sum_bounds, wealth, window_share

WEIGHTS = [mpmath.exp(float(each)) for each in stratified.LOG_WEIGHTS]


def draws(strata=12, seed=0):
    random = np.random.default_rng(seed)
    guess, estimate = 3 * random.random(strata), 20.0 * (random.random(strata) < 0.4)
    return Draws(estimate, estimate, guess, 0 * guess, 20 + guess, np.zeros(strata, bool))


def product(rate, estimates, guesses, tops):
    rate, total = mpmath.mpf(rate), 1
    for x, guess, top in zip(estimates, guesses, tops, strict=True):
        centre = max(mpmath.mpf(guess), top - mpmath.mpf(0.95) / rate)
        total *= mpmath.exp(-rate * centre) * (1 - rate * (x - centre))
    return total


@pytest.mark.parametrize("delta", [0.3, 1e-3, 1e-40])
@pytest.mark.parametrize("scale", [0.5, 20, 1e5])
def test_both_ends_are_the_roots_rounded_outwards(delta, scale):
    x, _, guess, bottom, top, _ = given = draws()
    evidence = wealth(given, np.array([0, 5]), np.array(scale))
    (lower,), (upper,) = sum_bounds(evidence, np.array([0]), np.array([1]), np.array([delta]))
    with mpmath.workdps(40):
        for bound, parts in ((upper, (x, guess, top)), (-lower, (-x, -guess, -bottom))):

            def mixture(total, parts=parts):
                terms = (
                    mpmath.exp(r * mpmath.mpf(total)) * product(r, *parts) for r in evidence.rates
                )
                return mpmath.fdot(WEIGHTS, terms)

            assert mixture(bound - 1e-4 * abs(bound)) < 1 / delta <= mixture(bound)


def test_a_factors_mean_is_at_most_that_of_the_true_sum_and_nearly_reaches_it():
    values, guesses, chances = np.array(
        [[0, 1, 1, 0.3], [0.5, 0.1, 0.9, 0.2], [0.1, 0.2, 0.3, 0.4]]
    )
    guess = guesses.sum()
    x = (guess + (values - guesses) / chances)[:, None]
    bottom, top = guess + (-guesses / chances).min(), guess + ((1 - guesses) / chances).max()
    fixed = (np.full((4, 1), each) for each in (guess, bottom, top, False))
    evidence = wealth(Draws(x, x, *fixed), np.array([0]), np.array(4.0))
    for logs, sign in ((evidence.above, 1), (evidence.below, -1)):
        means = chances @ np.exp(logs[:, 0] + sign * evidence.rates * values.sum())
        assert (means <= 1 + 1e-12).all()
        assert (means[evidence.rates < 0.05] > 0.999).all()


def test_the_alarm_is_the_sum_over_all_starts():
    x, _, guess, bottom, _, _ = given = draws(seed=1)
    shares, allowed = np.array([0.5, 0, 0.1, 0.2]), np.array([5.0, 9, 2, 4])
    evidence = wealth(given, np.arange(0, 12, 3), np.array(20.0))
    for last, level in enumerate(alarm_levels(evidence, allowed, shares)):
        total = 0
        for first, j in itertools.product(range(last + 1), range(len(WEIGHTS))):
            rate, strata = evidence.rates[j], slice(3 * first, 3 * last + 3)
            factors = product(rate, -x[strata], -guess[strata], -bottom[strata])
            charge = mpmath.exp(-rate * allowed[first : last + 1].sum())
            total += shares[first] * WEIGHTS[j] * charge * factors
        assert float(mpmath.log(total)) - 1e-6 < level <= mpmath.log(total)


@pytest.mark.parametrize("field", ["low", "high", "guess"])
@pytest.mark.parametrize("sign", [np.inf, np.nan])
def test_a_value_outside_its_range_is_refused(field, sign):
    wrong = np.full(12, -sign if field == "low" else sign)
    with pytest.raises(InputError, match="outside the range"):
        wealth(draws()._replace(**{field: wrong}), np.array([0]), np.array(1.0))


@pytest.mark.parametrize("horizon", [1, 30, 1000])
def test_shares_sum_to_nearly_one_even_if_every_batch_brings_a_new_model(horizon):
    shares = [window_share(start, horizon, start - 1 or None) for start in range(1, 20_000)]
    assert 0.99 < sum(shares) <= 1
    assert sum(WEIGHTS) == pytest.approx(1, abs=1e-15)
    assert sum(kth_share(k, 4) for k in range(1, 5)) == pytest.approx(0.5)


def test_a_window_has_the_same_share_at_the_horizon_as_on_the_second_day():
    assert window_share(2, 1000) == window_share(1000, 1000) > window_share(1001, 1000)
