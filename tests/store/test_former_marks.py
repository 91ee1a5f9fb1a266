"""A stored folder keeps the meaning that its labels had."""

import csv
import shutil
from pathlib import Path

import pytest

from jaxcl import daily, data, read_folder
from jaxcl.store.checkpoints import Checkpoints
from jaxcl.store.migrations.inputs import former_label_flags

SAMPLES = Path(__file__).parent / "samples"


def with_marks(source, write):
    header, *rows = csv.reader(source.read_text().splitlines())
    for row, mark in zip(rows, ["NA", "none", "?"], strict=False):
        row[header.index("label")] = mark
    return write(rows, header)


def test_in_a_stratified_audit(tmp_path, write):
    folder = shutil.copytree(SAMPLES / "audit-2/sample", tmp_path / "audit")
    before = daily.status(folder).labels.received
    ids = [line.split(",")[0] for line in (folder / "waiting.csv").read_text().splitlines()[1:5]]
    labels = ["NA", "none", "?", daily.status(folder).audit.classes[0]]
    status = daily.record(folder, write(zip(ids, labels, strict=True), ["id", "label"]))
    assert status.labels.received == before + 1


@pytest.mark.parametrize(
    ("kind", "file"),
    [("sample", "labels2.csv"), pytest.param("update", "day3.csv", marks=pytest.mark.slow)],
)
def test_in_a_folder_with_a_ledger(tmp_path, write, kind, file):
    folder = shutil.copytree(SAMPLES / "format-1" / kind, tmp_path / kind)
    command = daily.record if kind == "sample" else daily.update
    command(folder, with_marks(SAMPLES / "format-1" / file, write))
    assert read_folder(folder).results[0].metrics["missing_labels"][-1] == 3


@pytest.mark.slow
def test_in_a_run_on_a_table(ask, write, tmp_path):
    labels = ["oak", "elm", "NA", "unknown", "none"] * 8
    table, folder = write(enumerate(labels), ["x", "y"]), tmp_path / "run"
    flags = ["--label", "y", "--rows-per-task", "20", "--labelled", "9", "--model", "linear"]
    command = "run", "table", "--data", table, *flags, "--out", folder
    first = ask(*command, "--missing", "NA", "--missing", "none", "--as-written")
    content = (checkpoints := Checkpoints(folder)).load()
    for options in (content["state"]["table"], content["configuration"]["stream"]):
        del options["missing"], options["as_written"]
    checkpoints.save(content, {}, spare=True)
    assert ask(*command)["seeds"] == first["seeds"]


def test_in_a_run_on_texts(write):
    run = read_folder(SAMPLES / "texts-1")
    run.configuration["data"]["classes"] = ["None", "urgent"]
    labels = ["None", "urgent", "NA", "null"] * 3
    table = write([[f"text {n}", label] for n, label in enumerate(labels)], ["text", "label"])
    texts = data.load(table, text="text", **former_label_flags(run))
    assert (texts.class_names, len(texts)) == (("None", "urgent"), 6)
