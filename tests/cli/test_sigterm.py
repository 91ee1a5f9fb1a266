"""A SIGTERM ends `run` and `compare` with 143 and one message, in one process or in several."""

import json
import os
import signal
import subprocess
import sys

import pytest

from jaxcl import read_folder
from jaxcl.cli import run as run_command
from jaxcl.comparing import running
from jaxcl.engine import driver
from tests.cli.test_many_devices import free_address

OPTIONS = "split --tasks 4 --seeds 2 --model linear --chunk 1 --runs-at-once 1 --json"
# The command, in a process that signals itself at a set point, so that no test depends on timing.
SIGNALLED = """
import os, signal, sys
from jaxcl.cli import main, run
from jaxcl.engine import checkpointing, driver

def signalling(function, is_due):
    def call(*given):
        if is_due(*given):
            os.kill(os.getpid(), signal.SIGTERM)
        return function(*given)
    return call

when = sys.argv.pop(1)
driver._chunk = signalling(driver._chunk, lambda runs, stop, *_: when == f"task {stop}")
run.load_source = signalling(run.load_source, lambda _: when == "loading")
checkpointing.WORK_PER_SAVE = 1e9
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def survives_a_fault():
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    yield
    signal.signal(signal.SIGTERM, before)


def signalling(function, is_due):
    def call(*given, **named):
        if is_due(*given):
            signal.raise_signal(signal.SIGTERM)
        return function(*given, **named)

    return call


def messages(err):
    return [line for line in err.splitlines() if "SIGTERM" in line]


def test_with_nothing_to_save_it_stops_at_once(jaxcl_command, monkeypatch, tmp_path):
    monkeypatch.setattr(run_command, "load_source", signalling(pytest.fail, bool))
    assert jaxcl_command("run", "--out", tmp_path) == (143, "", "jaxcl: stopped by SIGTERM.\n")


@pytest.mark.slow
def test_a_comparison_stops_within_a_learner_or_between_two(
    jaxcl_command, digits_folder, monkeypatch, tmp_path
):
    command = "compare", *OPTIONS.split(), "--data", digits_folder, "--learners", "sgd"
    command += "--grid", "learning-rate=0.01,0.1", "--out"
    with monkeypatch.context() as patch:
        patch.setattr(driver, "_chunk", signalling(driver._chunk, lambda _, stop, *__: stop == 2))
        status, out, err = jaxcl_command(*command, tmp_path / "stopped")
    (first,) = (tmp_path / "stopped").glob("0*")
    assert (status, out) == (143, "")
    assert messages(err) == [
        f"jaxcl: stopped by SIGTERM. {first} holds 2 of 4 tasks: run again to resume."
    ]

    with monkeypatch.context() as patch:
        is_second = iter([False, True])
        second = signalling(running.carry_out, lambda *_: next(is_second))
        patch.setattr(running, "carry_out", second)
        status, _, err = jaxcl_command(*command, tmp_path / "stopped")
    assert (status, len(messages(err)), read_folder(first).history[-1].tasks) == (143, 1, 4)

    resumed, whole = (jaxcl_command(*command, tmp_path / name) for name in ("stopped", "whole"))
    assert json.loads(resumed.out) == json.loads(whole.out)


@pytest.mark.slow
def test_two_processes_stop_at_the_same_task(jaxcl_command, digits_folder, tmp_path):
    def job(folder, *whens):
        words = ["run", *OPTIONS.split(), "--data", digits_folder, "--out", folder]
        words += ["--coordinator", free_address(), "--processes", 2, "--process-id"]
        processes = [
            subprocess.Popen(
                list(map(str, [sys.executable, "-c", SIGNALLED, when, *words, number])),
                # Uneven, as SLURM's shares of three GPUs are.
                env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(number + 1)},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            for number, when in enumerate(whens)
        ]
        try:
            outs, errs = zip(*(each.communicate(timeout=600) for each in processes), strict=True)
        finally:
            for process in processes:
                process.kill()
        return [process.returncode for process in processes], "".join(outs), "".join(errs)

    folder = tmp_path / "stopped"
    for whens, tasks in [(("loading", "loading"), 0), (("never", "task 2"), 2)]:
        statuses, out, err = job(folder, *whens)
        assert (statuses, out) == ([143, 143], ""), err
        assert messages(err) == [
            f"jaxcl: stopped by SIGTERM. {folder} holds {tasks} of 4 tasks: run again to resume."
        ]
        last = read_folder(folder).history[-1]
        assert (last.event, last.tasks) == ("interrupted", tasks)

    statuses, out, err = job(folder, "never", "never")
    assert statuses == [0, 0], err
    whole = jaxcl_command("run", *OPTIONS.split(), "--data", digits_folder, "--out", tmp_path / "a")
    assert json.loads(out) == json.loads(whole.out)
