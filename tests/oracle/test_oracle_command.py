"""`jaxcl oracle`, and the scripts for Table 3 and the figures."""

import csv
import json
import re
import sys

import numpy as np
import pytest

from experiments import oracle_figures, oracle_runs, oracle_table3
from jaxcl.cli import main
from jaxcl.oracle import OracleResult, OracleSettings, run_oracle
from jaxcl.report.oracle import CURVES, format_estimate, oracle_figure

SMALL = "--tasks 10 --features 10 --samples 32 --batch-size 16 --step-size 0.05"
EXACT = "swap --sampler expected --tasks 10 --features 10"


@pytest.fixture
def oracle(capsys):
    def run(words, *paths):
        status = main(["oracle", *words.split(), *map(str, paths)])
        return status, *capsys.readouterr()

    return run


@pytest.mark.slow
def test_json_gives_each_seed_and_shows_a_learner_that_follows_the_latest_task(oracle):
    status, out, _ = oracle(f"swap {SMALL} --seeds 2 --json")
    document = json.loads(out)
    assert (status, document["certified"], document["minimisers"]) == (0, False, "exact")
    first, second = document["seeds"]
    assert first["eq4"] != second["eq4"]
    for seed in first, second:
        assert seed["cumulative_loss"] < seed["eq5"] < seed["eq4"] < seed["average_error"]
        assert seed["previous_iterate"] == pytest.approx(seed["eq5"], rel=0.3)


def test_exact_posteriors_meet_the_same_tasks_and_agree_on_a_large_sample(oracle):
    expected = json.loads(oracle(f"{EXACT} --json")[1])["seeds"][0]
    out = oracle(f"{EXACT} --sampler empirical --samples 5001 --json")[1]
    empirical = json.loads(out)["seeds"][0]
    assert empirical["eq4"] == expected["eq4"]
    for name in ("cumulative_loss", "previous_iterate", "average_error", "kl"):
        assert empirical[name] == pytest.approx(expected[name], rel=0.05)
    assert empirical["cumulative_loss"] < empirical["lemma_a4"]


@pytest.mark.slow
def test_the_table_says_what_the_bounds_are_not_and_how_minimisers_were_found(oracle):
    status, out, _ = oracle(f"gradual --model mlp --hidden 20 --sampler accumulated {SMALL}")
    text = " ".join(out.split())
    assert status == 0
    assert re.search(r"equation 4 +\d", text)
    assert "not certificates" in text
    assert "come from optimisation" in text


def test_out_saves_a_run_and_never_replaces_one(oracle, tmp_path):
    folder = tmp_path / "new" / "run"
    document = json.loads(oracle(f"{EXACT} --seeds 2 --json --out", folder)[1])
    saved = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert json.loads(saved["oracle.json"]) == document
    assert saved["curves.png"].startswith(b"\x89PNG")
    rows = list(csv.DictReader(saved["curves.csv"].decode().splitlines()))
    assert len(rows) == 20
    assert float(rows[-1]["eq4"]) == document["seeds"][1]["eq4"]

    for taken in (folder, folder / "oracle.json", folder / "oracle.json" / "below"):
        status, _, err = oracle(f"{EXACT} --out", taken)
        assert status == 2
        assert "--out" in err
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == saved


@pytest.mark.slow
def test_a_diverged_chain_fails_the_run_and_leaves_no_average(oracle, tmp_path):
    status, out, err = oracle(f"swap {SMALL} --step-size 50 --json --out", tmp_path / "run")
    assert (status, out, list(tmp_path.iterdir())) == (3, "", [])
    assert re.search("seed 0: the chain diverged in task 1 of 10.*Lower the step size", err)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gradul", "Did you mean 'gradual'"),
        ("swap --seeds 0", "--seeds"),
        ("swap --tasks 0", "tasks must be"),
        ("swap --step-size 0", "--step-size must be"),
        ("gradual --drift 1e30", "too extreme"),
        ("swap --cooling 2", "at most 1"),
        ("swap --samples 100", "must divide"),
        ("swap --hidden 50", "--hidden has no effect"),
        ("swap --model mlp --sampler expected", "linear model only"),
        ("swap --model mlp --hidden 5 --tasks 10", "at least 20"),
        (f"{EXACT} --radius 1e-3", "leaves out true weights"),
    ],
)
def test_bad_input_gets_one_line(oracle, words, message):
    status, out, err = oracle(words)
    assert (status, out) == (2, "")
    (line,) = err.splitlines()
    assert message in line


def test_plots_and_tables_show_the_mean_and_its_standard_error():
    seeds = [
        OracleResult(seed, {name: np.arange(3.0) + shift for name in CURVES}, {"minimiser_gap": 0})
        for seed, shift in enumerate([1, 3])
    ]
    (axes,) = oracle_figure({"title": seeds}).axes
    assert axes.lines[0].get_xydata().tolist() == [[1, 2], [2, 3], [3, 4]]
    assert axes.collections[0].get_paths()[0].get_extents().intervaly.tolist() == [1, 5]
    assert (format_estimate([1, 3]), format_estimate([1.5])) == ("2 ± 1", "1.5")


@pytest.mark.slow
def test_the_scripts_share_saved_runs(tmp_path, monkeypatch, capsys):
    calls = []

    def quick_run(settings, seed, progress):
        calls.append((settings, seed))
        return run_oracle(OracleSettings(settings.scenario, "linear", "expected", 10, 10), seed)

    def script(module, *words):
        options = ["--seeds", "2", "--runs", str(tmp_path / "runs"), "--out", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", [module.__name__, *words, *options])
        module.main()

    monkeypatch.setattr(oracle_runs, "run_oracle", quick_run)
    script(oracle_figures, "5")
    assert len(calls) == 4
    assert (tmp_path / "oracle_figure5.png").exists()
    script(oracle_table3)
    assert len(calls) == len(set(calls)) == 18
    assert len(re.findall(r"^\| (swap|alternating|gradual) ", capsys.readouterr().out, re.M)) == 9
    rows = json.loads((tmp_path / "oracle_table3.json").read_text())["rows"]
    assert rows[-1]["seeds"][1] == quick_run(OracleSettings("gradual"), 1, None).summary()
