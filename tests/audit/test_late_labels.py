"""Labels as they really come, and a folder that loses none of them."""

import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from jaxcl import InputError, RunError, daily, read_ledger
from jaxcl.report.status import describe_status
from jaxcl.store.checkpoints import Checkpoints
from jaxcl.store.folder import OpenFolder

LABELS = ["id", "label"]
SAMPLE = Path(__file__).parents[1] / "store/samples/audit-2"


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_order_of_arrival_changes_nothing_and_missing_labels_only_widen(desk, tmp_path):
    ids = [name for _ in range(3) for name in desk.sample(positive="yes", challenger="rival")]
    at_once = daily.record(shutil.copytree(desk.folder, tmp_path / "copy"), desk.form(ids))
    for part in np.array_split(np.random.default_rng(0).permutation(ids), 4):
        desk.record(part.tolist())
        status = daily.status(desk.folder, stop=3)
        for name, final in at_once.answers.items():
            early = status.answers[name]
            assert early.lower <= final.lower < final.upper <= early.upper
    assert status.answers == at_once.answers
    assert status.labels == daily.LabelCounts(90, 90, 0, 0, 0, 0)


def test_a_missing_label_counts_as_wrong_above_and_as_right_below(desk):
    error = desk.record(desk.sample(10, 10, 0)[:7]).answers["error"]
    assert (error.lower, error.upper) == pytest.approx((0, 0.3), abs=1e-8)


def test_the_evidence_ends_where_the_labels_do_and_a_gate_minds(desk, ask):
    desk.day(50, 50, 0)
    later = [desk.sample(10, 10, 0) for _ in range(8)]
    status = desk.record(later[-1][:2])
    assert (status.overall.last_task, status.pending, status.labels.waiting) == ("1", 8, 78)
    assert "The evidence ends with task 1" in str(status.overall)
    assert status.verdict(0.1)[:4] == ("undecided", 0.1, 78, True)
    assert ask("record", desk.folder, "--max-risk", 0.1, "--max-pending", 8)["passed"]
    waiting = [row["id"] for row in rows_of(desk.folder / "waiting.csv")]
    assert waiting == [name for ids in later for name in ids if name not in later[-1][:2]]
    status = desk.record(later[-1][:3], allow_full_loss=True)
    assert (status.pending, status.labels.waiting, status.labels.given_up) == (0, 70, 7)
    assert status.overall.value == pytest.approx(77 / 130)
    assert desk.record(waiting).overall.value < 1e-8


def test_an_export_with_other_rows_and_a_correction(desk, write, snapshot):
    ids = desk.sample(20, 50, 0)
    status = desk.record([*desk.labels, "r0", ids[0]])
    assert status.labels == daily.LabelCounts(20, 20, 0, 0, 0, 30 + ("r0" not in ids))
    before = snapshot(desk.folder)
    assert desk.record(desk.labels).answers == status.answers
    gappy = write([[ids[0], ""], ["", "no"], [ids[1], desk.labels[ids[1]]]], LABELS)
    assert daily.record(desk.folder, gappy).labels.received == 20
    with pytest.raises(InputError, match="twice, with different labels"):
        daily.record(desk.folder, write([[ids[0], "yes"], [ids[0], "no"]], LABELS))
    assert snapshot(desk.folder) == before

    old = desk.labels[ids[3]]
    desk.labels[ids[3]] = new = "no" if old == "yes" else "yes"
    corrected = desk.record(ids[3:5])
    assert corrected.labels.corrected == 1 and "void" in corrected.warnings[0]
    assert corrected.answers["error"].lower == pytest.approx(1 / 50)
    (row,) = rows_of(desk.folder / "corrections.csv")
    assert (row["task"], row["id"], row["old"], row["new"]) == ("1", ids[3], old, new)


