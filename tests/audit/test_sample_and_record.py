import csv
import gzip
import os
from pathlib import Path

import numpy as np
import pytest

import jaxcl
from jaxcl.bounds import anytime
from jaxcl.cli import main
from jaxcl.report.status import describe_status
from jaxcl.report.text import to_text

PREDICTIONS, LABELS = ["id", "prediction"], ["id", "label"]


def predictions(day, rows=200):
    return [[f"{day}-{row}", "yes" if row % 2 else "no"] for row in range(rows)]


def right(ids):
    return [[name, "yes" if int(name.split("-")[1]) % 2 else "no"] for name in ids]


def test_a_day_from_predictions_to_certificate(ask, write, folder):
    drawn = ask(
        "sample", folder, write(predictions(1), PREDICTIONS), "--labelled", 40, "--model-id", "=v1"
    )
    assert (len(set(drawn["ids"])), drawn["rows"], drawn["repeated"]) == (40, 200, False)
    stored = gzip.decompress((folder / "predictions/task-000001.csv.gz").read_bytes())
    assert list(csv.reader(stored.decode().splitlines())) == [PREDICTIONS, *predictions(1)]

    labels = right(drawn["ids"])[1:]
    labels[0][1], labels[1][1] = "", "maybe"
    status = ask("record", folder, write(labels[::-1], LABELS), "--as-written")
    assert status["empirical_risk"] == 3 / 40
    assert status["certificate"] == pytest.approx(anytime(3 / 40, 0, 40, delta=0.025))
    assert "2 of 40 labels are missing" in status["warnings"][0]
    history = list(csv.DictReader((folder / "history.csv").read_text().splitlines()))
    assert [(e["event"], e["model_id"]) for e in history] == [
        ("sample", "'=v1"),
        ("record", "'=v1"),
    ]
    assert all(len(event["data_hash"]) == 64 and event["time"] for event in history)


def test_asking_again_gives_the_same_rows(ask, write, folder, snapshot):
    rows = predictions(1)
    first = ask("sample", folder, write(rows, PREDICTIONS), "--labelled", 20)["ids"]
    before = snapshot(folder)
    assert ask("sample", folder, write(rows, PREDICTIONS), "--labelled", 30)["ids"] == first
    assert set(ask("sample", folder, write(rows[::-1], PREDICTIONS))["ids"]) == set(first)
    rows[0][1] = "yes"
    assert "an earlier batch had this id" in ask(
        "sample", folder, write(rows, PREDICTIONS), status=2
    )
    assert snapshot(folder) == before


def test_only_the_drawn_rows_are_taken_and_in_order(ask, write, folder, snapshot):
    first, second = (
        ask("sample", folder, write(predictions(day, 100 * day), PREDICTIONS), "--labelled", 20)[
            "ids"
        ]
        for day in (1, 2)
    )
    before, other = snapshot(folder), next(n for n, _ in predictions(1) if n not in first)
    for labels, cause in [
        (right([*first[1:], other]), f"{other!r} was not drawn for task 1"),
        (right(second), "Record that task first"),
        (right([*first, first[0]]), "is there twice"),
        ([[name, "#N/A"] for name in first], "--missing"),
        ([[name, 0] for name in first], "spelled unlike the class"),
        ([[name, ""] for name in first], "--allow-full-loss"),
        ([[name, i % 2] for i, name in enumerate(first)], "spelled unlike the class"),
    ]:
        assert cause in ask("record", folder, write(labels, LABELS), status=2)
    assert "with --label" in ask("record", folder, write(right(first), PREDICTIONS), status=2)
    assert snapshot(folder) == before
    assert ask("record", folder, write([], LABELS), "--allow-full-loss")["pending"] == 1
    status = ask("record", folder, write(right(second), LABELS), "--max-risk", 0.2, status=1)
    assert status["empirical_risk"] == pytest.approx(1 / 3)
    again = ask("record", folder, write(right(second), LABELS))
    assert (again["tasks"], again["warnings"]) == (
        2,
        ["these labels were recorded before, as task 2."],
    )
    assert "no sample that waits" in ask("record", folder, write(right(first), LABELS), status=2)


