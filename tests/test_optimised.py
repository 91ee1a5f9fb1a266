"""The suite compiles without optimisation, to save time. Users do not."""

import os
import subprocess
import sys

import pytest

from tests.pages import ROOT

WHERE_ROUNDING_MATTERS = (
    "tests/bounds/test_traced.py",
    "tests/test_prng.py",
)


@pytest.mark.slow
def test_at_xlas_default_level():
    command = [sys.executable, "-m", "pytest", "-q", "--optimised"]
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    result = subprocess.run(
        [*command, *WHERE_ROUNDING_MATTERS], cwd=ROOT, env=environment, capture_output=True
    )
    assert result.returncode == 0, result.stdout.decode()[-3000:]