def test_what_was_stored_before_a_draw_never_changes(desk):
    first = desk.sample(confidence="confidence")
    before = daily.status(desk.folder).audit.evidence
    desk.record(first)
    after = desk.day().audit.evidence
    for old, new in zip(before.designs["error"], after.designs["error"], strict=True):
        np.testing.assert_array_equal(old, new[: old.size] if new.ndim else new)
    stored = pq.read_table(desk.folder / "predictions/task-000001.parquet").to_pydict()
    assert [
        name for name, is_in in zip(stored["id"], stored["drawn"], strict=True) if is_in
    ] == first
    assert sum(stored["chance"]) == pytest.approx(30)


def test_a_batch_cannot_be_drawn_twice(desk, write, snapshot):
    first, before = desk.sample(confidence="confidence"), snapshot(desk.folder)
    tilted = [[*row[:2], 0.5, *row[3:]] for row in desk.rows[::-1]]
    again = daily.sample(desk.folder, write(tilted, desk.HEADER), 50)
    assert (again.ids, again.repeated, again.recorded) == (first, True, False)
    with pytest.raises(InputError, match="an earlier batch had this id"):
        daily.sample(desk.folder, write(tilted[1:], desk.HEADER))
    assert snapshot(desk.folder) == before


def test_draws_come_from_the_systems_entropy(desk, tmp_path, monkeypatch):
    monkeypatch.undo()
    source = desk.batch()
    first, second = (daily.sample(tmp_path / n, source, 30, stratified=True).ids for n in "ab")
    assert first != second


def test_a_misspelled_positive_cannot_hide_a_miss(write, folder):
    daily.sample(
        folder, write(enumerate(["ok", "fraud"]), ["id", "prediction"]), 2, positive="fraud"
    )
    labels = write(enumerate(["Fraud", "fraud"]), LABELS)
    with pytest.raises(InputError, match="`match_spellings`"):
        daily.record(folder, labels)
    recall = daily.record(folder, labels, match_spellings=True).answers["recall"]
    assert recall.upper == pytest.approx(0.5)


def test_another_column_is_not_taken_for_the_labels(desk, write):
    dates = write([[name, "2026-03-01"] for name in desk.sample(3)], ["id", "checked"])
    with pytest.raises(InputError, match="no label in 'checked'"):
        daily.record(desk.folder, dates)


def test_truth_values_are_one_class_however_each_file_writes_them(write, folder):
    rows = [["a", 1, "TRUE"], ["b", 0, "true"], ["c", "0.0", "false"]]
    daily.sample(folder, write(rows, ["id", "prediction", "b"]), 3, positive=True, challenger="b")
    answers = daily.record(
        folder, write(zip("abc", ["True", "1", "0"], strict=True), LABELS)
    ).answers
    found = [answers[name].estimate for name in ("error", "recall", "challenger")]
    assert found == pytest.approx([1 / 3, 1 / 2, -1 / 3])


def test_row_numbers_mean_the_latest_batch(write, folder):
    def sample(predictions):
        return daily.sample(folder, write(predictions, ["prediction"]), 2, stratified=True)

    assert sample("ab").ids == ["1", "2"]
    daily.record(folder, write([[1, "a"]], ["row", "label"]))
    with pytest.raises(InputError, match="still waits"):
        sample("ba")
    daily.record(folder, write([], ["row", "label"]), allow_full_loss=True)
    sample("ba")
    status = daily.record(folder, write([[1, "b"], [2, "a"]], ["row", "label"]))
    assert (status.labels.corrected, status.overall.value) == (0, pytest.approx(1 / 4))


def test_text_stays_text_in_the_copies(write, folder):
    daily.sample(folder, write([["=A1", "@b"]], ["id", "prediction"]), 1, stratified=True)
    assert rows_of(folder / "waiting.csv") == [{"id": "'=A1", "label": ""}]
    for label in ("+c", "@b"):
        daily.record(folder, write([["'=A1", label]], LABELS), as_written=True)
    assert [*rows_of(folder / "corrections.csv")[0].values()][2:] == ["'=A1", "'+c", "'@b"]
    assert rows_of(folder / "drawn.csv")[0]["prediction"] == "'@b"


