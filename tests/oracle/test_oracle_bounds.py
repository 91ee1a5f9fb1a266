"""Oracle bounds against cases worked by hand, and against exact Gibbs posteriors."""

import itertools

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from jaxcl.errors import InputError
from jaxcl.oracle import (
    OracleSettings,
    corollary_a7,
    eq4,
    eq5,
    expected_gibbs,
    lemma_a4,
    run_oracle,
    scenario_bound,
    true_risk,
)
from jaxcl.oracle.bounds import effective_loss_bound, lipschitz_constant
from jaxcl.oracle.risk import Predictors, average_error

BY_HAND = np.array([[0.0], [2.0], [-1.0]])


def gibbs_loss(weights):
    """CuL / T of the expected Gibbs posterior at a large λ, from the prior N(0, 1)."""
    path = expected_gibbs(weights, 1e6, 1.0)
    return true_risk(path.predictors.select(slice(1, None)), weights).mean()


def test_equations_4_and_5_by_hand():
    # The pooled minimisers are 0 and 1; the single-task ones are 0 and 2.
    np.testing.assert_allclose(eq4(BY_HAND), [0, 4 / 2, (4 + 4) / 3])
    np.testing.assert_allclose(eq5(BY_HAND, 7.0), [7, (7 + 4) / 2, (7 + 4 + 9) / 3])


def test_corollary_a7_by_hand():
    # R = 2 gives G = 8. Both later tasks are at a mean distance of 2; the pooled risks are 0, 1.
    np.testing.assert_allclose(corollary_a7(BY_HAND, 7.0), [7, (7 + 16) / 2, (7 + 16 + 17) / 3])


@pytest.mark.parametrize(
    ("scenario", "weights", "coarse", "added"),
    [
        ("stationary", [1, 1, 1, 1], False, 0),
        ("alternating", [1, -1, 1, -1], False, (1 + 1) / 2 + 12 * 2 / 2),
        ("alternating", [1, -1, 1, -1], True, 12 * 2),
        ("swap", [1, 1, -1, -1], False, 12 * 2 / 4),
        ("gradual", [0, 0.25, 0.75, 1], False, 12 * 0.5),
    ],
)
def test_scenario_bounds_by_hand(scenario, weights, coarse, added):
    found = scenario_bound(scenario, np.array(weights)[:, None], 8.0, radius=3, coarse=coarse)
    assert found == pytest.approx(8 / 4 + added)


def test_average_error_is_the_mean_risk_over_the_tasks_so_far():
    rng = np.random.default_rng(0)
    slopes, spreads, weights = rng.normal(size=(5, 3)), rng.random(5), rng.normal(size=(5, 3))
    direct = [np.sum((slopes[t] - weights[: t + 1]) ** 2, axis=1).mean() for t in range(5)]
    found = average_error(Predictors(slopes, spreads), weights)
    np.testing.assert_allclose(found, direct + spreads)


@pytest.mark.parametrize("scenario", ["stationary", "alternating", "swap", "gradual"])
def test_equation_4_holds_for_the_expected_posterior_up_to_its_first_task_term(scenario):
    result = run_oracle(
        OracleSettings(scenario, sampler="expected", inverse_temperature=1e8, features=50)
    )
    curves, horizon = result.curves, np.arange(1, 201)
    bound = curves["eq4"] + result.constants["first_task_term"] * 200 / horizon
    assert np.all(curves["cumulative_loss"] <= bound)
    assert np.all(bound <= curves["corollary_a7"] * (1 + 1e-12))
    if scenario == "stationary":
        assert curves["cumulative_loss"][-1] > curves["eq4"][-1]  # so that term is needed
    else:
        assert curves["cumulative_loss"][-1] > 0.85 * bound[-1]
    if scenario in ("stationary", "alternating"):
        assert curves["cumulative_loss"][-1] <= result.constants["scenario_bound"]


@pytest.mark.parametrize("tasks", [200, 20_000])
def test_counterexample_to_equation_5_and_the_swap_bound(tasks):
    weights = np.repeat([[0.0], [1.0]], tasks // 2, axis=0)
    assert gibbs_loss(weights) == pytest.approx(1 / 4, abs=1 / tasks)
    assert eq5(weights, 1.0)[-1] == pytest.approx(2 / tasks)
    assert scenario_bound("swap", weights, 1.0) == pytest.approx(5 / tasks)
    assert eq4(weights)[-1] == pytest.approx(1 / 4, abs=1 / tasks)


@pytest.mark.parametrize("tasks", [200, 20_000])
def test_counterexample_to_the_gradual_bound(tasks):
    weights = np.linspace(0, 1, tasks)[:, None]
    assert gibbs_loss(weights) == pytest.approx(1 / 12, abs=1 / tasks)
    assert scenario_bound("gradual", weights, 1.0) == pytest.approx(1 / tasks + 4 / (tasks - 1))


def test_the_lipschitz_constant_holds_on_the_ball_and_cannot_be_lowered():
    h, v, w = np.random.default_rng(0).normal(size=(3, 100_000, 2))
    h, v, w = (3 * p / np.maximum(np.linalg.norm(p, axis=1, keepdims=True), 1) for p in (h, v, w))
    change = np.abs(np.sum((h - v) ** 2 - (h - w) ** 2, axis=1)) / np.linalg.norm(v - w, axis=1)
    assert 0.95 * lipschitz_constant(3) < change.max() <= lipschitz_constant(3)


@pytest.mark.parametrize("inverse_temperature", [0.1, 1.0, 10.0])
def test_lemma_a4_holds_in_expectation_over_every_possible_sample(inverse_temperature):
    """Two constant classifiers under the 0-1 loss, on three tasks of two coin flips each."""
    heads = np.array([0.9, 0.2, 0.6])
    risks = np.stack([heads, 1 - heads], axis=1)
    loss = bound = 0.0
    for flips in itertools.product([0, 1], repeat=6):
        seen = np.reshape(flips, (3, 2))
        chance = np.prod(np.where(seen, heads[:, None], 1 - heads[:, None]))
        empirical = np.stack([seen.mean(axis=1), 1 - seen.mean(axis=1)], axis=1)
        q = np.exp(-inverse_temperature * np.cumsum([[0, 0], *empirical], axis=0))
        q /= q.sum(axis=1, keepdims=True)
        loss += chance * np.sum(q[1:] * risks, axis=1).mean()
        previous = np.sum(q[:-1] * empirical, axis=1)
        found = lemma_a4(previous, inverse_temperature, 1.0, 2)[-1]
        assert found == pytest.approx(previous.mean() + inverse_temperature / 2)
        bound += chance * found
    assert loss <= bound


def test_the_effective_loss_bound_controls_the_lower_tail():
    # The worst case in the unit ball is h = −w, whose residual has variance 4 + σ².
    variance, k = 4 + 0.5**2, effective_loss_bound(1.0, 0.5)

    def log_moment(u):
        return np.log(quad(lambda z: norm.pdf(z) * np.exp(u * variance * (1 - z**2)), -9, 9)[0])

    ratios = [log_moment(u) / (u * k) ** 2 for u in (1e-3, 0.1, 1.0)]
    assert 0.6 < max(ratios) <= 1


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="norm 2"):
        corollary_a7(BY_HAND, 1.0, radius=1.5)
    for scenario in ("stationary", "alternating", "swap"):
        with pytest.raises(InputError, match="do not follow"):
            scenario_bound(scenario, BY_HAND, 1.0)
