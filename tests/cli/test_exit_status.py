"""Status 1 means that a gate failed, and nothing else."""

import io
import os
import sys

import pytest

from jaxcl.cli import certify, main


@pytest.fixture(autouse=True)
def _ledger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ledger.csv").write_text("samples,empirical_risk\n5000,0.02\n5000,0.02\n")


@pytest.mark.parametrize(("limit", "status"), [("0.2", 0), ("0.01", 1)])
def test_a_console_without_greek_letters_still_gets_the_verdict(monkeypatch, limit, status):
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["certify", "ledger.csv", "--max-risk", limit]) == status
    assert b"Gate " in console.buffer.getvalue()


@pytest.mark.parametrize("words", ["ledger.csv --max-risk 0.01", "ledger.csv --json", "--help"])
def test_a_closed_pipe_is_neither_a_pass_nor_a_failed_gate(monkeypatch, capsys, words):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main(["certify", *words.split()]) == 3
    assert "output was closed" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["record", "report", "certify", "predict {} ledger.csv"])
@pytest.mark.parametrize("path", ["loop", "x" * 300, "ledger.csv/inside"], ids=lambda p: p[:9])
def test_an_unreadable_path_is_bad_input(jaxcl_command, tmp_path, command, path):
    (tmp_path / "loop").symlink_to("loop")
    words = (command if "{}" in command else command + " {}").format(path).split()
    status, _, err = jaxcl_command(*words)
    assert (status, len(err.splitlines())) == (2, 1), err


HUGE = 10**30


@pytest.mark.parametrize(
    "words",
    [
        f"certify ledger.csv --last {HUGE}",
        f"certify ledger.csv --start {10**19}",
        f"certify ledger.csv --delta 1e-320 --configurations {10**18}",
        f"certify ledger.csv --max-risk 0.1 --max-pending {HUGE}",
        f"plan --slack 0.01 --risk 0.05 --tasks {HUGE}",
        f"plan --slack 0.01 --risk 0.05 --tasks 9 --delta 1e-320 --configurations {10**18}",
        f"sample new ledger.csv --labelled {HUGE}",
        f"sample new ledger.csv --labelled 2 --recent {HUGE}",
        f"update new ledger.csv --label samples --labelled {10**19}",
        "sample new ledger.csv --labelled 2 --delta 1e-300",
    ],
)
def test_absurd_counts_are_bad_input(jaxcl_command, words):
    status, _, err = jaxcl_command(*words.split())
    assert (status, len(err.splitlines())) == (2, 1), err


def test_a_huge_task_number_is_bad_input(jaxcl_command, tmp_path):
    rows = "".join(f"{'9' * 400}{n},10,0.1\n" for n in (1, 2))
    (tmp_path / "ledger.csv").write_text(f"task,samples,empirical_risk\n{rows}")
    assert "Number the tasks from 1" in jaxcl_command("certify", "ledger.csv", "--last", 1).err


@pytest.mark.parametrize(
    ("error", "cause"), [(MemoryError(), "not enough memory"), (KeyError("a"), "KeyError: 'a'")]
)
def test_anything_unforeseen_is_one_line_and_status_3(jaxcl_command, monkeypatch, error, cause):
    def fail(_):
        raise error

    monkeypatch.setattr(certify, "execute", fail)
    status, _, err = jaxcl_command("certify", "ledger.csv")
    assert (status, len(err.splitlines())) == (3, 1)
    assert cause in err