@pytest.mark.parametrize("renames", range(8))
def test_an_interrupted_save_loses_nothing_and_leaves_no_stale_copy(desk, monkeypatch, renames):
    def interrupted(command, *arguments, **options):
        allowed, replace = iter(range(renames)), os.replace

        def rename(*paths):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            replace(*paths)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", rename)
            command(desk.folder, *arguments, **options)
            raise KeyboardInterrupt
        return command(desk.folder, *arguments, **options)

    drawn = interrupted(daily.sample, desk.batch(20), 5, stratified=True)
    assert (drawn.task, drawn.repeated) == (1, renames > 1)
    stored = pq.read_table(desk.folder / "predictions/task-000001.parquet")
    assert stored.filter(stored["drawn"])["id"].to_pylist() == drawn.ids
    assert interrupted(daily.record, desk.form(drawn.ids)).labels[:5] == (5, 5, 0, 0, 0)
    assert rows_of(desk.folder / "waiting.csv") == []
    assert len(rows_of(desk.folder / "history.csv")) == 2


KILLED = """
import itertools, os, signal, sys
from jaxcl.cli import main
calls, replace = itertools.count(), os.replace
os.replace = lambda *p: replace(*p) if next(calls) < {} else os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


@pytest.mark.slow
@pytest.mark.parametrize("renames", [0, 1])
def test_a_killed_process_leaves_no_lock_and_the_old_state_or_the_new(desk, renames):
    form = desk.form(desk.sample())
    words = [sys.executable, "-c", KILLED.format(renames), "record", desk.folder, form]
    assert subprocess.run(words).returncode == -signal.SIGKILL
    assert daily.status(desk.folder).labels.received == 30 * renames
    assert daily.record(desk.folder, form).labels.received == 30
    assert not list(desk.folder.rglob("*.partial"))


@pytest.mark.parametrize("files", [0, 2, 6])
def test_a_full_disk_changes_nothing(desk, monkeypatch, snapshot, files):
    ids, before = desk.sample(), snapshot(desk.folder)
    for command in (desk.sample, lambda: desk.record(ids)):
        room = iter(range(files))

        def sync(_, room=room):
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(RunError, match="make room"):
            patch.setattr(os, "fsync", sync)
            command()
        assert snapshot(desk.folder) == before


def test_a_second_writer_is_refused_and_can_try_again(desk, monkeypatch):
    ids, save = desk.sample(), OpenFolder.save
    (holder := Checkpoints(desk.folder)).load()
    with holder.locked(), pytest.raises(InputError, match="is writing to"):
        desk.record(ids)

    def overtaken(*arguments):
        monkeypatch.setattr(OpenFolder, "save", save)
        desk.record(ids[:10])
        save(*arguments)

    monkeypatch.setattr(OpenFolder, "save", overtaken)
    with pytest.raises(InputError, match="has just written to"):
        desk.record(ids[10:])
    assert daily.status(desk.folder).labels.received == 10
    assert desk.record(ids[10:]).labels.received == 30


def test_the_stored_sample_gives_its_answers_and_carries_on(tmp_path, monkeypatch, ask):
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path / "copy"))
    expected = json.loads(Path("expected.json").read_text())
    for name, words in {"stored": [], "carried on": ["labels.csv"]}.items():
        found = ask("record", "sample", *words)
        for key, facts in expected[name]["facts"].items():
            assert facts.items() <= found[key].items()
        answers = [
            *found["answers"].values(),
            *found["recent_answers"].values(),
            *found["versions"],
        ]
        for answer, stored in zip(answers, expected[name]["answers"], strict=True):
            assert {key: answer[key] for key in stored} == pytest.approx(stored)
    assert ask("sample", "sample", "predictions.csv")["task"] == 5


def test_a_reading_that_stops_early_is_not_judged_by_later_batches(desk):
    live = [desk.day(100, error=error, alarm_above=0.2) for error in (0.02, 0.02, 0.6, 0.6)]
    assert [status.verdict(0.2).outcome for status in live] == ["good", "good", "bad", "bad"]
    for stop, then in enumerate(live, 1):
        now = daily.status(desk.folder, stop=stop)
        assert (now.verdict(0.2), now.alarm) == (then.verdict(0.2), then.alarm)


def test_only_a_good_verdict_and_a_raised_alarm_are_true(desk):
    good, bad = (desk.day(100, error=error, alarm_above=0.2) for error in (0.02, 0.6))
    assert [bool(status.verdict(0.2)) for status in (good, bad)] == [True, False]
    assert [bool(status.alarm) for status in (good, bad)] == [False, True]
    assert not good.verdict(good.answers["error"].estimate)
    assert good.as_dict()["alarm"]["raised"] is False


@pytest.mark.parametrize("saved_as", [",", ";"])
def test_labels_typed_into_the_folders_form_are_not_erased(desk, saved_as):
    first, second, *_ = desk.sample()
    form = desk.folder / "waiting.csv"
    filled = form.read_text().replace(f"{first},\n", f"{first},{desk.labels[first]}\n")
    form.write_text(filled := filled.replace(",", saved_as))
    for command in (desk.sample, lambda: desk.record([second])):
        with pytest.raises(InputError, match=r"waiting\.csv has labels in it"):
            command()
        assert form.read_text() == filled
    assert daily.record(desk.folder, form).labels.received == 1
    assert desk.record([second]).labels.received == 2


def test_rows_numbered_from_0_are_refused(folder, write):
    classes = ["a", "b"] * 10
    daily.sample(folder, write([[name] for name in classes], ["prediction"]), 5, stratified=True)
    with pytest.raises(InputError, match="has a row 0, but rows are numbered from 1"):
        daily.record(folder, write(list(enumerate(classes)), ["row", "label"]))
    status = daily.record(folder, write(list(enumerate(classes, 1)), ["row", "label"]))
    assert (status.labels.received, status.answers["error"].lower) == (5, 0)


def test_a_file_of_which_no_label_is_used_is_an_error(desk, write, snapshot):
    first, _ = desk.sample(), desk.sample()
    before, undrawn = snapshot(desk.folder), write([[17, "yes"]], LABELS)
    for file, options, cause in [
        (write([], LABELS), {}, "has no rows"),
        (write([[first[0], ""]], LABELS), {}, "Fill in its column 'label'"),
        (undrawn, {}, "Its ids are like '17', and drawn ones like 'r"),
        (undrawn, {"allow_full_loss": True}, "no label of a drawn row"),
    ]:
        with pytest.raises(InputError, match=cause):
            daily.record(desk.folder, file, **options)
    assert snapshot(desk.folder) == before
    assert desk.record(desk.sample(rows=0)).labels.waiting == 60
    assert "task 1 is closed" in desk.record([], allow_full_loss=True).warnings[0]
    with pytest.raises(InputError, match="Give a file that has the labels"):
        daily.record(desk.folder, write([["r1", "yes"]], ["id", "prediction"]))


def test_estimates_are_doubted_while_many_labels_are_missing(desk):
    ids, doubt = desk.sample(), "trust the ranges"
    assert doubt in describe_status(desk.record(ids[:10])).shown()[0].text
    assert doubt not in describe_status(desk.record(ids)).shown()[0].text


def test_slips_in_the_arguments_are_refused_before_they_are_stored(desk):
    with pytest.raises(InputError, match="over a year ahead"):
        desk.sample(date="2962-11-02")
    with pytest.raises(InputError, match="`confidence` is the name of a column"):
        desk.sample(confidence=np.ones(200))
    with pytest.raises(InputError, match="Write 2% as"):
        daily.labels_needed(desk.batch(), 2, 30, confidence="confidence")
    desk.sample()
    with pytest.raises(InputError, match="has no ledger: use jaxcl record"):
        read_ledger(desk.folder)
