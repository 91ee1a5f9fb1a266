import csv
import errno
import itertools
import os
import secrets
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxcl
from jaxcl.audit.repeats import NOTHING_REMEMBERED, refuse_copied_rows, remember
from jaxcl.bounds import anytime
from jaxcl.cli import main
from jaxcl.store.checkpoints import Checkpoints
from jaxcl.store.folder import Event

START = "--label", "label", "--time", "when", "--model", "linear", "--learning-rate", 0.05
ANY_AGE = "--max-age", "inf"


@pytest.fixture
def day(write, shop):
    return lambda number: write(shop(50, number, 50 * number, number))


@pytest.fixture
def live(ask, day, tmp_path):
    ask("update", tmp_path / "live", day(1), *START, "--id", "id", "--recent", 2, "--delta", 0.1)
    ask("update", tmp_path / "live", day(2))
    return tmp_path / "live"


@pytest.mark.slow
def test_the_two_certificates_share_delta_and_the_gate_is_on_the_recent(
    ask, live, day, write, shop
):
    for number in range(3, 15):
        before = (live / "history.csv").read_bytes()
        good = ask("update", live, day(number))
        assert (live / "history.csv").read_bytes().startswith(before)
    risks = jaxcl.read_ledger(live / "ledger.csv").empirical_risk
    assert good["certificate"] == pytest.approx(anytime(risks.mean(), 0, 700, delta=0.05))
    assert good["recent"]["certificate"] == pytest.approx(
        anytime(risks[-2:].mean(), 0, 100, delta=0.05 / (13 * 14))
    )
    assert ask("certify", live / "ledger.csv")["certificate"] == good["certificate"]
    assert ask("update", live, "--max-risk", 0.4, *ANY_AGE)["passed"]

    flipped = [[*row[:4], "big" if row[4] == "small" else "small"] for row in shop(50, 0, 900, 20)]
    bad = ask("update", live, write(flipped), "--max-risk", 0.4, *ANY_AGE, status=1)
    assert bad["certificate"] < 0.4 < bad["recent"]["certificate"]
    assert bad["tasks"] == 15


def test_the_first_batchs_full_loss_is_explained(live, capsys):
    assert main(["update", str(live)]) == 0
    assert "comes before any label" in " ".join(capsys.readouterr().out.split())


def test_what_is_refused_or_repeated_changes_nothing(ask, live, day, write, shop, snapshot):
    before, rows = snapshot(live), shop(50, 3, 150, 3)
    header = ["when", "id", "size", "colour", "label"]
    again = write([row[::-1] for row in shop(50, 2, 100, 2)[::-1]], header[::-1], delimiter=";")
    for words, cause in [
        ([write(shop(50, 3, 149, 3))], "row 2, column 'id': an earlier batch had this id"),
        ([write(rows, ["when", "id", "length", "colour", "label"])], "lacks 'size' and has gained"),
        ([write([[*row, 1] for row in rows], [*header, "note"])], "has gained 'note'"),
        ([write([[*row[:2], "large", *row[3:]] for row in rows])], "column 'size'"),
        ([day(3), "--delta", 0.2], "with --delta 0.1, which is fixed"),
        (["--recent", 1], "with --recent 2"),
        ([day(3), "--recent", 9], "with --recent 2"),
        ([day(3), "--bound", "eq1"], "with --bound 'anytime'"),
        ([day(3), "--labelled", 9], "without --labelled"),
        ([day(3), "--ignore", "size"], "'size' is a feature"),
        ([day(3), "--max-risk", 5], "Write 5% as 0.05"),
    ]:
        assert cause in ask("update", live, *words, status=2)
    assert "has a model of its own" in ask("sample", live, day(3), status=2)
    assert ask("update", live, write([]))["tasks"] == 2
    repeated = ask("update", live, again, "--max-risk", 0.01, *ANY_AGE, status=1)
    assert repeated["tasks"] == 2 and "batch that ended with task 2" in repeated["warnings"][-1]
    assert ask("update", live, again)["recent"] == repeated["recent"]
    assert snapshot(live) == before


