import json
import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from jaxcl import InputError, Ledger, bounds, certify, samples_needed
from jaxcl.bounds.rounding import format_confidence, format_upper

SIZES, RISKS, KLS = np.array([20, 200, 50, 400]), np.array([0.3, 0.1, 0.2, 0.05]), np.arange(4.0)


def close(value):
    return pytest.approx(value, rel=1e-11)


def test_sample_weighting_pools_the_examples():
    certificate = certify(Ledger(SIZES, RISKS, KLS))
    assert certificate.value == close(bounds.anytime(SIZES @ RISKS / 670, 6, 670))
    assert (certificate.samples, certificate.tasks, certificate.kl) == (670, 4, 6)
    assert sum(certificate.terms) == close(certificate.value)
    assert certificate.terms.confidence == close(certify(Ledger(SIZES, RISKS)).terms.confidence)
    assert certificate.holds_at_all_times
    assert certificate.premise_summary == "premises declared, not checked"
    json.dumps(certificate.as_dict(), allow_nan=False)


def worst_case_for_two_tasks(sizes, weights, risks, kl):
    """The weighted bound from the primal side: a search along each rate's constraint."""
    weights, best = weights / weights[0] * sizes[0], 1.0
    for c in np.geomspace(1e-5, 30, 160):
        rates = c * weights / sizes
        capacity = c * weights @ risks + kl + math.log(160 / 0.05)
        spent = np.linspace(0, min(capacity, sizes[0] * rates[0]), 20_001)
        first, second = (
            np.minimum(np.expm1(-share / size) / np.expm1(-rate), 1)
            for share, size, rate in zip((spent, capacity - spent), sizes, rates, strict=True)
        )
        best = min(best, (weights[0] * first + weights[1] * second).max() / weights.sum())
    return best


@pytest.mark.parametrize("seed", range(8))
def test_weighted_bound_matches_a_direct_search(seed):
    random = np.random.default_rng(seed)
    sizes, weights = np.floor(10 ** random.uniform(0.5, 3.5, 2)), 10 ** random.uniform(-1, 1, 2)
    risks, kl = random.uniform(0, 1, 2) ** 3, random.uniform(0, 5)
    value = certify(Ledger(sizes, risks, [kl, 0], weight=weights)).value
    assert 0 <= value - worst_case_for_two_tasks(sizes, weights, risks, kl) + 1e-15 < 1e-5


def test_weights_have_no_unit_and_proportional_ones_are_sample_weighting():
    by_sample = certify(Ledger(SIZES, RISKS)).value
    assert certify(Ledger(SIZES, RISKS, weight=SIZES * 0.1)).value == close(by_sample)
    by_task = certify(Ledger(SIZES, RISKS), weighting="task")
    assert by_task.empirical_risk == close(RISKS.mean())
    assert certify(Ledger(SIZES, RISKS, weight=[7e6] * 4)).value == pytest.approx(by_task.value)


@given(
    st.lists(st.tuples(st.integers(1, 10**12), st.floats(0, 1), st.floats(1e-15, 1e15)), min_size=1)
)
def test_any_weighted_ledger_gives_a_value_in_range(rows):
    sizes, risks, weights = zip(*rows, strict=True)
    certificate = certify(Ledger(sizes, risks, weight=weights))
    assert certificate.empirical_risk <= certificate.value <= 1


def test_gibbs_spends_half_of_delta_on_its_draws():
    certificate = certify(Ledger(100, [0.1] * 10, [2.0] * 10, draws=[30] * 10))
    estimated = bounds.anytime(0.1, 0, 300, delta=0.025)
    assert certificate.terms.monte_carlo == close(estimated - 0.1)
    assert certificate.value == close(bounds.anytime(estimated, 20, 1000, delta=0.025))
    paper = certify(Ledger(100, [0.1] * 10, [2.0] * 10, draws=[30] * 10), bound="eq3")
    assert paper.uncapped == close(bounds.eq3(estimated, 20, 1000, 10, delta=0.025))


def test_draws_out_of_proportion_keep_the_tasks_weights():
    """Pooling the draws would let many draws on an easy task hide a hard one."""
    certificate = certify(Ledger(10**6, [0.0, 0.5], draws=[10**6, 100]))
    estimated = certify(Ledger([10**6, 100], [0.0, 0.5]), weighting="task", delta=0.025).value
    assert 0.25 < estimated == close(certificate.empirical_risk + certificate.terms.monte_carlo)


