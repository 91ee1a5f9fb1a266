"""Each question's answer, the alarm and the verdict, through a folder."""

import numpy as np
import pytest

from jaxcl import InputError, daily
from jaxcl.audit.quantities import quantities
from jaxcl.audit.questions import Questions
from jaxcl.report.audit_summary import estimate_cell

COSTS = {"false_positive": 3, "false_negative": "amount"}
EVERYTHING = {"challenger": "rival", "positive": "yes", "segment": "region", "cost": COSTS}


def exact(desk):
    _, prediction, _, rival, region, amount = map(np.array, zip(*desk.rows, strict=True))
    label = np.array(list(desk.labels.values()))
    wrong = prediction != label
    return {
        "error": wrong.mean(),
        "cost": (wrong * np.where(prediction == "yes", 3, amount)).mean(),
        "precision": (label[prediction == "yes"] == "yes").mean(),
        "recall": (prediction[label == "yes"] == "yes").mean(),
        "f1": 1 - wrong.sum() / ((prediction == "yes").sum() + (label == "yes").sum()),
        "challenger": (rival != label).mean() - wrong.mean(),
    } | {f"region={name}": wrong[region == name].mean() for name in ("north", "south")}


def test_with_every_label_each_answer_is_exact(desk):
    for rows in (60, 25):
        status = desk.day(99, rows, 0.2, **EVERYTHING)
    assert status.answers.keys() == {*exact(desk), "gain"}
    for question, truth in exact(desk).items():
        answer = status.answers[question]
        assert truth - 1e-6 < answer.lower <= truth <= answer.upper < truth + 1e-6


def test_with_some_labels_each_answer_holds_and_says_something(desk):
    for _ in range(4):
        status = desk.day(150, 600, confidence="confidence", focus="none", **EVERYTHING)
    for question, truth in exact(desk).items():
        answer = status.answers[question]
        assert answer.lower < truth < answer.upper
        assert answer.upper - answer.lower < (3.5 if question == "cost" else 0.25)
    error = status.answers["error"]
    assert (status.overall.lower, status.overall.value) == (error.lower, error.upper)
    assert status.answers["challenger"].upper < 0


def test_labels_go_to_doubts_and_to_disagreements(desk, tmp_path):
    drawn = desk.sample(100, 1000, confidence="confidence")
    doubts = {row[0]: 1 - row[2] for row in desk.rows}
    assert np.mean([doubts[name] for name in drawn]) > 1.1 * np.mean(list(doubts.values()))
    desk.folder = tmp_path / "other"
    drawn = desk.sample(40, 1000, challenger="rival")
    assert sum(row[1] != row[3] for row in desk.rows if row[0] in drawn) >= 33


@pytest.mark.parametrize("focus", [None, "none", "recall"])
def test_the_questions_share_delta(focus):
    questions = Questions(**EVERYTHING | {"segment": ["a", "b"]}, focus=focus)
    assert 0.9 < sum(q.share(questions) for q in quantities(questions, [32, 32])) <= 1


def test_a_regression_with_a_challenger_and_costs_by_row(write, folder):
    rows = [["a", 1, 1.5, 2], ["b", "", 3, 1], ["c", 0, 0, 4], ["d", 5, "", 0]]
    source = write(rows, ["id", "prediction", "rival", "amount"])
    daily.sample(folder, source, 4, loss="squared", loss_range=4, challenger="rival", cost="amount")
    labels = write(zip("abcd", [2, 3, 1e200, 5], strict=True), ["id", "label"])
    answers = daily.record(folder, labels).answers
    assert answers["error"].upper == pytest.approx((1 + 4 + 4 + 0) / 4)
    assert answers["cost"].lower == pytest.approx((2 + 4 + 16 + 0) / 4)
    assert answers["challenger"].upper == pytest.approx((0.25 + 0 + 4 + 4 - 9) / 4)


