"""Experiments that cannot fit are refused before they start."""

import pytest

from jaxcl import InputError, limits
from jaxcl.cli import main
from jaxcl.oracle import Langevin, OracleSettings, run_oracle
from jaxcl.oracle.sizes import require_room

BILLION = 10**9
MEMORY = "the memory limit here is 6.0 GiB"
STEPS = "the limit is 100,000,000"


@pytest.fixture(autouse=True)
def six_gibibytes(monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 6 * 2**30)


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        (f"--features {BILLION}", MEMORY),
        (f"--tasks {BILLION} --sampler expected", MEMORY),
        (f"--samples {BILLION}", MEMORY),
        (f"--samples {BILLION} --sampler empirical", MEMORY),
        (f"--samples {BILLION} --sampler accumulated", MEMORY),
        (f"--epochs {BILLION}", STEPS),
        ("--tasks 1000000 --sampler accumulated --model mlp", MEMORY),
        (f"--seeds {BILLION} --tasks 1", MEMORY),
        ("--hidden 1000000 --model mlp", MEMORY),
        ("--features 30000 --sampler empirical", MEMORY),
        (f"--tasks {10**12}", "the limit of 2,147,483,647"),
    ],
)
def test_the_command_names_the_limit_and_the_flag(words, limit, capsys):
    assert main(["oracle", "swap", *words.split()]) == 2
    message = capsys.readouterr().err
    assert limit in message
    assert words.split()[0] in message


def test_python_is_told_the_arguments_names():
    with pytest.raises(InputError, match="Lower `epochs` or `samples`"):
        run_oracle(OracleSettings("swap", langevin=Langevin(epochs=BILLION)))


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": "empirical"},
        {"model": "mlp", "hidden": 40_000},
        {"features": 100_000},
        {"sampler": "accumulated"},
        {"sampler": "expected", "langevin": Langevin(samples=2**30)},
    ],
)
def test_large_experiments_that_fit_are_let_through(options):
    assert require_room(OracleSettings("swap", **options), seeds=1000) is None
