"""Certifying and auditing load none of the libraries that learning needs."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("bs4")

HEAVY = {"jax", "jaxlib", "flax", "optax", "chex", "matplotlib"}
COMMANDS = """
import contextlib
import sys
from jaxcl.cli import main

def command(line):
    sys.argv[1:] = line.split()
    assert main() == 0, line

with contextlib.suppress(SystemExit):
    command("--help")
assert "numpy" not in sys.modules
command("plan --slack 0.01 --risk 0.05 --tasks 365 --tuned")
command("sample audit predictions.csv --labelled 3")
command("record audit labels.csv --max-risk 1")
command("certify audit/ledger.csv --last 1 --json")
"""
FUNCTIONS = """
import jaxcl
from jaxcl import daily, data

ledger = jaxcl.Ledger([9, 5], [0.1, 0.2], [1, 1], draws=[9, 9], weight=[1, 3])
assert jaxcl.certify(ledger).certified
assert daily.sample("audit", "predictions.csv", 3).ids == ["1", "2", "3"]
assert daily.record("audit", "labels.csv").overall.value == daily.status("audit").overall.value
assert len(jaxcl.read_ledger("audit/ledger.csv")) == 1
"""


def modules_after(program, folder):
    (folder / "predictions.csv").write_text("id,prediction\n1,cat\n2,dog\n3,cat\n")
    (folder / "labels.csv").write_text("id,label\n1,cat\n2,dog\n3,dog\n")
    program += "import sys; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    modules = set(done.stdout.splitlines()[-1].decode().split())
    assert "jaxcl.audit.uniform" in modules
    return modules


def test_commands(tmp_path):
    assert not modules_after(COMMANDS, tmp_path) & {*HEAVY, "pandas"}


def test_functions(tmp_path):
    assert not modules_after(FUNCTIONS, tmp_path) & HEAVY


def test_no_command_starts_a_device_as_it_is_imported():
    """After that, it would be too late for `--deterministic`, and to join other processes."""
    program = "from jaxcl import cli; list(map(cli.parser_for, cli.COMMANDS))\n"
    program += "import jaxcl; jaxcl.use_deterministic_gpu()"
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"XLA_FLAGS": ""}, check=True)