def test_reordered_columns_and_repeated_options_just_work(ask, live, day, write, shop, tmp_path):
    start = *START, "--id", "id", "--recent", 2, "--delta", 0.1
    for number in (1, 2, 3):
        rows = [["x", *row[::-1]] for row in shop(50, number, 50 * number, number)]
        batch = write(rows, ["note", "label", "colour", "size", "id", "when"])
        other = ask("update", tmp_path / "other", batch, *start, "--ignore", "note")
    assert ask("update", live, day(3)) == other


def test_without_ids_copied_rows_are_noticed(ask, write, shop, tmp_path):
    folder, rows = tmp_path / "live", shop(50)
    ask("update", folder, write(rows[:30]), *START, "--ignore", "id")
    assert "30 of the 50 rows" in ask("update", folder, write(rows), status=2)
    assert "were in earlier" in ask("update", folder, write(rows[:25] * 2), status=2)
    assert ask("update", folder, write(rows), "--allow-repeats")["tasks"] == 2


def test_rows_that_are_equal_by_chance_pass():
    random, earlier = np.random.RandomState(0), NOTHING_REMEMBERED
    for kinds in random.choice([10, 1000, 100_000], 300):
        digests = random.randint(kinds, size=random.choice([5, 40, 400])).astype(np.uint64)
        if len(earlier) > 2000:
            refuse_copied_rows(None, digests, earlier)
        earlier = remember(earlier, digests)
    assert (np.diff(earlier.astype(int)) >= 0).all()


def test_odd_batches_get_warnings(ask, live, write, shop):
    rows = [[*row[:4], row[4].upper() if int(row[1]) % 2 else "NA"] for row in shop(50, 0, 900)]
    rows[0][3] = "Red."
    warnings = " ".join(ask("update", live, write(rows), "--missing", "NA")["warnings"])
    for cause in (
        "25 of 50 rows have no label",
        "in 'label', '",
        "in 'colour', 'red' and 'Red.'",
        "no earlier one had",
        "older",
    ):
        assert cause in warnings
    assert "a full loss in a sample: 25." in jaxcl.html_report([live])


def test_both_models_predict_and_the_certified_one_is_what_was_scored(ask, live, write, shop):
    rows = shop(50, 2, 100, 2)
    unlabelled = write([row[3:0:-1] for row in rows], ["colour", "size", "id"])
    certified, latest = (ask("predict", live, unlabelled, *flag) for flag in (["--certified"], []))
    wrong = np.mean([p != row[4] for p, row in zip(certified["predictions"], rows, strict=True)])
    assert wrong == jaxcl.read_ledger(live / "ledger.csv").empirical_risk[1]
    assert certified["ids"] == [row[1] for row in rows]
    assert "No certificate covers it" in latest["description"]
    x = np.array([[0.3, 0]], np.float32)
    models = [jaxcl.load_model(live, which) for which in ("latest", "certified")]
    assert not np.allclose(*(model.outputs(x) for model in models))


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-9] + b"?" + b[-8:]]
)
def test_a_damaged_checkpoint_is_named_and_loses_no_task(ask, live, day, damage):
    newest = max(live.glob("checkpoint-*"))
    newest.write_bytes(damage(newest.read_bytes()))
    assert f"{newest} is truncated or has been altered. Delete" in ask(
        "update", live, day(3), status=2
    )
    newest.unlink()
    assert ask("update", live, day(3))["tasks"] == 3


@pytest.mark.parametrize("files_that_fit", [0, 3])
def test_a_full_disk_changes_nothing(ask, live, day, snapshot, monkeypatch, files_that_fit):
    before, batch, room = snapshot(live), day(3), iter(range(files_that_fit))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in ask("update", live, batch, status=3)
    assert snapshot(live) == before
    assert ask("update", live, batch)["tasks"] == 3


