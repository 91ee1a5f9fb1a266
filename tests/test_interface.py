"""Pins the public interface to docs/api.md. A release may add to that page, but never take away."""

import json
import re

import numpy as np

from jaxcl.cli import main
from tests import interface

PAGE = interface.PAGE.read_text(encoding="utf-8")


def documented(name):
    (cell,) = re.findall(rf"^\| {name} \| (.*) \|$", PAGE.partition("## JSON")[2], re.MULTILINE)
    inherited = documented("a certificate") if cell.startswith("a certificate") else set()
    return inherited | set(re.findall(r"`(\w+)`", cell))


def test_names_signatures_and_flags():
    assert interface.listing() == PAGE.partition(interface.MARK)[2]


def test_json_fields(digits, digits_folder, tmp_path, monkeypatch, capsys):
    def output(command, *more):
        assert main([*command.split(), *map(str, more), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    np.save("x.npy", digits.x[:2])
    (tmp_path / "predictions.csv").write_text("id,prediction\na,1\n")
    (tmp_path / "labels.csv").write_text("id,label\na,1\n")
    (tmp_path / "labelled.csv").write_text("id,prediction,label\na,1,1\n")
    small = "--tasks 3 --seeds 1 --model linear --matrix --reserve-pool 90 --diagnostics"
    small += " --protocol online --train 200 --gain"
    run = output(f"run {small} --out run --data", digits_folder)
    certified = output("certify run/ledger-seed0.csv")
    oracle = output("oracle swap --sampler expected --features 5 --tasks 4")
    for name, document in {
        "run": run,
        "a run's seed": run["seeds"][0],
        "a certificate": run["seeds"][0]["final_model"],
        "a seed's `certified_forgetting`": run["seeds"][0]["certified_forgetting"],
        "certify": certified,
        "plasticity": output("plasticity run"),
        "its terms": certified["terms"],
        "a premise": certified["premises"][0],
        "sample": output("sample audit predictions.csv --labelled 1"),
        "update, record": output("record audit labels.csv"),
        "plan, given predictions": output("plan labelled.csv --slack 0.5 --tasks 9"),
        "predict": output("predict run x.npy"),
        "plan": output("plan --slack 0.02 --risk 0.05 --tasks 100"),
        "oracle": oracle,
        "an oracle's seed": oracle["seeds"][0],
    }.items():
        assert set(document) == documented(name), name
    output("sample strata predictions.csv --labelled 1 --stratified")
    fields = documented("update, record") | documented("a stratified audit")
    assert set(output("record strata labels.csv")) == fields
