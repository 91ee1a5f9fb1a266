"""Inputs that would give a false statement, and the shares of δ as a folder applies them."""

import numpy as np
import pandas as pd
import pytest

from jaxcl import InputError, daily
from jaxcl.audit.readings import ERROR
from jaxcl.bounds.stratified import sum_bounds

IDS = [f"r{row}" for row in range(200)]


def test_without_ids_an_earlier_batchs_labels_are_refused(folder):
    def day(number):
        frame = pd.DataFrame({"prediction": np.random.default_rng(number).choice(["a", "b"], 200)})
        drawn = daily.sample(folder, frame, 40, stratified=True)
        rows = np.array(drawn.ids, int)
        return pd.DataFrame({drawn.id_column: rows, "label": frame.prediction.values[rows - 1]})

    daily.record(folder, first := day(1))
    daily.record(folder, day(2))
    with pytest.raises(InputError, match="an earlier task's"):
        daily.record(folder, first)


@pytest.mark.parametrize(
    ("model", "rival", "message"),
    [
        (["ok", "fraud"], [0, 1], "none of the model's classes"),
        (["Spam", "spam"], ["spam"] * 2, "pam"),
    ],
)
def test_a_challenger_that_only_spells_differently_is_refused(folder, model, rival, message):
    frame = pd.DataFrame({"id": IDS, "prediction": model * 100, "rival": rival * 100})
    with pytest.raises(InputError, match=message):
        daily.sample(folder, frame, 40, challenger="rival")


def test_segments_are_text(folder, write):
    rows = [[name, "ab"[row % 3 > 0], ["1.1", "1.10"][row % 2]] for row, name in enumerate(IDS)]
    daily.sample(folder, write(rows, ["id", "prediction", "app"]), 40, segment="app")
    status = daily.record(folder, pd.DataFrame({"id": IDS, "label": "a"}))
    assert {"app=1.1", "app=1.10"} <= status.answers.keys()


def test_older_batches_cannot_pass_for_recent_ones(desk):
    desk.day(date="2026-12-02")
    desk.day(date="2026-12")
    with pytest.raises(InputError, match="give them in order"):
        desk.sample(date="2025-01-05")


def test_without_a_label_there_is_no_estimate(desk):
    desk.sample(confidence="confidence")
    error = desk.record([], allow_full_loss=True).answers["error"]
    assert (error.lower, error.estimate, error.upper) == (0, None, 1)


def test_each_interval_takes_its_share_of_delta(desk):
    for _ in range(3):
        status = desk.day(60, 400, 0.4, positive="yes", recent=2)
    wealth = status.readings.totals[ERROR].wealth
    # The error has 2 of 4.5 parts, an end has half, and the two starts have their own shares.
    starts = [(status.answers, 0, 0.5 + 0.36 / 1000), (status.recent_answers, 1, 0.36 / 1000)]
    for answers, first, share in starts:
        window = np.array([first]), np.array([2])
        ends = sum_bounds(wealth, *window, np.array([0.05 * 2 / 4.5 / 2 * share]))
        error = answers["error"]
        assert [error.lower, error.upper] == pytest.approx(np.ravel(ends) / error.rows)
        assert error.share == pytest.approx(2 / 4.5 * share)
