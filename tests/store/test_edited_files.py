"""No file that a person has changed is ever lost."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from jaxcl import InputError, daily, read_folder, use_compilation_cache
from jaxcl.cli import main
from jaxcl.store.files import write_together
from jaxcl.store.folder import OpenFolder

SAMPLES = Path(__file__).parent / "samples"


def kept_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("kept-*")}


@pytest.fixture
def day(write):
    return lambda n: write(
        [[f"{n}-{row}", "ab"[row % 2]] for row in range(9)], ["id", "prediction"]
    )


@pytest.mark.parametrize("typed", [b"id,verdict\n1-0,a\n", b"id,label,\n1-0,a,why\n", b"\0\xff"])
@pytest.mark.parametrize("name", ["waiting.csv", "drawn.csv"])
def test_an_edited_copy_is_set_aside_each_time(tmp_path, day, caplog, name, typed):
    folder = tmp_path / "audit"
    daily.sample(folder, day(0), 3, stratified=True)
    for number in (1, 2):
        (folder / name).write_bytes(typed * number)
        daily.sample(folder, day(number))
    daily.sample(folder, day(3))
    assert kept_in(folder) == {f"kept-1-{name}": typed, f"kept-2-{name}": typed * 2}
    assert f"kept as kept-2-{name}" in caplog.text
    assert len((folder / name).read_text().splitlines()) == 13


def test_a_form_that_is_recorded_keeps_its_remarks(tmp_path, day):
    folder = tmp_path / "audit"
    first, *_ = daily.sample(folder, day(0), 3, stratified=True).ids
    (folder / "waiting.csv").write_bytes(typed := f"id,label,note\n{first},a,unsure\n".encode())
    assert daily.record(folder, folder / "waiting.csv").labels.received == 1
    assert kept_in(folder) == {"kept-1-waiting.csv": typed}
    with pytest.raises(InputError, match="kept beside it: kept-1-waiting"):
        daily.record(folder, folder / "waiting.csv")


def test_a_folder_without_digests_knows_its_own_copies(tmp_path):
    folder = shutil.copytree(SAMPLES / "audit-2/sample", tmp_path / "audit")
    (folder / "history.csv").write_bytes(b"mine")
    daily.record(folder, SAMPLES / "audit-2/labels.csv")
    assert kept_in(folder) == {"kept-1-history.csv": b"mine"}


def test_a_run_folder_keeps_an_edited_copy(tmp_path):
    folder = shutil.copytree(SAMPLES / "format-1/run", tmp_path / "run")
    (folder / "metrics.csv").write_bytes(b"mine")
    OpenFolder(folder, "run").save(read_folder(folder))
    assert kept_in(folder) == {"kept-1-metrics.csv": b"mine"}


def test_an_edit_at_the_last_moment_is_kept(tmp_path, monkeypatch):
    copy, replace = tmp_path / "copy", os.replace
    write_together({copy: b"first"})

    def edit_then_replace(source, target):
        if Path(target) == copy:
            copy.write_bytes(b"typed")
        replace(source, target)

    monkeypatch.setattr(os, "replace", edit_then_replace)
    write_together({copy: b"second"})
    assert (copy.read_bytes(), kept_in(tmp_path)) == (b"second", {"kept-1-copy": b"typed"})


def test_a_file_system_without_links_loses_nothing(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(os, "link", refuse)
    (copy := tmp_path / "copy").write_bytes(b"typed")
    for content in (b"first", b"second"):
        write_together({copy: content})
    assert (copy.read_bytes(), kept_in(tmp_path)) == (b"second", {"kept-1-copy": b"typed"})


@pytest.mark.parametrize("renames", range(9))
def test_an_interrupted_save_keeps_the_edit_and_nothing_else(tmp_path, day, monkeypatch, renames):
    folder, allowed, replace = tmp_path / "audit", iter(range(renames)), os.replace
    daily.sample(folder, day(0), 3, stratified=True)
    (folder / "drawn.csv").write_bytes(b"typed")

    def rename(*paths):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        replace(*paths)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", rename)
        daily.sample(folder, day(1))
    daily.sample(folder, day(2))
    assert set(kept_in(folder).values()) == {b"typed"}


def test_a_command_may_be_repeated_but_replaces_no_other_file(tmp_path, day, ask, snapshot):
    folder, form = tmp_path / "audit", tmp_path / "form.csv"
    words = "sample", folder, day(0), "--labelled", 3, "--out", form
    assert ask(*words)["ids"] == ask(*words)["ids"]
    form.write_text(form.read_text().replace(",\n", ",a\n"))
    other, before = day(1), snapshot(tmp_path)
    assert "exists already" in ask(*words, status=2)
    assert "exists already" in ask("sample", folder, other, "--out", form, status=2)
    assert snapshot(tmp_path) == before


def test_an_annotated_report_is_kept(tmp_path, day):
    daily.sample(folder := tmp_path / "audit", day(0), 3, stratified=True)
    for _ in range(2):
        assert main(["report", str(folder)]) == 0
    (folder / "report.html").write_bytes(typed := (folder / "report.html").read_bytes() + b"Seen.")
    assert main(["report", str(folder)]) == 0
    assert kept_in(folder) == {"kept-1-report.html": typed}


def test_an_address_is_no_folder(tmp_path, day, ask, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = day(0)
    for words in (["s3://bucket/x", source], ["audit", source, "--out", "gs://bucket/x"]):
        assert "://bucket/x is an address" in ask("sample", *words, "--labelled", 3, status=2)
    for function in (daily.status, use_compilation_cache, lambda f: daily.sample(f, source, 3)):
        with pytest.raises(InputError, match="s3://bucket/x is an address"):
            function(Path("s3://bucket/x"))
    assert list(tmp_path.iterdir()) == [source]
