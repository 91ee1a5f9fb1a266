"""Requirements, the gain over doing nothing, the questions of classes, and the alarms' reach."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import jaxcl
from jaxcl import InputError, daily
from jaxcl.audit.requirements import Requirement
from jaxcl.report.audit_summary import estimate_cell
from jaxcl.report.status import describe_status
from jaxcl.report.text import to_text


def audited(folder, batch, labelled, **options):
    daily.sample(folder, batch.drop(columns="label"), labelled, stratified=True, **options)
    return daily.record(folder, batch[["id", "label"]])


def screen(found, false, rows=10_000, day=0):
    """2% are positive, of which so many are flagged, as are so many others."""
    label, place = np.arange(rows) < rows // 50, np.arange(rows)
    flagged = (place < found) | (place >= rows - false)
    return pd.DataFrame({"id": place + day * rows, "prediction": 1 * flagged, "label": 1 * label})


def printed(status):
    return " ".join(to_text(describe_status(status)).split())


def test_a_screen_that_flags_almost_nothing_is_not_good(folder, tmp_path, ask):
    status = audited(folder, screen(4, 4), 3000, positive=1, alarm_above=0.05)
    assert (status.verdict().outcome, status.passed) == ("bad", None)
    assert status.answers["gain"].upper < 1e-3
    headline = to_text(describe_status(status)).split("\n\n")[0]
    assert all(
        word in " ".join(headline.split()) for word in ("best constant", "precision", "recall")
    )
    result = ask("record", folder, "--require", "recall>=50%", status=1)
    assert result["verdict"]["checks"][0]["outcome"] == "bad"

    status = audited(
        other := tmp_path / "other", screen(4, 2), 3000, positive=1, require="recall>=50%"
    )
    assert (status.passed, status.alarm.question, status.alarm.raised) == (False, "recall", True)
    assert ask("record", other, status=1)["passed"] is False
    assert "Proved bad" in jaxcl.html_report(other)


def test_a_screen_may_err_more_than_doing_nothing_if_the_requirements_rule_that_out(folder):
    status = audited(folder, screen(190, 400), 6000, positive=1)
    assert status.answers["gain"].proves_below(0)
    assert status.meets(require=["recall>=60%", "error<=6%"])
    assert status.meets(0.06, require="gain>=-5%")
    assert not status.meets(0.06)
    assert not status.meets(require="recall>=60%")


@pytest.mark.parametrize(("classes", "right"), [(2, 0.8), (3, 0.8), (20, 0.35)])
def test_the_questions_of_classes_are_scikit_learns(folder, classes, right):
    random = np.random.default_rng(0)
    label = random.integers(classes, size=1500)
    prediction = np.where(random.random(1500) < right, label, random.integers(classes, size=1500))
    batch = pd.DataFrame({"id": range(1500), "prediction": prediction, "label": label})
    answers = audited(folder, batch, 1500, positive=1, classes=range(classes)).answers
    wanted = {
        "f1": metrics.f1_score(label == 1, prediction == 1),
        "balanced_accuracy": metrics.balanced_accuracy_score(label, prediction),
        "macro_f1": metrics.f1_score(label, prediction, average="macro"),
    }
    for name, truth in wanted.items():
        assert truth - 1e-5 < answers[name].lower <= truth <= answers[name].upper < truth + 1e-5
    gain = (prediction == label).mean() - np.bincount(label).max() / 1500
    assert 0 < answers["gain"].lower <= gain <= answers["gain"].upper
    assert answers["gain"].estimate == pytest.approx(gain, abs=0.02)


def test_a_class_that_is_never_predicted_may_be_the_best_constant(folder):
    label = np.where(np.arange(1000) < 600, "c", np.where(np.arange(1000) % 2, "a", "b"))
    batch = pd.DataFrame(
        {"id": range(1000), "prediction": np.where(np.arange(1000) % 2, "a", "b"), "label": label}
    )
    daily.sample(folder, batch.drop(columns="label"), 1000, stratified=True)
    gain = daily.record(folder, batch[["id", "label"]], as_written=True).answers["gain"]
    assert gain.lower <= 0.4 - 0.6 <= gain.upper


def test_segments_costs_and_a_challengers_margin(desk):
    status = desk.day(200, 200, 0.2, segment="region", cost="amount", challenger="rival")
    better = -status.answers["challenger"].estimate
    for required, outcome in {
        "region<=40%": "good",
        "segment<=5%": "bad",
        "region = north <= 5%": "bad",
        "region=west<=50%": "undecided",
        "cost<100": "good",
        f"challenger<={-better + 0.01:.4f}": "good",
        f"challenger<={-better - 0.01:.4f}": "bad",
    }.items():
        assert status.verdict(require=required).outcome == outcome, required
    assert [each.question for each in status.verdict(require="region<=40%").checks] == [
        *(n for n in status.answers if "=" in n),
        "gain",
    ]
    assert f"by at least {100 * better - 0.01:.1f}"[:-2] in printed(status)


@pytest.mark.parametrize(
    ("required", "cause"),
    [
        ("recall", "is no requirement"),
        ("recall>=60%", "made with `positive`"),
        ("macro F1>=60%", "made with `classes`"),
        ("zone=a<=5%", "made with `segment`"),
        ("eror<=5%", "Did you mean"),
        ("error<=5", "Write 5%"),
    ],
)
def test_a_slip_in_a_requirement_is_named(desk, required, cause):
    with pytest.raises(InputError, match=cause):
        desk.sample(require=required)
    assert not desk.folder.exists()


def test_a_segments_value_may_hold_a_sign():
    assert Requirement.of("age=<30<=5%") == ("age=<30", "<=", 0.05)


def test_a_fall_in_precision_raises_its_own_alarm(folder):
    required = ["precision>=50%", "error<=50%"]
    for day, false in enumerate([5, 5, 5, 600]):
        status = audited(folder, screen(35, false, 2000, day), 300, positive=1, require=required)
        assert [each.raised for each in status.alarms] == [false > 5, False]
    assert (status.alarm.since, status.passed) == (4, False)
    assert "precision of “1” is proved to be below 50%" in printed(status)


@pytest.mark.slow
def test_the_stated_reach_is_caught_about_half_of_the_time(tmp_path):
    def status_after(name, error):
        random = np.random.default_rng(name)
        for day in range(4):
            batch = screen(0, 0, 1000, day).assign(
                label=1 * (random.permutation(1000) < 1000 * error)
            )
            status = audited(tmp_path / str(name), batch, 60, alarm_above=0.05)
        return status

    quiet = status_after(0, 0.02)
    assert "would probably have caught a rise to" in printed(quiet)
    reach = quiet.alarm.reach[4]
    assert 4 <= sum(status_after(run, reach).alarm.raised for run in range(1, 21)) <= 16
    assert not any(status_after(run, 0.06).alarm.raised for run in range(21, 25))


@pytest.mark.slow
def test_the_planned_labels_catch_the_rise_in_time(write, ask):
    rows = [[0, 1 - row % 10 / 100, int(row % 50 == 9)] for row in range(1000)]
    words = (
        "plan",
        write(rows, ["prediction", "sure", "label"]),
        "--confidence",
        "sure",
        "--alarm-above",
        "5%",
    )
    anywhere, _, confident = ask(*words, "--rise-to", "15%", "--within", 7)["rises"]
    assert 7 >= anywhere["delay"] >= 5
    assert 15 < anywhere["labelled"] < confident["labelled"] < 150
    assert "below --rise-to" in ask(*words, "--rise-to", "4%", "--within", 7, status=2)


def test_weeks_and_months_follow_the_calendar(desk):
    for date in ("2026-01-30", "2026-02-01", "2026-02-02", "2026-03-09"):
        status = desk.day(20, 20, date=date)
    frame = status.frame("week").query("question == 'error'")
    assert frame[["period", "first_task", "last_task"]].to_numpy().tolist() == [
        ["2026-01-26", 1, 2], ["2026-02-02", 3, 3], ["2026-03-09", 4, 4],
    ]  # fmt: skip
    assert [each["error"].last_task for each in status.periods("month")] == [1, 3, 4]
    assert "A period is a month" in jaxcl.html_report(desk.folder, period="month")
    assert set(status.frame().period) == {"so far", "recent"}


def test_a_constant_model_passes_no_requirement(folder):
    batch = pd.DataFrame({"id": range(100), "prediction": 1, "label": 1 * (np.arange(100) < 70)})
    status = audited(folder, batch, 100, positive=1, require="f1>=70%")
    assert [each.outcome for each in status.verdict().checks] == ["good", "bad"]


def test_a_weak_model_of_five_classes_is_proved_to_gain_and_not_called_exact(folder):
    label = np.arange(1000) % 5
    batch = pd.DataFrame(
        {"id": range(1000), "prediction": (label + (np.arange(1000) < 450)) % 5, "label": label}
    )
    assert audited(folder, batch, 1000).answers["gain"].lower == pytest.approx(0.35, abs=1e-5)
    uneven = batch.assign(
        label=np.repeat([0, 1, 2], [400, 450, 150]),
        prediction=np.repeat([0, 1, 2], [400, 250, 350]),
    )
    status = audited(folder.with_name("uneven"), uneven, 1000)
    assert status.answers["gain"].lower <= 0.35 <= status.answers["gain"].upper
    assert estimate_cell(status, status.answers["gain"]).note != "exact"


def test_a_requirement_on_a_column_with_too_many_values_stays_undecided(folder):
    for day, values in enumerate((32, 33)):
        batch = screen(20, 0, 1000, day).assign(zone=np.arange(1000) % values)
        status = audited(folder, batch, 1000, segment="zone", require="zone<=50%")
    assert status.verdict().outcome == "undecided"


def test_spellings_that_were_stored_apart_are_not_joined_later(folder):
    batch = pd.DataFrame({"id": range(10), "prediction": ["ok", "OK"] * 5})
    daily.sample(folder, batch, 10, stratified=True, as_written=True)
    with pytest.raises(InputError, match="cannot join them now"):
        daily.record(folder, batch[["id"]].assign(label="ok"), match_spellings=True)