def test_a_second_writer_is_turned_away(ask, live, day):
    first = Checkpoints(live)
    content = first.load()
    with first.locked():
        assert "another jaxcl is writing" in ask("update", live, day(3), status=2)
    assert ask("update", live, day(3))["tasks"] == 3
    with pytest.raises(jaxcl.InputError, match="has just written"):
        first.save(content, {}, spare=True)


def test_the_copies_are_not_trusted(ask, live, day):
    for name in ("ledger.csv", "config.json", "history.csv"):
        (live / name).write_text("tampered")
    assert ask("update", live, day(3))["delta"] == 0.1
    assert len(list(csv.reader((live / "history.csv").read_text().splitlines()))) == 4
    for checkpoint in live.glob("checkpoint-*"):
        checkpoint.unlink()
    assert "has no checkpoint" in ask("update", live, day(4), *START, status=2)


def test_a_first_batch_that_fails_leaves_no_folder(ask, day, tmp_path):
    assert "anytime" in ask("update", tmp_path / "new", day(1), *START, "--bound", "eq3", status=2)
    assert "--label" in ask("update", tmp_path / "new", day(1), status=2)
    assert not (tmp_path / "new").exists()


def test_a_later_batch_cannot_respell_a_class_unnoticed(ask, live, write, shop):
    rows = shop(50, 3, 150, 3)
    shouted = write([[*row[:4], row[4].upper() if int(row[1]) % 2 else row[4]] for row in rows])
    warnings = ask("update", shutil.copytree(live, live.with_name("apart")), shouted)["warnings"]
    assert "are taken to be different" in " ".join(warnings)
    twin = shutil.copytree(live, live.with_name("twin"))
    assert ask("update", live, shouted, "--match-spellings") == ask("update", twin, write(rows))


@pytest.fixture
def stored(tmp_path):
    """Copies a stored folder with `labelled`, whose configuration says seed 0."""
    source = Path(__file__).parents[1] / "store/samples/format-1"
    return lambda name: (shutil.copytree(source / "update", tmp_path / name), source / "day3.csv")


def last_seed(folder):
    return jaxcl.read_folder(folder).results[0].metrics["seed"][-1]


@pytest.mark.slow
def test_labelled_rows_are_unforeseeable_unless_a_seed_is_given(stored, tmp_path, monkeypatch):
    words = itertools.count(70)
    monkeypatch.setattr(secrets, "randbits", lambda _: next(words))
    old, batch = stored("old")
    assert jaxcl.daily.update(old, batch).overall.premises[0].status == "declared"
    assert last_seed(old) == 70
    jaxcl.daily.update(*stored("repeated"), seed=0)
    assert last_seed(tmp_path / "repeated") == 2 * 0x9E3779B1 % 2**32

    options = {"label": "label", "id": "id", "labelled": 16, "model": "linear", "buffer_size": 16}
    options |= {"max_classes": 3, "max_categories": 3}
    for name, seed, expected in ("new", {}, [71, 72]), ("seeded", {"seed": 0}, [0, 0x9E3779B1]):
        jaxcl.daily.update(tmp_path / name, batch.with_name("day2.csv"), **options, **seed)
        status = jaxcl.daily.update(tmp_path / name, batch)
        assert jaxcl.read_folder(tmp_path / name).results[0].metrics["seed"].tolist() == expected
        assert status.overall.premises[0].status == ("declared" if seed else "checked")


def test_a_batch_on_the_day_of_an_older_folders_last_one_is_not_late(stored):
    folder, batch = stored("old")
    content = (checkpoints := Checkpoints(folder)).load()
    content["configuration"]["recent"] = 1
    for event in content["history"]:
        event["time"] = Event.now("update", 0).time
    checkpoints.save(content, {}, spare=True)
    status = jaxcl.daily.update(folder, batch)
    assert (status.recent.tasks, status.recency.why_stale()) == (1, None)