def test_windows_pay_for_their_start():
    ledger = Ledger(SIZES, RISKS, KLS)
    tail = Ledger(SIZES[2:], RISKS[2:], KLS[2:])
    assert certify(ledger, last=2).value == close(certify(tail, delta=0.05 / 12).value)
    assert certify(ledger, start=3).value == certify(ledger, last=2).value
    assert certify(ledger, start=3, start_fixed=True).value == close(certify(tail).value)
    assert certify(ledger, last=99).value == close(certify(ledger, delta=0.025).value)
    single = certify(ledger, start=2, stop=2, bound="single_kl")
    budget = (1 + math.log(2 * math.sqrt(200) * 6 / 0.05)) / 200
    assert single.value == close(bounds.kl_inverse(0.1, budget))
    assert "on task 2 " in str(single)


def test_a_ledger_cut_short_at_the_front_still_pays_for_its_position():
    whole, cut = Ledger(50, [0.1] * 300), Ledger(50, [0.1] * 10, task=range(291, 301))
    assert certify(cut, last=5).value == certify(whole, last=5).value


def test_configurations_share_delta_and_cannot_be_forgotten():
    ledger = Ledger(SIZES, RISKS, configurations=10)
    assert certify(ledger).value == close(certify(Ledger(SIZES, RISKS), delta=0.005).value)
    with pytest.raises(InputError, match="10 configurations"):
        certify(ledger, configurations=1)


@pytest.mark.parametrize("bound", ["anytime", "eq1", "eq2", "eq3", "hoeffding"])
def test_a_loss_range_scales_the_certificate(bound):
    unit = certify(Ledger(SIZES, RISKS, KLS, draws=[50] * 4), bound=bound, weighting="task")
    scaled = Ledger(SIZES, 7 * RISKS, KLS, draws=[50] * 4, loss_range=7)
    assert certify(scaled, bound=bound, weighting="task").uncapped == pytest.approx(
        7 * unit.uncapped
    )


def test_the_papers_bounds_use_the_smallest_sample_and_say_when_they_hold():
    ledger = Ledger(SIZES, RISKS, KLS)
    certificate = certify(ledger, bound="eq3")
    assert certificate.uncapped == close(bounds.eq3(RISKS.mean(), 6, 80, 4))
    assert certificate.value == 1
    assert not certificate.holds_at_all_times
    assert not certify(ledger, bound="eq1").holds_at_all_times
    assert certify(ledger, bound="eq1", lam=2.0).holds_at_all_times
    assert certify(ledger, bound="eq1", planned_tasks=9).certified
    assert "premise 5" in certify(ledger, bound="eq3", planned_tasks=9).reasons[0]


def test_a_window_does_not_excuse_stopping_early():
    ledger = Ledger(100, [0.1] * 7, bound="eq3", planned_tasks=10)
    for window in ({"start": 1, "start_fixed": True}, {"last": 100}, {"start": 2}):
        assert not certify(ledger, **window).certified
    assert certify(ledger, last=5).certified


@pytest.mark.parametrize(
    "changes",
    [
        {"planned_tasks": 4},
        {"planned_samples": 670, "planned_risk": 0.08},
        {"bound": "subgaussian", "variance_proxy": 1e-6},
    ],
)
def test_a_finished_run_cannot_be_given_new_plans_or_assumptions(changes):
    with pytest.raises(InputError, match="the run"):
        certify(Ledger(SIZES, RISKS, provenance=bounds.Provenance(checked=True)), **changes)


def test_a_planned_number_of_tasks_fixes_lam():
    planned = certify(Ledger(36, [0.05] * 10), bound="eq1", planned_tasks=365).uncapped
    assert planned == close(bounds.eq1(0.05, 0, 360, 10, lam=math.sqrt(36 * math.log(20) / 365)))


def test_a_subgaussian_loss_has_no_cap():
    ledger = Ledger(100, [12.0, 14.0], bound="subgaussian", variance_proxy=4.0)
    assert certify(ledger).value == close(13 + math.sqrt(2 * 4 * math.log(20) / 200))


@pytest.mark.parametrize(
    "settings", [{}, {"weighting": "task"}, {"bound": "eq2"}, {"bound": "eq1"}]
)
def test_the_curve_is_the_certificate_after_each_task(settings):
    ledger = Ledger(SIZES, RISKS, KLS, draws=[40] * 4)
    each = [certify(ledger, stop=stop, **settings).uncapped for stop in range(1, 5)]
    np.testing.assert_allclose(bounds.bound_curve(ledger, **settings), each, rtol=1e-12)


