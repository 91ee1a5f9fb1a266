"""Reported values against high precision and published numbers."""

import math

import jax
import mpmath as mp
import numpy as np
import pytest

from jaxcl import InputError, bounds
from tests import reference


def assert_just_above(value, truth, tolerance=1e-12):
    assert isinstance(value, float)
    assert 0 <= mp.mpf(value) - truth <= tolerance * max(truth, 1)


def random_case(seed):
    random = np.random.default_rng(seed)
    risk = float(random.choice([0, random.uniform(), random.uniform() ** 6]))
    kl = float(random.choice([0, 10 ** random.uniform(-3, 4)]))
    size, tasks = (int(10 ** random.uniform(0, top)) for top in (5, 3))
    return risk, kl, size, tasks, 10 ** random.uniform(-9, -0.01), random


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_anytime(seed):
    risk, kl, size, tasks, delta, _ = random_case(seed)
    value = bounds.anytime(risk, kl, size * tasks, delta=delta)
    assert_just_above(value, reference.anytime(risk, kl, size * tasks, delta))


@pytest.mark.parametrize("seed", range(60))
def test_closed_forms(seed):
    risk, kl, size, tasks, delta, random = random_case(seed)
    scale, lam, delta2 = 10 ** random.uniform([-1, -2, -30], [2, 4, 0])
    ours, theirs = (
        (risk * scale, kl, size * tasks, tasks),
        (risk * scale, kl, size, tasks, delta, scale),
    )
    shared = {"delta": delta, "loss_range": scale}
    assert_just_above(bounds.eq1(*ours, **shared, lam=lam), reference.eq1(*theirs, lam))
    assert_just_above(bounds.hoeffding(*ours, **shared, lam=lam), reference.hoeffding(*theirs, lam))
    assert_just_above(bounds.eq3(*ours, **shared), reference.eq3(*theirs))
    value = bounds.eq2(*ours, **shared, lam=lam, delta2=delta2)
    assert_just_above(value, reference.eq2(*theirs, lam, delta2), 1e-11)
    value = bounds.subgaussian(*ours, delta=delta, variance_proxy=scale, lam=lam)
    assert_just_above(value, reference.subgaussian(*theirs, lam))


@pytest.mark.parametrize("tasks", [1, 12, 120, 100_000])
def test_equation_2_survives_an_underflowing_delta2_and_implies_equation_3(tasks):
    lam = mp.mpf(tasks) ** 1.5
    value = bounds.eq2(0.1, 30, 5000 * tasks, tasks)
    assert_just_above(value, reference.eq2(0.1, 30, 5000, tasks, 0.05, 1, lam, mp.exp(-lam)))
    assert value <= bounds.eq3(0.1, 30, 5000 * tasks, tasks)


def test_equation_2_with_delta2_of_one_is_vacuous():
    assert bounds.eq2(0.0, 0, 1000, 10, delta2=1.0) > 1


@pytest.mark.parametrize("bound", [bounds.eq1, bounds.hoeffding])
def test_default_lam_is_the_best_at_zero_kl(bound):
    best = bound(0.1, 0, 3600, 100, lam=np.geomspace(1e-3, 1e3, 20001)).min()
    assert bound(0.1, 0, 3600, 100) == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("q", [0, 1e-9, 0.02, 0.5, 0.999, 1])
@pytest.mark.parametrize("c", [0, 1e-14, 1e-4, 0.3, 50])
def test_kl_inverse(q, c):
    # The reference's own rounding, under a square root, is 1e-25.
    assert_just_above(bounds.kl_inverse(q, c), reference.kl_inverse(q, c) - 1e-24)


def test_published_certificates():
    """From the result files of Wu, Zhang, Chérief-Abdellatif and Seldin, "Recursive PAC-Bayes"."""
    n = 30_000
    value = bounds.kl_inverse(737 / n, math.log(80) / n)
    assert value == pytest.approx(0.027305699270062208, abs=1e-12)
    for errors, kl, published in (
        (10139, 80.83292, 0.3837803676549357),
        (10260, 86.555855, 0.38910774574478296),
    ):
        risk = bounds.kl_inverse(errors / n, math.log(100) / n)
        assert bounds.single_kl(risk, kl, n, delta=0.025) == pytest.approx(published, abs=1e-8)


@pytest.mark.parametrize(("kl", "paper", "ours"), [(0, 0.5657, 0.0568), (365, 0.6180, 0.1192)])
def test_a_year_of_36_labels_a_day(kl, paper, ours):
    assert bounds.eq3(0.05, kl, 36 * 365, 365) == pytest.approx(paper, abs=5e-5)
    assert bounds.anytime(0.05, kl, 36 * 365) == pytest.approx(ours, abs=5e-5)


def test_anytime_is_nearly_as_tight_as_the_kl_bound_for_one_sample_size():
    random = np.random.default_rng(0)
    risk, n = random.uniform(size=1000) ** 3, np.floor(10 ** random.uniform(1, 8, 1000))
    kl = 10 ** random.uniform(-2, 4, 1000)
    value = bounds.anytime(risk, kl, n)
    assert (value >= bounds.kl_inverse(risk, (kl + math.log(20)) / n) - 1e-12).all()
    # The largest rate is 30, which costs a little where the bound is within 1e-7 of vacuous.
    assert (value <= bounds.kl_inverse(risk, (1.01 * kl + math.log(4000)) / n) + 1e-8).all()


def test_a_tuned_mixture_gains_when_right_and_loses_at_most_ln_2_when_wrong():
    plain = bounds.anytime(0.05, 0, 10_000)
    right, wrong = bounds.tuned_mixture(10_000, 0.05), bounds.tuned_mixture(10, 0.9)
    assert np.exp(right.log_weights).sum() == pytest.approx(1)
    assert 0.75 < (bounds.anytime(0.05, 0, 10_000, mixture=right) - 0.05) / (plain - 0.05) < 0.85
    missed = bounds.anytime(0.05, 0, 10_000, mixture=wrong)
    assert plain < missed <= bounds.anytime(0.05, math.log(2), 10_000) + 1e-12


def test_reporting_leaves_the_process_in_float32():
    assert isinstance(bounds.anytime(jax.numpy.float32(0.1), 1, 100), float)
    assert jax.numpy.zeros(1).dtype == np.float32


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: bounds.anytime(math.nan, 0, 10), "empirical_risk"),
        (lambda: bounds.anytime(1.5, 0, 10), "empirical_risk"),
        (lambda: bounds.anytime(0.1, -math.inf, 10), "kl"),
        (lambda: bounds.anytime(0.1, 0, 0), "samples"),
        (lambda: bounds.anytime(0.1, 0, 10, delta=1), "delta"),
        (lambda: bounds.eq3(0.1, 0, 36, 365), "all tasks together"),
        (lambda: bounds.eq1(0.1, 0, 36, 3, lam=0), "lam"),
        (lambda: bounds.single_kl(0.1, 0, 7), "at least 8"),
        (lambda: bounds.single_kl(0.1, 0, 100, 2), "single task"),
        (lambda: bounds.kl_inverse(0.1, -1), "c must"),
    ],
)
def test_bad_input_on_the_host_is_an_error(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