def test_the_printed_form_can_be_filled_in_and_keeps_ids_as_text(write, folder, capsys, tmp_path):
    source = write([["=1+1", 1], ["007", 0], ["1.10", 0], ["-5", 1], ['a,"b"', 1]], PREDICTIONS)
    assert main(["sample", str(folder), str(source), "--labelled", "9"]) == 0
    form = list(csv.reader(capsys.readouterr().out.splitlines()))
    assert form == [LABELS, ["'=1+1", ""], ["007", ""], ["1.10", ""], ["-5", ""], ['a,"b"', ""]]
    filled = write([[name, "1.0"] for name, _ in form[1:]], LABELS)
    assert main(["sample", str(folder), str(source), "--out", str(filled)]) == 2
    assert jaxcl.daily.record(folder, filled).overall.empirical_risk == 2 / 5


def test_regression_by_row_number(ask, write, folder):
    scores = write([[value] for value in np.linspace(0.1, 0.9, 5)], ["guess"])
    assert "looks like a score" in ask("sample", folder, scores, "--labelled", 5, status=2)
    drawn = ask("sample", folder, scores, "--labelled", 5, "--loss", "squared", "--loss-range", 4)
    assert (drawn["id_column"], drawn["ids"]) == ("row", list("12345"))
    assert "still waits" in ask("sample", folder, write([[1], [2]], ["guess"]), status=2)
    labels = write(zip(drawn["ids"], [0.1, 1.3, 1e200, 0.2, 0.9], strict=True), ["row", "y"])
    assert ask("record", folder, labels)["empirical_risk"] == pytest.approx((1 + 4 + 0.25) / 5)


def test_every_row_is_as_likely_to_be_drawn(write, tmp_path):
    source = write(predictions(1, 8), PREDICTIONS)
    drawn = [jaxcl.daily.sample(tmp_path / str(trial), source, 4).ids for trial in range(80)]
    counts = np.unique(drawn, return_counts=True)[1]
    assert len(counts) == 8
    assert abs(counts - 40).max() < 3.5 * np.sqrt(80 / 4)


def test_unlike_codes_and_words_for_missing_never_match(ask, write, folder):
    pairs = [("1.1", "1.10"), ("1.10", "1.1"), ("NA", "NA"), ("None", "None"), ("2", "2.0")]
    source = write(enumerate(p for p, _ in pairs), PREDICTIONS)
    ask("sample", folder, source, "--labelled", 5, "--missing", "NA", "--missing", "None")
    labels = write(enumerate(label for _, label in pairs), LABELS)
    assert ask("record", folder, labels)["empirical_risk"] == 4 / 5


def test_rows_without_ids_are_never_mistaken(ask, write, folder):
    gappy = write([["a"], [], ["b"]], ["prediction"])
    assert "Give it an id column" in ask("sample", folder, gappy, "--labelled", 2, status=2)
    for task, date in enumerate(["Monday", "Tuesday"], 1):
        source = write([[100, date, "ok"], [101, date, "ok"]], ["row", "day", "prediction"])
        drawn = ask("sample", folder, source, "--labelled", 2)
        assert (drawn["task"], drawn["ids"]) == (task, ["100", "101"])
        ask("record", folder, write([[100, "ok"], [101, "ok"]], ["row", "label"]))
    assert ask("sample", folder, source)["recorded"]


@pytest.mark.parametrize("renames", range(4))
def test_an_interrupted_save_loses_no_predictions_and_leaves_no_stale_ledger(
    write, folder, monkeypatch, renames
):
    def interrupted(*words):
        allowed, replace = iter(range(renames)), os.replace

        def rename(*paths):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", rename)
            assert main(list(map(str, words))) == 130
        return main(list(map(str, words)))

    source = write(predictions(1, 4), PREDICTIONS)
    assert interrupted("sample", folder, source, "--labelled", 4) == 0
    assert (folder / "predictions/task-000001.csv.gz").exists()
    assert interrupted("record", folder, write(predictions(1, 4), LABELS)) == 0
    assert len(jaxcl.read_ledger(folder / "ledger.csv")) == 1


