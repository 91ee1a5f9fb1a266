"""Folders that earlier releases stored. They never change, and every release must carry them on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxcl
from jaxcl.cli import main

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(params=sorted(path.name for path in SAMPLES.iterdir()))
def expected(request, tmp_path, monkeypatch):
    """Works in a copy of one format's samples, and gives what its release computed from them."""
    monkeypatch.chdir(shutil.copytree(SAMPLES / request.param, tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


def test_every_kind_opens_with_its_certificate_and_history(expected):
    for kind, ledger in {"run": None, "update": "ledger.csv", "sample": "ledger.csv"}.items():
        folder = jaxcl.read_folder(kind)
        certificate = jaxcl.certify(folder.results[0].ledger)
        assert certificate.value == pytest.approx(expected[kind]["certificate"], rel=1e-9)
        assert [event.event for event in folder.history] == expected[kind]["events"]
        assert (
            jaxcl.certify(jaxcl.read_ledger(Path(kind, ledger or "ledger-seed0.csv")))
            == certificate
        )


@pytest.mark.parametrize("which", ["latest", "certified"])
def test_the_models_predict_as_they_did(expected, which):
    outputs = jaxcl.load_model("update", which).outputs(np.array(expected["update"]["x"], "f4"))
    np.testing.assert_allclose(outputs, expected["update"][which], rtol=1e-4, atol=1e-5)


def test_every_kind_can_be_carried_on(expected, digits_folder, capsys):
    assert main([*expected["run"]["command"].split(), "--data", str(digits_folder)]) == 0
    assert "1 were finished before" in capsys.readouterr().err
    risks = jaxcl.read_ledger("run/ledger-seed0.csv").empirical_risk
    np.testing.assert_allclose(risks, expected["run"]["risks_when_finished"], atol=0.02)

    with pytest.raises(jaxcl.InputError, match="same rows"):
        jaxcl.daily.update("update", "day2.csv")
    assert jaxcl.daily.update("update", "day3.csv").overall.tasks == 3

    assert jaxcl.daily.sample("sample", "predictions2.csv").ids == expected["sample"]["waiting"]
    assert jaxcl.daily.record("sample", "labels2.csv").overall.tasks == 2
