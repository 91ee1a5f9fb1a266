"""A quick, seeded pass of the coverage study."""

import pytest
from scipy.stats import binom

from experiments.coverage.scenarios import SCENARIOS, study
from experiments.coverage.trials import DELTA

RUNS = 60
# A certificate that fails exactly as often as δ allows stays within this 99% of the time.
ALLOWED = binom.ppf(0.99, RUNS, DELTA)


@pytest.mark.parametrize("name", SCENARIOS)
def test_sound_certificates_hold_and_faults_are_caught(name):
    result = study(name, RUNS)
    assert (result["failures"] <= ALLOWED) == result["sound"], result