def test_a_gate_fails_on_old_evidence_and_says_where_it_ends(ask, write, folder, capsys):
    for day in range(9):
        drawn = jaxcl.daily.sample(folder, write(predictions(day), PREDICTIONS), 200)
        if day == 0:
            jaxcl.daily.record(folder, write(right(drawn.ids), LABELS))
        assert jaxcl.daily.status(folder).meets(0.1) == (day <= 7)
    assert jaxcl.daily.status(folder).meets(0.1, max_pending=8)
    ending = "The evidence ends with task 1, and 8 later batches wait"
    for words in (["record", folder], ["certify", folder / "ledger.csv"]):
        assert ending in ask(*words, "--max-risk", 0.1, status=1)["statement"]
        assert ask(*words, "--max-risk", 0.1, "--max-pending", 8)["passed"]
        assert main([*map(str, words), "--max-risk", "0.1"]) == 1
        assert "--max-pending allows 7" in capsys.readouterr().out.splitlines()[-1]
    assert jaxcl.daily.record(folder, write(predictions(1), LABELS)).meets(0.1)


def test_a_stored_sample_folder_and_its_ledger_claim_no_engine():
    stored = Path(__file__).parents[1] / "store/samples/format-1/sample"
    ledger = jaxcl.read_ledger(stored / "ledger.csv")
    for certificate in (jaxcl.daily.status(stored).overall, jaxcl.certify(ledger)):
        assert [p.status for p in certificate.premises] == 3 * ["checked"] + 2 * ["declared"]
        assert "engine" not in str(certificate.as_dict())
    assert jaxcl.daily.status(stored).overall.pending == 1


@pytest.fixture
def audit(write, folder):
    def audit(predicted, labels, **options):
        source = write(enumerate(predicted), PREDICTIONS)
        jaxcl.daily.sample(folder, source, len(predicted), as_written="as_written" in options)
        status = jaxcl.daily.record(folder, write(enumerate(labels), LABELS), **options)
        return status.overall.empirical_risk

    return audit


@pytest.mark.parametrize(
    ("predicted", "labels"),
    [
        ([True, False, True, False], ["TRUE", "0", "1.0", " 1 "]),
        ([1, 2, 3, 3], ["1.000000", "2.0e+00", "+3", "1"]),
        (["t", "y", "n", "a"], ["t", "y", "n", "y"]),
        (["t", "y", "n", "a"], ["y", "y", "n", "a"]),
        ([0.5, 1.5, 2.5, 2.5], [0.5, 1.5, 2.5, 1.5]),
    ],
)
def test_what_is_certain_needs_no_flag(audit, predicted, labels):
    assert audit(predicted, labels) == 1 / 4


@pytest.mark.parametrize(
    ("predicted", "labels"),
    [
        (["spam", "ham"], ["Spam", "ham"]),
        (["a", "A"], ["A", "A"]),
        (["yes", "no"], ["True", "no"]),
        (["not spam", "spam"], ["not  spam", "spam"]),
        (["1.5", "2"], ["1.50", "2"]),
    ],
)
@pytest.mark.parametrize(("option", "risk"), [("match_spellings", 0), ("as_written", 0.5)])
def test_the_user_settles_other_spellings(audit, predicted, labels, option, risk):
    with pytest.raises(jaxcl.InputError, match=r"`match_spellings`.*`as_written`"):
        audit(predicted, labels)
    assert audit(predicted, labels, **{option: True}) == risk