def test_a_day_with_nothing_to_label_is_no_error(write, folder, ask):
    header, asked = ["id", "prediction", "rival"], "--challenger rival --positive 1 --labelled 5"
    assert ask("sample", folder, write([], header), *asked.split())["ids"] == []
    assert ask("record", folder, write([], ["id", "label"]))["certificate"] is None
    ask("sample", folder, write([[name, 0, 0] for name in "abc"], header))
    answers = ask("record", folder, write([[name, 0] for name in "abc"], ["id", "label"]))[
        "answers"
    ]
    assert "precision" not in answers
    assert (answers["challenger"]["upper"], answers["recall"]["estimate"]) == (0, None)
    assert ask("sample", folder, write([], header))["rows"] == 0
    assert ask("record", folder, write([], ["id", "label"]))["tasks"] == 1


def test_segments_may_appear_late_and_a_missing_one_is_in_none(write, folder):
    for first, regions in ((0, ["a", "a", ""]), (3, ["b", "a", "b"])):
        rows = [[first + k, "x", region] for k, region in enumerate(regions)]
        daily.sample(folder, write(rows, ["id", "prediction", "zone"]), 3, segment="zone")
    status = daily.record(folder, write(enumerate("xzzzxx"), ["id", "label"]))
    found = {name: (round(each.estimate, 3), each.rows) for name, each in status.answers.items()}
    assert found == {"error": (0.5, 6), "zone=a": (0.333, 3), "zone=b": (0.5, 2), "gain": (0, 6)}


def test_each_model_version_has_its_own_error(desk):
    for model, error in [("v1", 0.1), (None, 0.1), ("v2", 0.5), ("v1", 0.3)]:
        status = desk.day(20, 20, error, model_id=model)
    found = [(v.model_id, v.first_task, v.last_task, round(v.estimate, 6)) for v in status.versions]
    assert found == [("v1", 1, 2, 0.1), ("v2", 3, 3, 0.5), ("v1", 4, 4, 0.3)]
    assert [round(period["error"].estimate, 6) for period in status.periods(3)] == [0.233333, 0.3]
    shares = status.audit.evidence.shares
    assert shares[0] > shares[2] > shares[3] > 10 * shares[1]


def test_the_three_outcomes_and_their_exit_statuses(desk, ask):
    desk.day(600, 5000, 0.2)
    for limit, outcome, released, three_way in [
        (0.6, "good", 0, 0),
        (0.02, "bad", 1, 1),
        (0.21, "undecided", 1, 4),
    ]:
        result = ask("record", desk.folder, "--max-risk", limit, status=released)
        assert (result["verdict"]["outcome"], result["passed"]) == (outcome, outcome == "good")
        ask("record", desk.folder, "--max-risk", limit, "--three-way", status=three_way)
    assert "give --max-risk" in ask("record", desk.folder, "--three-way", status=2)
    assert "outside [0, 1]" in ask("record", desk.folder, "--max-risk", 5, status=2)


@pytest.mark.slow
def test_about_the_labels_that_are_named_settle_it(desk):
    status = desk.day(300, 6000, 0.1)
    needed = status.verdict(limit := status.answers["error"].estimate + 0.04).labels_needed
    assert 100 < needed < 2000
    assert desk.day(2 * needed, 20 * needed, limit - 0.04).verdict(limit).outcome == "good"


