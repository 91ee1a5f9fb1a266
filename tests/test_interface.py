"""Pins the public interface to interface.md, and its JSON to docs/formats.md."""

import inspect
import json
import re

import numpy as np

from jaxcl.cli import main
from jaxcl.options import declared
from tests import interface
from tests.pages import ROOT, text

PAGE = text(ROOT / "docs" / "formats.md")
# Their docstrings are yet to be written.
UNEXPLAINED = "jaxcl.learners.vi", "jaxcl.models.conv2d", "jaxcl.learners.Training."
UNEXPLAINED += ("jaxcl.learners.parts.Reservoir.",)


def documented(name):
    (cell,) = re.findall(rf"^\| {name} \| (.*) \|$", PAGE.partition("## JSON")[2], re.MULTILINE)
    inherited = documented("a certificate") if cell.startswith("a certificate") else set()
    return inherited | set(re.findall(r"`(\w+)`", cell))


def test_names_signatures_and_flags():
    assert interface.listing() == text(interface.PAGE), "run: python -m tests.interface"


def unexplained(function):
    """The arguments that have no entry under `Args`, and that the text does not name in code."""
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    names = [name for name in names if name != "self" and not name.startswith("_")]
    quoted = re.findall(r"`(\w+)", inspect.getdoc(function) or "")
    return [n for n in names if n not in quoted and not declared(function, n)[n].text]


def test_every_public_function_explains_its_arguments():
    def careless(first, second, third):
        """Takes the `first` thing, and then a third.

        Args:
            second: another.
        """

    assert unexplained(careless) == ["third"]
    found = {name: unexplained(function) for name, function in interface.public_functions()}
    assert not {
        name: each for name, each in found.items() if each and not name.startswith(UNEXPLAINED)
    }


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
