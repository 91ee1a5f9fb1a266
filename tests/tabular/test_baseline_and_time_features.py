import dataclasses
import statistics

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxcl
from experiments.traffic import LOSS_RANGE, traffic
from jaxcl import InputError, daily
from jaxcl.audit.baseline import Baseline
from jaxcl.cli import main
from jaxcl.store.folder import OpenFolder
from jaxcl.tabular import baseline

KEY = jax.random.key(0)


def guessed(labels, rows_per_task, **options):
    frame = pd.DataFrame({"x": range(len(labels)), "y": labels})
    stream = jaxcl.streams.table(frame, label="y", rows_per_task=rows_per_task, **options)
    return stream, stream.baseline(KEY).metrics


@pytest.mark.parametrize(
    ("labels", "options", "risks"),
    [
        ([*"aab", *"bbb", "b", "a", None], {}, [1, 1, 2 / 3]),
        ([None] * 3 + [*"aaa", *"aab"], {}, [1, 1, 1 / 3]),
        ([1, 2, 9, 3, 50, None], {"loss": "absolute", "loss_range": 10}, [10, 21 / 3]),
        ([1, 2, 9, 3, 6, 4], {"loss": "squared", "loss_range": 10}, [10, 5 / 3]),
    ],
)
def test_each_window_is_guessed_from_those_before_it(labels, options, risks):
    assert guessed(labels, 3, **options)[1] == {"baseline_empirical_risk": pytest.approx(risks)}


def test_only_the_latest_labels_are_kept(monkeypatch):
    monkeypatch.setattr(baseline, "LABELS_KEPT", 2)
    risks = guessed([*"aaaaaabbbb"], 2)[1]["baseline_empirical_risk"]
    assert risks.tolist() == [1, 0, 0, 1, 0]


def test_it_sees_and_is_scored_on_the_models_samples():
    y = np.random.RandomState(0).randint(100, size=60)
    stream, metrics = guessed(y, 20, labelled=3, loss="absolute", loss_range=100)
    samples = np.array(stream.samples_of(KEY))
    for task in (1, 2):
        errors = abs(y - statistics.median(y[samples[:task]].ravel().tolist()))
        assert metrics["baseline_empirical_risk"][task] == errors[samples[task]].mean()
        assert metrics["baseline_test_risk"][task] == errors.reshape(3, 20)[task].mean()


def test_tasks_without_a_guess_are_left_out_on_both_sides():
    metrics = {"empirical_risk": [1, 0.5, 0.1], "baseline_empirical_risk": [np.nan, 0.2, 0.6]}
    metrics = {name: np.array(values) for name, values in metrics.items()}
    ledger = jaxcl.Ledger([5, 5, 5], metrics["empirical_risk"], weight=[9, 1, 3])
    assert Baseline.of(ledger, metrics) is None
    ledger.provenance = dataclasses.replace(ledger.provenance, loss="0-1")
    assert Baseline.of(ledger, metrics)[1:] == pytest.approx((2, 0.5, 0.2, None, None))
    assert Baseline.of(ledger, {}) is None


WHEN = ["2024-03-30 23:30+01:00", "2024-03-31 03:30+02:00", "2024-04-01 00:10+02:00"]
BERLIN = pd.to_datetime(WHEN, utc=True).tz_convert("Europe/Berlin")


def timed(when, **options):
    frame = pd.DataFrame({"when": when, "x": 1, "y": "a"})
    return jaxcl.streams.table(frame, label="y", time="when", rows_per_task=9, **options)


@pytest.mark.parametrize("when", [WHEN, BERLIN, BERLIN.tz_localize(None)], ids=range(3))
def test_the_hour_and_the_weekday_are_local(when):
    stream = timed(when, time_features=True)
    assert {feature.name: feature.categories for feature in stream.rows.schema.features} == {
        "hour of when": ["23", "3", "0"],
        "weekday of when": ["Saturday", "Sunday", "Monday"],
        "x": (),
    }
    assert not stream.warnings