def test_a_jump_raises_the_alarm_and_fails_a_gate_that_the_mean_would_pass(desk):
    for _ in range(6):
        status = desk.day(60, 80, 0.05, alarm_above=0.3)
    assert status.alarm[:4] == (0.3, False, None, [])
    assert status.meets(0.3)
    waiting = desk.sample(60, 80, 0.9)
    assert not daily.status(desk.folder).alarm.raised
    status = desk.record(waiting)
    assert status.alarm[:4] == (0.3, True, 7, [7])
    assert status.recent.value < 0.3
    assert (status.verdict(0.3).outcome, status.meets(0.3)) == ("bad", False)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--confidence amount", "is not a confidence"),
        ("--confidence nowhere", "nowhere"),
        ("--challenger prediction", "own column"),
        ("--challenger confidence", "looks like a score"),
        ("--positive Yes", "spelled unlike the class"),
        ("--positive fraud", "no row is predicted to be 'fraud'"),
        ("--positive 1 --loss absolute --loss-range 2", "0-1 loss only"),
        ("--segment id", "more than 32 values"),
        ("--cost region", "not a finite number"),
        ("--cost false_positive=1,false_negative=2", "with --positive"),
        ("--positive yes --cost false_positive=1", "for both"),
        ("--positive yes --cost false_positive=-1,false_negative=2", "at least 0"),
        ("--positive yes --cost false_postive=1", "Did you mean"),
        ("--alarm-above 5", "Write 5% as 0.05"),
        ("--focus recall", "unknown focus"),
        ("--horizon 0", "at least 1"),
        ("--stratified --delta 1e-200", "at least 1e-100"),
        ("--date 2026-02-30", "not a day or a month"),
    ],
)
def test_a_slip_is_refused_before_anything_is_stored(desk, ask, flags, cause):
    words = "sample", desk.folder, desk.batch(), "--labelled", 9, *flags.split()
    assert cause in ask(*words, status=2)
    assert not desk.folder.exists()


def test_questions_may_be_repeated_but_not_changed(desk):
    desk.sample(**EVERYTHING)
    desk.sample(**EVERYTHING | {"segment": ["region"]})
    for change in ({"positive": "no"}, {"segment": "amount"}, {"alarm_above": 0.1}, {"delta": 0.1}):
        with pytest.raises(InputError, match="fixed for good"):
            desk.sample(**change)


def test_a_uniform_folder_stays_uniform(desk, ask):
    assert type(desk.day(stratified=False)) is daily.Status
    with pytest.raises(InputError, match="`confidence` is for a stratified one"):
        desk.sample(stratified=False, confidence="confidence")
    gate = "record", desk.folder, "--max-risk", 0.5
    assert "needs a lower bound" in ask(*gate, "--three-way", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("with_labels", [True, False])
def test_the_planned_labels_give_about_the_planned_slack(desk, write, with_labels):
    source, asked = desk.batch(1000), {"confidence": "confidence", "positive": "yes"}
    if with_labels:
        source = write([[*r, desk.labels[r[0]]] for r in desk.rows], [*desk.HEADER, "label"])
    error, _, recall, *_ = daily.labels_needed(source, 0.04, 5, **asked)
    assert error.labelled < recall.labelled < 1000
    for _ in range(5):
        answer = desk.day(error.labelled, 1000, **asked).answers["error"]
    assert 0.025 < answer.upper - answer.estimate < 0.055


def test_the_two_plans_keep_their_flags_apart(desk, ask):
    plan, source = ("plan", "--slack", 0.1, "--tasks", 9), desk.batch()
    assert ask(*plan, source, "--confidence", "confidence")["needs"][0]["labelled"] > 1
    assert "needs a table" in ask(*plan, "--risk", 0.1, "--positive", "yes", status=2)
    assert "plan without" in ask(*plan, source, "--risk", 0.1, status=2)
    assert "--label" in ask(*plan, source, status=2)
    assert "--risk" in ask(*plan, status=2)


def test_an_exact_tie_is_exactly_zero(write, folder):
    rows = [[row, "a", "b" if row < 4 else "a"] for row in range(50)]
    daily.sample(folder, write(rows, ["id", "prediction", "b"]), 20, challenger="b")
    status = daily.record(folder, write([[r, "ab"[r % 2]] for r in range(50)], ["id", "label"]))
    tie = status.answers["challenger"]
    assert (tie.lower, tie.estimate, tie.upper) == (0, 0, 0)
    assert estimate_cell(status, status.answers["challenger"]).note == "exact"
