"""A gate passes only on evidence that is recent by its dates. Every date is relative to today."""

import datetime
import math

import numpy as np
import pytest

from jaxcl import InputError, daily
from jaxcl.audit import timeline


def ago(days):
    return datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(days)


@pytest.fixture
def wait(monkeypatch):
    now = timeline.today()
    return lambda days: monkeypatch.setattr(timeline, "today", lambda: now + days)


@pytest.mark.parametrize(
    ("gap", "fine", "stale"), [(1, 5, 9), (7, 12, 16), (30, 58, 62), (91, 180, 184)]
)
def test_a_gate_waits_for_two_usual_gaps_or_a_week(desk, wait, gap, fine, stale):
    for number in (2, 1, 0):
        status = desk.day(20, 20, 0, date=ago(gap * number))
    for days, passes in {0: True, fine: True, stale: False}.items():
        wait(days)
        assert status.meets(0.1) == passes
    assert status.verdict(0.1)[:4] == ("undecided", 0.1, None, True)
    assert status.meets(0.1, max_age=stale + 1) and not status.meets(0.1, max_age=fine)


def test_a_month_lasts_to_its_end(desk):
    last_month = ago(0).replace(day=1) - datetime.timedelta(1)
    assert desk.day(20, 20, 0, date=f"{last_month:%Y-%m}").meets(0.1)


@pytest.mark.parametrize("stratified", [False, True])
def test_a_batch_without_a_date_is_of_the_day_it_came(desk, ask, wait, stratified):
    desk.day(200, 200, 0, stratified=stratified)
    assert ask("record", desk.folder)["passed"] is None
    wait(30)
    status = daily.status(desk.folder)
    assert not status.recent.meets(0.1) and status.meets(0.1, max_age=40)
    commands = [["record", desk.folder], ["certify", desk.folder / "ledger.csv"]]
    for words in commands[: 2 - stratified]:
        failed = ask(*words, "--max-risk", 0.1, status=1)
        assert failed["passed"] is False and "days ago" in failed["stale"]
        assert ask(*words, "--max-risk", 0.1, "--max-age", 40)["passed"]
        assert ask(*words)["passed"] is None


def test_labels_may_be_late_while_batches_keep_coming(desk):
    for days in (22, 21, 20):
        desk.day(20, 20, 0, date=ago(days))
    for days in (15, 10, 5):
        assert not daily.status(desk.folder).meets(0.1)
        desk.sample(date=ago(days))
    assert daily.status(desk.folder).meets(0.1)


def test_labels_may_not_be_over_a_quarter_late(desk):
    for days in (170, 140, 110):
        desk.day(20, 20, 0, date=ago(days))
    for days in (80, 50, 20):
        desk.sample(date=ago(days))
    assert daily.status(desk.folder).meets(0.1)
    earlier = daily.status(desk.folder, stop=2)
    assert not earlier.meets(0.1) and earlier.meets(0.1, max_age=150)


@pytest.mark.parametrize(
    ("days", "last"),
    [([0] * 49 + [60], 0), ([*range(30), 900], 29), (range(100), 99), ([0, 1, 9], 9), ([4], 4)],
)
def test_stray_rows_do_not_date_a_window(days, last):
    assert timeline.last_but_strays(np.array(days, float)) == last


@pytest.mark.slow
def test_one_new_row_does_not_revive_an_old_export(tmp_path, write):
    def rows(*ages):
        x = np.random.default_rng(len(ages)).normal(size=len(ages))
        return write([[ago(n), v, v > 0] for n, v in zip(ages, x, strict=True)], ["day", "x", "y"])

    old = [64, 63, 62, 61] * 20
    options = {"label": "y", "time": "day", "labelled": 20, "model": "linear"}
    mistyped = daily.update(tmp_path / "whole", rows(*old, -3650), **options)
    assert mistyped.recency.date == str(ago(61)) and not mistyped.meets(1)
    daily.update(tmp_path / "cut", rows(*old), every="1d", **options)
    assert daily.update(tmp_path / "cut", rows(0)).recent.tasks == 1


def test_one_new_batch_does_not_revive_old_evidence(desk):
    for days in (202, 201, 200):
        desk.day(100, 100, 0, date=ago(days))
    drawn = desk.sample(5, 10, 0)
    assert not daily.status(desk.folder).meets(0.1)
    status = desk.record(drawn)
    assert status.overall.value < 0.1 < status.recent.value and status.recent.tasks == 1


def test_a_date_in_the_future_opens_no_gate_and_shuts_out_no_batch(desk, wait):
    status = desk.day(20, 20, 0, date=ago(-100))
    assert not status.meets(0.1)
    wait(100)
    assert not status.meets(0.1)
    wait(0)
    assert desk.day(20, 20, 0).meets(0.1)


@pytest.mark.slow
def test_late_rows_take_no_recent_tasks_place_and_older_ones_are_refused(folder, write):
    def days(*numbers):
        x = np.random.default_rng(numbers).normal(size=(len(numbers), 50))
        rows = [[ago(n), v, v > 0] for n, values in zip(numbers, x, strict=True) for v in values]
        return write(rows, ["date", "x", "y"])

    options = {"label": "y", "time": "date", "every": "1d", "labelled": 50, "model": "linear"}
    status = daily.update(folder, days(43, 42, 41, 40), recent=2, **options)
    assert not status.meets(1) and status.meets(1, max_age=math.inf)
    assert daily.update(folder, days(2, 1)).meets(1)
    with pytest.raises(InputError, match="older than all the recent tasks"):
        daily.update(folder, days(3, 0))
    recent = daily.update(folder, days(2)).recent
    assert (recent.first_task, recent.last_task) == ("5", "7")