def test_they_are_suggested_for_times_of_day_alone():
    stream = timed(pd.date_range("2024-03-30", periods=5, freq="h"))
    assert [feature.name for feature in stream.rows.schema.features] == ["x"]
    assert "`time_features`" in stream.warnings[0]
    assert not timed(pd.date_range("2024-03-30", periods=5, tz="Europe/Berlin")).warnings
    assert not timed([1, 2, 3]).warnings


def test_they_need_dates():
    with pytest.raises(InputError, match="`time_features` needs dates"):
        timed([1, 2, 3], time_features=True)
    with pytest.raises(InputError, match="goes with `time"):
        guessed([*"ab"], 1, time_features=True)


@pytest.mark.slow
def test_a_backtest_shows_the_baseline_and_gains_from_the_clock(ask, tmp_path, capsys):
    traffic(8).to_excel(path := tmp_path / "traffic.xlsx", index=False)
    words = "run table --label vehicles --time when --every 1w --labelled 168 --time-features"
    words += f" --min-steps 100 --loss absolute --loss-range {LOSS_RANGE}"
    words = [*words.split(), "--data", str(path), "--out", str(tmp_path / "run")]
    (seed,) = ask(*words)["seeds"]
    y = traffic(8)["vehicles"].to_numpy().reshape(8, 168)
    errors = [LOSS_RANGE, *(abs(y[t] - np.median(y[:t])).mean() for t in range(1, 8))]
    assert seed["baseline"]["test_risk"] == pytest.approx(np.mean(errors))
    assert seed["baseline"]["model_test_risk"] == pytest.approx(seed["test_risk"])
    assert seed["baseline"]["certified"] is False
    assert jaxcl.read_folder(tmp_path / "run").results[0].metrics["test_risk"][-1] < errors[-1] / 4

    assert main(words) == 0
    for text in capsys.readouterr().out, jaxcl.html_report([tmp_path / "run"]):
        assert "Baseline (not a certificate): always predicting the median" in text
        assert f"{np.mean(errors):.4g}" in text


@pytest.mark.slow
def test_a_folder_grows_from_frames_and_remembers_its_baseline(ask, tmp_path, capsys):
    frame, folder = traffic(1), tmp_path / "live"
    frame["busy"] = frame.pop("vehicles") > 4000
    days = [frame[24 * day : 24 * day + 24] for day in range(5)]
    assert all(day["busy"].mean() < 0.5 for day in days)
    options = {"label": "busy", "time": "when", "model": "linear", "learner": "sgd"}
    daily.update(folder, days[0].set_index("when"), time_features=True, **options)
    status = daily.update(folder, pl.from_pandas(days[1]))
    assert status.baseline.empirical_risk == pytest.approx((1 + days[1]["busy"].mean()) / 2)
    assert status.baseline.model_empirical_risk == pytest.approx(status.overall.empirical_risk)
    assert ask("update", folder)["baseline"] == status.baseline.as_dict()

    days[1].to_csv(path := tmp_path / "day.csv")
    assert "same rows" in ask("update", folder, path)["warnings"][-1]
    with pytest.raises(InputError, match="fixed for good"):
        daily.update(folder, days[2], time_features=False)
    model = jaxcl.load_model(folder)
    assert model.predict_table(days[1].drop(columns="busy")) == model.predict_table(path)
    with pytest.raises(InputError, match="no column named when"):
        model.predict_table(days[1].drop(columns="when"))

    # As a folder that began without a baseline has it.
    stored = jaxcl.read_folder(folder)
    stored.state["baseline_labels"] = None
    del stored.results[0].metrics["baseline_empirical_risk"]
    OpenFolder(folder, "update").save(stored)
    assert daily.update(folder, days[2]).baseline is None
    assert daily.update(folder, days[3]).baseline[1:3] == (4, days[3]["busy"].mean())
    assert main(["update", str(folder)]) == 0
    assert "Baseline (not a certificate): from task 4 on" in capsys.readouterr().out
