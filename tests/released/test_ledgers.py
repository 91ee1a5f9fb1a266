"""Short runs give the ledgers that commit ef8594c gave, up to rounding."""

import json
from pathlib import Path

import pytest

import jaxcl
from tests.released.compatibility import RELEASED
from tests.released.records import differences, record_of
from tests.released.short_runs import IN_PYTHON, PRESETS, run_preset

LEDGERS = json.loads(Path(__file__).with_name("ledgers.json").read_text())
QUICK = {"sgd_holdout", "replay_self"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in LEDGERS]
)
def test_a_short_run_gives_the_released_ledger(name, digits, digits_folder, tmp_path):
    if name in PRESETS:
        runs = run_preset(name, digits_folder, tmp_path / "run")
    else:
        runs = IN_PYTHON[name](digits)
    for run, released in zip(runs, LEDGERS[name], strict=True):
        assert differences(record_of(run), released["columns"], name in PRESETS) == []
        certificate = jaxcl.certify(run.ledger)
        assert certificate.certified == released["certified"]
        assert certificate.value == pytest.approx(released["certificate"], abs=0.02)


def test_every_run_and_released_preset_has_a_ledger():
    assert LEDGERS.keys() == {*IN_PYTHON, *RELEASED["presets"]}


def test_another_seed_is_no_rounding():
    first, second = (run["columns"] for run in LEDGERS["sgd_holdout"])
    changed = {found.partition(":")[0] for found in differences(first, second)}
    assert changed == {"empirical_risk", "test_risk", "train_loss"}
