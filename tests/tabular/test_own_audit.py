"""`update` and `run table` with labels that their own model's confidence steers."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, daily

SAMPLE = Path(__file__).parents[1] / "store/samples/audit-2"
TABLE = {"label": "label", "id": "id", "time": "when", "model": "linear", "learner": "sgd"}
FLAGS = [word for name, value in TABLE.items() for word in (f"--{name}", value)]


@pytest.mark.slow
def test_the_audit_is_of_the_models_own_predictions_and_it_learns_only_the_drawn_rows(
    tmp_path, write, shop
):
    first, rows = write(shop(300)), shop(600, 1, 300, day=7)
    folders = tmp_path / "a", tmp_path / "b"
    for folder in folders:
        status = daily.update(folder, first, **TABLE, labelled=100, stratified=True, seed=1)
    assert status.overall.lower == pytest.approx(1)
    assert status.verdict(0.5).outcome == "undecided"
    predicted = jaxcl.load_model(folders[0]).predict_table(write(rows), whole_windows=True)
    wrong = np.array(predicted.values) != [row[-1] for row in rows]

    status = daily.update(folders[0], write(rows))
    assert status.test_risk == pytest.approx((300 + wrong.sum()) / 900)
    assert status.overall.lower < status.test_risk < status.overall.value < status.test_risk + 0.15
    assert status.recent.first_task == "2" and status.verdict(0.3).outcome != "bad"
    assert status.baseline.test_risk > status.test_risk
    assert status.overall.premises[2].status == "declared"
    drawn = list(csv.DictReader((folders[0] / "drawn.csv").read_text().splitlines()))[100:]
    by_id = dict(zip(predicted.ids, predicted.values, strict=True))
    assert all(row["prediction"] == by_id[row["id"]] for row in drawn)
    chances = [float(row["chance"]) for row in drawn]
    assert max(chances) > 1.3 * min(chances)

    kept = {row["id"] for row in drawn}
    others = [row if row[1] in kept else [*row[:-1], "big"] for row in rows]
    assert daily.update(folders[1], write(others)).answers == status.answers
    models = [jaxcl.load_model(folder) for folder in folders]
    assert models[0].predict_table(first) == models[1].predict_table(first)
    assert "through task 2" in models[0].description


@pytest.mark.slow
def test_a_backtest_of_a_regression_can_be_carried_on_and_reported(tmp_path, write, shop, ask):
    flags = [*FLAGS, "--label", "size", "--loss", "absolute", "--loss-range", 3, "--every", "1d"]
    flags += ["--labelled", 20, "--alarm-above", 1.5]
    run = ask("run", "table", "--data", write(shop(200)), *flags, "--out", tmp_path / "out")
    assert run["lower"] < run["test_risk"] < run["certificate"] < 3
    assert (run["tasks"], run["alarm"]["tasks"]) == (4, [])
    rows = shop(50, 1, 200, day=5)
    rows[0][2] = ""
    gate = "--max-risk", 3, "--max-age", "inf", "--three-way"
    later = ask("update", tmp_path / "out", write(rows), *gate)
    assert (later["tasks"], later["test_risk"], later["pending"]) == (5, None, 0)
    assert "2024-03-01 to 2024-03-05" in jaxcl.html_report([tmp_path / "out"])


def test_what_does_not_suit_it_is_refused(tmp_path, write, shop, ask):
    source = write(shop(10))
    with pytest.raises(InputError, match="`labelled=M`"):
        daily.update(tmp_path / "new", source, **TABLE, stratified=True)
    run = "run", "table", "--data", source, *FLAGS, "--labelled", 5, "--stratified"
    assert "--seeds is not for" in ask(*run, "--seeds", 3, status=2)
    assert "cut the table" in ask(*run, status=2)
    assert "is for a table" in ask("run", "--alarm-above", 0.1, status=2)


@pytest.mark.slow
def test_the_stored_sample_gives_its_answer_and_carries_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path / "copy"))
    expected, status = json.loads(Path("expected.json").read_text()), daily.status("update")
    error = {name: getattr(status.answers["error"], name) for name in expected["update"]["error"]}
    assert error == pytest.approx(expected["update"]["error"])
    assert status.test_risk == pytest.approx(expected["update"]["test_risk"])
    predicted = jaxcl.load_model("update").predict_table("day3.csv")
    assert predicted.values == expected["update"]["predictions"]
    assert daily.update("update", "day3.csv").overall.tasks == 3
