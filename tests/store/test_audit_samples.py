"""Audits in every format open as today's, and go on."""

import json
import shutil
from pathlib import Path

import pytest

from jaxcl import InputError, certify, daily, read_ledger
from jaxcl.store.checkpoints import Checkpoints

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def inside(tmp_path, monkeypatch):
    return lambda name: monkeypatch.chdir(shutil.copytree(SAMPLES / name, tmp_path / "copy"))


def figures(status):
    values = {"certificate": status.overall.value, "recent": status.recent.value}
    return values | {"pending": status.pending}


@pytest.mark.parametrize("design", ["uniform", "stratified"])
def test_format_3(inside, design):
    inside("audit-3")
    expected = json.loads(Path("expected.json").read_text())[design]
    assert figures(daily.status(design)) == pytest.approx(expected["stored"])
    assert daily.sample(design, "predictions1.csv").ids == expected["first"]
    assert figures(daily.record(design, f"{design}.csv")) == pytest.approx(expected["carried on"])


@pytest.mark.parametrize("kind", ["classes", "graded"])
def test_the_questions_of_classes_and_a_single_look(inside, kind):
    inside("audit-3")
    expected = json.loads(Path("expected.json").read_text())[kind]
    found = daily.record(kind, f"{kind}.csv").answers
    assert found.keys() == expected.keys()
    for name, ends in expected.items():
        assert [found[name].lower, found[name].upper] == pytest.approx(ends)


def test_an_audit_from_before_the_gain_keeps_its_questions(inside):
    inside("audit-2")
    assert daily.status("sample").answers.keys().isdisjoint({"gain", "f1"})


def test_an_older_folder_gets_todays_format_only_with_its_next_change(inside, write, snapshot):
    inside("format-1")
    before, first = snapshot(Path("sample")), daily.status("sample").overall
    with pytest.raises(InputError, match="was not drawn"):
        daily.record("sample", write([["other", 1]], ["id", "label"]))
    assert snapshot(Path("sample")) == before

    status = daily.record("sample", "labels2.csv")
    assert Checkpoints("sample").load()["format"] == 3
    assert not list(Path("sample").glob("kept-*.json"))
    ledger = read_ledger("sample/ledger.csv")
    assert ledger.empirical_risk[0] == first.empirical_risk
    assert certify(ledger).value == status.overall.value == daily.status("sample").overall.value


def test_a_folder_that_kept_only_its_latest_time_knows_a_late_task(inside):
    inside("audit-2")
    recency = daily.status("update").recency
    assert (recency.date, recency.too_late) == ("2024-03-02", None)
    content = (checkpoints := Checkpoints("update")).load()
    content["task_names"] = ["2024-03-02", "2024-01-01"]
    checkpoints.save(content, {}, spare=True)
    assert daily.status("update").recency.too_late == 2
