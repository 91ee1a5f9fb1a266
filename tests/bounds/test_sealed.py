"""The bounds for sealed examples, and one model's certificate."""

import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, binom, poisson_binom

import jaxcl
from jaxcl import InputError, Ledger, certify, certify_model
from jaxcl.bounds import exact, paired_difference, variance_adaptive

SIZES = [10, 710, 10**4, 10**6, 10**9]
RATES = [0, 1e-4, 0.01, 0.3, 0.79]


@pytest.mark.parametrize("delta", [0.25, 0.05, 1e-3, 1e-9])
def test_exact_is_the_beta_quantile_rounded_upward(delta):
    for samples, rate in itertools.product(SIZES, RATES):
        errors = int(rate * samples)
        quantile = beta.isf(delta, errors + 1, samples - errors)
        assert 0 <= exact(errors, samples, delta=delta) - quantile <= 1e-9 * quantile


@pytest.mark.parametrize(("errors", "samples"), [(0, 5), (89, 710), (63, 9960), (400, 10**9)])
def test_the_binomial_tail_at_the_bound_is_just_below_delta(errors, samples):
    with mpmath.workdps(50):
        p = mpmath.mpf(exact(errors, samples))
        terms = (
            mpmath.binomial(samples, k) * p**k * (1 - p) ** (samples - k) for k in range(errors + 1)
        )
        assert 0.05 * (1 - 1e-8) < mpmath.fsum(terms) <= 0.05


def test_exact_is_vacuous_from_one_short_of_all_errors():
    assert exact(9, 10) == exact(10, 10) == exact(0, 1) == 1 > exact(8, 10)
    assert exact(3, 10, delta=0.9) == exact(3, 10, delta=0.25)


def unequal_coins(samples):
    """The extreme cases have some sure coins of each side, and equal ones between."""
    for zeros, ones in itertools.product(range(samples), repeat=2):
        for chance in np.linspace(0, 1, 101) if zeros + ones < samples else ():
            yield zeros, ones, chance


@pytest.mark.parametrize("delta", [0.05, 0.25])
@pytest.mark.parametrize("samples", [2, 3, 5, 8, 13])
def test_no_unequal_coins_fail_more_often_than_delta(samples, delta):
    counts = np.arange(samples + 1)
    bounds = exact(counts, samples, delta=delta)
    zeros, ones, chance = np.array(list(unequal_coins(samples))).T[..., None]
    others = samples - zeros - ones
    fails = bounds < (ones + others * chance) / samples
    worst = (binom.pmf(counts - ones, others, chance) * fails).sum(1).max()
    assert 0.8 * delta < worst <= delta
    for coins in np.random.default_rng(0).beta(0.5, 0.5, (50, samples)):
        assert poisson_binom.pmf(counts, coins)[bounds < coins.mean()].sum() <= delta


def test_traced_exact_is_never_below_the_hosts():
    samples, rates = np.array(list(itertools.product(SIZES[:4], RATES))).T
    errors = np.floor(samples * rates)
    traced = jax.jit(exact)(jnp.asarray(errors), jnp.asarray(samples))
    excess = np.asarray(traced, float) - exact(errors, samples)
    assert excess.min() >= 0 and excess.max() < 5e-5


def test_exact_has_the_slope_of_the_beta_quantile():
    ends = (beta.isf(0.05, errors + 1, 710 - errors) for errors in (89.5, 88.5))
    assert jax.grad(exact)(89.0, 710.0) == pytest.approx(np.subtract(*ends), rel=1e-2)


@pytest.mark.parametrize("errors", [1.5, -1, 11])
def test_exact_takes_only_a_count(errors):
    with pytest.raises(InputError, match="counts the errors"):
        exact(errors, 10)


@pytest.mark.parametrize("values", [(0, 1), (0.3, 1), (0, 0.4), (0.5, 0.6), (0.9, 1)])
@pytest.mark.parametrize("samples", [3, 40, 500])
def test_the_adaptive_bound_covers_every_two_point_loss(values, samples):
    (low, high), shares = values, np.arange(samples + 1) / samples
    spread = (high - low) ** 2 * shares * (1 - shares)
    bounds = variance_adaptive(low + (high - low) * shares, spread, samples)
    chances = np.linspace(0, 1, 201)[:, None]
    fails = bounds < low + (high - low) * chances
    assert (binom.pmf(np.arange(samples + 1), samples, chances) * fails).sum(1).max() <= 0.05


