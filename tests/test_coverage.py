"""Seeded passes of the coverage study: a quick one for gross faults, and a slow one for fine."""

import numpy as np
import pytest
from scipy.stats import beta, binom

from experiments.coverage.scenarios import SCENARIOS, study
from experiments.coverage.trials import DELTA, Outcome, Scenario

FEW, MANY = 60, 500


def passes(name, runs):
    """A certificate that fails exactly as often as δ allows passes 99% of the time."""
    return study(name, runs)["failures"] <= binom.ppf(0.99, runs, DELTA)


def sharing_runs():
    """The scenarios, in groups that judge the same runs, so that one worker computes those once."""
    groups = {}
    for name, scenario in SCENARIOS.items():
        groups.setdefault(scenario.trials, []).append(name)
    return groups.values()


def is_long(name):
    compiled = "engine", "scope seen", "online, class quotas", "fault: initial weights"
    compiled += "fault: a final model", "fault: seeds"
    return name.startswith(compiled) or "every" in name


def quick(names):
    """A fault that shares the engine's runs is as long as they are."""
    return [] if names[0].startswith("engine") else [name for name in names if not is_long(name)]


@pytest.mark.parametrize(
    ("names", "runs"),
    [(quick(names), FEW) for names in sharing_runs() if quick(names)]
    + [pytest.param(names, MANY, marks=pytest.mark.slow) for names in sharing_runs()],
    ids=lambda value: value[0] if isinstance(value, list) else None,
)
def test_sound_certificates_hold_and_faults_are_caught(names, runs):
    found = {name: passes(name, runs) for name in names}
    assert found == {name: SCENARIOS[name].sound for name in names}


@pytest.mark.parametrize(("level", "is_sound"), [(DELTA, True), (2 * DELTA, False)])
def test_the_slow_pass_catches_a_bound_that_fails_at_twice_delta(level, is_sound, monkeypatch):
    samples, risk = 100_000, 0.3

    def clopper_pearson(errors):
        slack = beta.ppf(1 - level, errors + 1, samples - errors) - risk
        return Outcome(slack < 0, slack)

    def trials(runs):
        return np.random.default_rng(0).binomial(samples, risk, runs)

    monkeypatch.setitem(SCENARIOS, "exact", Scenario(trials, clopper_pearson))
    assert passes("exact", MANY) == is_sound
    assert binom.sf(binom.ppf(0.99, MANY, DELTA), MANY, 2 * DELTA) > 0.95