def test_adding_tasks_in_any_form_gives_the_same_ledger():
    ledger = Ledger()
    ledger.add(4, 0.25)
    ledger.add(np.int64(2), np.array([0.5]), kl=np.float32(1.5))
    with pytest.raises(InputError, match="earlier tasks have a KL"):
        ledger.add(4, 0.25)
    ledger.add(losses=np.array([True, False, False, False, False]), kl=0)
    ledger.add(losses=[0.0, math.nan], kl=0)
    assert ledger.samples.tolist() == [4, 2, 5, 2]
    assert ledger.empirical_risk.tolist() == [0.25, 0.5, 0.2, 0.5]
    assert ledger.kl.tolist() == [0, 1.5, 0, 0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"samples": 10, "empirical_risk": 4.5}, "row 2, column empirical_risk"),
        ({"samples": 0, "empirical_risk": 0.1}, "row 2, column samples"),
        ({"samples": 2.5, "empirical_risk": 0.1}, "whole number"),
        ({"samples": 10, "empirical_risk": 0.1, "kl": -1}, "negative"),
        ({"samples": 10, "empirical_risk": math.nan}, "finite"),
        ({"samples": 10, "empirical_risk": 0.1, "draws": 5}, "every task or for none"),
        ({"samples": 10, "empirical_risk": 0.1, "task": 1}, "twice"),
        ({"samples": 10, "empirical_risk": [0.1, 0.2]}, "one number"),
        ({"losses": [0.5, 2.0]}, r"losses\[1\]"),
        ({"losses": np.zeros((4, 4))}, "flat"),
        ({"losses": []}, "empty"),
        ({"samples": 10}, "either"),
    ],
)
def test_a_bad_row_is_named_and_not_added(row, cause):
    ledger = Ledger(10, [0.1])
    with pytest.raises(InputError, match=cause):
        ledger.add(**row)
    assert len(ledger) == len(ledger.samples) == len(ledger.kl) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"delta": 5}, "between 0 and 1"),
        ({"bound": "eq4"}, "unknown bound"),
        ({"dleta": 0.1}, "Did you mean 'delta'"),
        ({"lam": 2.0}, "anytime has no lam"),
        ({"bound": "subgaussian"}, "variance_proxy"),
        ({"bound": "eq3", "weighting": "sample"}, "equally"),
        ({"bound": "single_kl"}, "single task"),
        ({"weighting": "weight"}, "weight column"),
        ({"loss_range": 0.5}, "can reach 1"),
        ({"start": 5}, "not within"),
        ({"last": 0}, "last"),
        ({"last": 2, "start_fixed": True}, "never fixed"),
        ({"planned_risk": 0.1}, "needs `planned_samples`"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        certify(Ledger(SIZES, RISKS), **options)


@given(st.floats(1e-12, 1e12))
def test_print_rounds_up(value):
    shown = Decimal(format_upper(value).removesuffix("%").replace(",", "")) / 100
    assert Decimal(value) <= shown <= Decimal(value) * Decimal("1.0101")


def test_confidence_is_never_rounded_to_certainty():
    assert [format_confidence(d) for d in (0.05, 0.1, 1e-12)] == ["95%", "90%", "99.9999999999%"]


@pytest.mark.parametrize("settings", [{}, {"bound": "eq3"}, {"delta": 0.01, "configurations": 4}])
def test_the_planner_finds_the_smallest_sufficient_size(settings):
    size = samples_needed(0.02, 0.05, 100, **settings)
    enough, short = (certify(Ledger(m, [0.05] * 100), **settings).value for m in (size, size - 1))
    assert enough <= 0.07 < short


def test_the_planner_agrees_with_hoeffdings_formula_and_gains_from_tuning():
    exact = brentq(lambda m: math.sqrt(math.log(20) / (2 * m * 50)) - 0.01, 1, 1e6)
    assert samples_needed(0.01, 0.2, 50, bound="hoeffding") == math.ceil(exact)
    tuned = samples_needed(0.01, 0.2, 50, tuned=True)
    assert tuned < 0.75 * samples_needed(0.01, 0.2, 50)
    assert certify(Ledger(tuned, [0.2] * 50), planned_samples=50 * tuned, planned_risk=0.2).meets(
        0.21
    )
    with pytest.raises(InputError, match="no sample size"):
        samples_needed(0.01, 0.05, 10, bound="eq3")