@pytest.mark.parametrize(
    ("predicted", "labels"), [([-1, 1] * 5, [0, 1] * 5), (["spam", "ham"], [1, "ham"])]
)
def test_a_class_under_another_name_is_refused(audit, predicted, labels):
    with pytest.raises(jaxcl.InputError, match="may stand for"):
        audit(predicted, labels)


@pytest.mark.parametrize(
    "scores", [[1, 0, 1, 0.97], [0.2, 0.8], ["97%", "3%"], [97.5, 2.5], [-2.25, 3.5], ["0,9", "0"]]
)
def test_scores_are_refused_before_anything_is_stored(audit, folder, scores):
    with pytest.raises(jaxcl.InputError, match="looks like a score"):
        audit(scores, [1, 0])
    assert not folder.exists()
    assert audit(scores, scores, as_written=True) == 0


def test_whole_percentages_show_beside_their_labels(audit):
    with pytest.raises(jaxcl.InputError, match="looks like a score"):
        audit([0, 100, 87, 3], [0, 1, 1, 0])


def test_record_counts_clipped_losses_in_every_sentence(write, folder):
    for first, labels in ((0, [0, 1, 2, 9]), (4, [3, 3, 3, ""])):
        source = write(enumerate([0] * 4, first), PREDICTIONS)
        jaxcl.daily.sample(folder, source, 4, loss="absolute", loss_range=2, recent=1)
        status = jaxcl.daily.record(folder, write(enumerate(labels, first), LABELS))
    assert (status.overall.clipped_share, status.recent.clipped_share) == (4 / 8, 3 / 4)
    text = " ".join(to_text(describe_status(jaxcl.daily.status(folder))).split())
    assert all(f"clipped at 2, which changed {share} of" in text for share in ("50%", "75%"))


def test_a_recorded_batch_still_gives_its_rows(write, folder):
    rows = predictions(1)
    drawn = jaxcl.daily.sample(folder, write(rows, PREDICTIONS), 20)
    jaxcl.daily.record(folder, write(right(drawn.ids), LABELS))
    again = jaxcl.daily.sample(folder, write(rows[::-1], PREDICTIONS), 5)
    assert (again.ids[::-1], again.recorded) == (drawn.ids, True)


def test_free_text_is_scored_and_only_its_drawn_rows_are_remembered(write, folder):
    days = [{f"{day}-{n}": f"answer {day}/{n}" for n in range(1200)} for day in (1, 2)]
    drawn = [jaxcl.daily.sample(folder, write(day.items(), PREDICTIONS), 10).ids for day in days]
    assert len(jaxcl.read_folder(folder).state["audit"]["classes"]) == 20
    for day, ids, wrong in zip(days, drawn, (3, 1), strict=True):
        labels = [[name, "other" if n < wrong else day[name]] for n, name in enumerate(ids)]
        jaxcl.daily.record(folder, write(labels, LABELS), as_written=True)
    assert jaxcl.read_ledger(folder / "ledger.csv").empirical_risk.tolist() == [0.3, 0.1]


def test_labels_that_only_closed_a_batch_become_no_classes(write, folder):
    first, second = (
        jaxcl.daily.sample(folder, write(predictions(d), PREDICTIONS), 4) for d in "12"
    )

    def record(drawn, **options):
        labels = [[drawn.ids[0], "pending"], *right(drawn.ids[1:])]
        return jaxcl.daily.record(folder, write(labels, LABELS), **options)

    assert record(first, allow_full_loss=True).overall.empirical_risk == 1 / 4
    with pytest.raises(jaxcl.InputError, match="'pending'"):
        record(second)


def test_a_batch_with_no_rows_adds_no_task(write, folder):
    drawn = jaxcl.daily.sample(folder, write(predictions(1), PREDICTIONS), 4)
    assert jaxcl.daily.sample(folder, write([], PREDICTIONS)).ids == []
    assert jaxcl.daily.record(folder, write([], LABELS)).pending == 1
    assert jaxcl.daily.record(folder, write(right(drawn.ids), LABELS)).overall.tasks == 1