@pytest.mark.slow
def test_the_certified_model_is_scored_where_the_latest_is_an_ensemble(write, tmp_path):
    first, second = np.random.default_rng(0).normal(size=(2, 40, 2))
    options = {"label": "y", "loss": "absolute", "loss_range": 100, "model": "linear"}
    for rows in (first, second):
        batch = write(rows.tolist(), ["x", "y"])
        jaxcl.daily.update(tmp_path / "vcl", batch, learner="vcl", **options)
    predicted = jaxcl.load_model(tmp_path / "vcl", "certified").predict_table(batch).values
    scored = jaxcl.read_ledger(tmp_path / "vcl/ledger.csv").empirical_risk[-1]
    assert scored == pytest.approx(abs(predicted - second[:, 1]).mean(), rel=1e-6)


def test_an_option_that_a_folder_does_not_know_has_its_default(stored):
    folder, _ = stored("old")
    content = (checkpoints := Checkpoints(folder)).load()
    del content["configuration"]["learner"]["replay_weight"], content["state"]["table"]["protocol"]
    del content["configuration"]["table"]["protocol"]
    checkpoints.save(content, {}, spare=True)
    assert jaxcl.daily.update(folder, replay_weight=1.0, protocol="holdout").overall.tasks == 2
    with pytest.raises(jaxcl.InputError, match=r"with `replay_weight` 1\.0"):
        jaxcl.daily.update(folder, replay_weight=2.0)


def test_dependence_in_stored_metrics_fails_the_gate_for_good(stored, capsys):
    folder, _ = stored("old")
    content = (checkpoints := Checkpoints(folder)).load()
    moments = {"samples": 5000, "loss_variance": 0.2, "loss_autocovariance": 0.15}
    content["results"][0]["metrics"] |= {name: np.full(2, v) for name, v in moments.items()}
    checkpoints.save(content, {}, spare=True)
    assert main(["update", str(folder), "--max-risk", "1"]) == 1
    assert "certificate" not in capsys.readouterr().out.lower().replace("not a certificate", "")
    assert "dependent" in jaxcl.read_ledger(folder / "ledger.csv").provenance.failed_premises[1]


def test_dependence_that_shows_only_over_all_batches_is_kept(ask, live, day):
    content = (checkpoints := Checkpoints(live)).load()
    moments = {"samples": 5000, "loss_variance": 0.2, "loss_autocovariance": 0.15}
    content["results"][0]["metrics"] |= {name: np.full(2, v) for name, v in moments.items()}
    checkpoints.save(content, {}, spare=True)
    assert (
        "dependent"
        in ask("update", live, day(3), "--max-risk", 1, *ANY_AGE, status=1)["reasons"][0]
    )


def test_copies_within_a_batch_fail_for_good_unless_they_are_declared_new(
    ask, write, shop, tmp_path
):
    distinct, start = [[row[0], 0, *row[2:]] for row in shop(25)], (*START, "--ignore", "id")
    copied = write([distinct[n] for n in np.random.RandomState(0).permutation(50) % 25])
    assert not ask("update", tmp_path / "copied", copied, *start)["certified"]
    later = ask(
        "update", tmp_path / "copied", write(shop(50, 2, 0, 2)), "--max-risk", 1, *ANY_AGE, status=1
    )
    assert f"in {copied.name}" in later["recent"]["reasons"][0]
    assert ask("update", tmp_path / "declared", copied, *start, "--allow-repeats")["certified"]


@pytest.mark.slow
def test_a_batch_that_diverges_changes_nothing(day, tmp_path):
    options = {"label": "label", "time": "when", "model": "linear", "optimizer": "sgd"}
    with pytest.raises(jaxcl.RunError, match="window 1 of this batch, so nothing was saved"):
        jaxcl.daily.update(tmp_path / "live", day(1), learning_rate=1e30, weight_decay=1, **options)
    assert not list(tmp_path.glob("live/checkpoint-*"))