def test_the_adaptive_bound_is_no_lower_than_the_bet_on_the_losses_themselves():
    random = np.random.default_rng(0)
    stakes = 1 / (1 + np.exp(-np.linspace(np.log(2 / 200**0.5), 3, 24)))[:, None]
    for a, b in random.uniform(0.1, 5, (30, 2)):
        losses = random.beta(a, b, 200)
        limit = variance_adaptive(losses.mean(), losses.var(), 200)
        assert (1 + stakes * (limit - losses) / (1 - limit)).prod(1).mean() >= 20


def test_the_adaptive_bound_gains_from_a_small_variance():
    anytime = certify(Ledger(1000, [0.3])).value
    assert variance_adaptive(0.3, 0.01, 1000) - 0.3 < (anytime - 0.3) / 4
    scaled = variance_adaptive(1.5, 0.25, 1000, loss_range=5)
    assert scaled == pytest.approx(5 * variance_adaptive(0.3, 0.01, 1000))


def test_a_users_ledger_is_exact_only_at_a_size_that_they_declare():
    rows = [355, 355], [40 / 355, 49 / 355]
    assert certify(Ledger(*rows)).bound == "anytime"
    declared = Ledger(*rows, bound="exact", planned_samples=710)
    assert certify(declared).value == pytest.approx(beta.isf(0.05, 90, 621))
    assert "(exact bound)" in str(certify(declared))
    assert not certify(declared, stop=1).certified and not certify(declared, last=1).certified
    assert not certify(declared, planned_samples=711).certified
    with pytest.raises(InputError, match="needs `planned_samples`"):
        certify(Ledger(*rows), bound="exact")
    with pytest.raises(InputError, match="no KL"):
        certify(Ledger(*rows, kl=[1, 1], bound="exact", planned_samples=710))


def test_unequal_weights_are_off_the_plan():
    ledger = Ledger([100, 600], [0.1, 0.1], bound="exact", planned_samples=700, off_plan=0.1)
    assert certify(ledger).value == pytest.approx(beta.isf(0.045, 71, 630))
    by_task = certify(ledger, weighting="task")
    assert (by_task.bound, by_task.certified) == ("anytime", True)
    assert by_task.share == pytest.approx(0.1)


def test_a_rounded_risk_counts_as_the_next_error():
    ledger = Ledger(710, [0.1254], bound="exact", planned_samples=710)
    assert certify(ledger).value == exact(90, 710)


def test_a_ledger_keeps_its_plan_and_variances_in_a_file(tmp_path):
    ledger = Ledger(bound="variance_adaptive", planned_samples=600, loss_range=2, share=0.5)
    losses = np.random.default_rng(0).uniform(0.4, 0.8, (3, 200))
    for each in losses:
        ledger.add(losses=each)
    jaxcl.write_ledger(ledger, tmp_path / "ledger.csv")
    pooled = variance_adaptive(losses.mean(), losses.var(), 600, delta=0.025, loss_range=2)
    assert certify(jaxcl.read_ledger(tmp_path / "ledger.csv")).value == pytest.approx(pooled)


WRONG = np.arange(710) < 89


@pytest.mark.parametrize("given", [list, jnp.asarray, pd.Series, lambda x: x.astype(np.float16)])
def test_one_models_errors_get_the_exact_bound(given):
    certificate = certify_model(given(WRONG))
    assert certificate.certified and certificate.value == pytest.approx(beta.isf(0.05, 90, 621))
    assert "the true error is at most 14.8% (exact bound)." in str(certificate)


def test_one_models_tries_and_ends_share_delta():
    assert certify_model(WRONG, configurations=6).value == pytest.approx(0.1580, abs=1e-4)
    both = certify_model(WRONG, two_sided=True)
    assert (both.lower, both.value) == pytest.approx(
        (beta.ppf(0.025, 89, 622), beta.isf(0.025, 90, 621))
    )


def test_a_missing_loss_counts_against_each_end():
    both = certify_model(np.where(np.arange(710) >= 700, np.nan, WRONG), two_sided=True)
    assert (both.lower, both.value) == pytest.approx(
        (beta.ppf(0.025, 89, 622), beta.isf(0.025, 100, 611))
    )


def test_two_models_get_the_paired_bound():
    other = np.arange(710) < 140
    found = certify_model(WRONG, against=other, configurations=2)
    assert (found.lower, found.estimate, found.upper) == paired_difference(
        WRONG, other, delta=0.025
    )
    assert found.better == "the first model"
    assert certify_model(WRONG, against=WRONG[::-1]).better is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"losses": 0.1}, "not their mean"),
        ({"losses": [0, 0.3, 1]}, r"losses\[1\] is 0.3.*loss_range"),
        ({"losses": [0, 3], "loss_range": 2}, r"outside \[0, 2\]"),
        ({"losses": [0, 1], "against": [0, 1, 1]}, "same examples"),
    ],
)
def test_losses_that_cannot_be_certified_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        certify_model(**arguments)
