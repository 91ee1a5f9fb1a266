"""The suite compiles without optimisation, to save time. Users do not."""

import os
import subprocess
import sys

import pytest

from tests.pages import ROOT

LEDGER = "tests/released/test_ledgers.py::test_a_short_run_gives_the_released_ledger"
WHERE_ROUNDING_MATTERS = (
    *(f"{LEDGER}[{name}]" for name in ("ewc_holdout", "vi_self", "bayes_head_self")),
    "tests/bounds/test_traced.py",
    "tests/test_fast_keys.py",
)


@pytest.mark.slow
def test_at_xlas_default_level():
    command = [sys.executable, "-m", "pytest", "-q", "--optimised"]
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    result = subprocess.run(
        [*command, *WHERE_ROUNDING_MATTERS], cwd=ROOT, env=environment, capture_output=True
    )
    assert result.returncode == 0, result.stdout.decode()[-3000:]
