"""A SIGTERM stops a resumable sweep with its checkpoint written, and keeps the caller's handler."""

import faulthandler
import signal
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.engine import checkpointing

LEARNER = learners.sgd(models.linear(), learning_rate=0.02)
TASKS = 4


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Those of the caller's handler, which also keeps a fault from ending the tests."""
    monkeypatch.setattr(checkpointing, "WORK_PER_SAVE", 1e9)  # So only a stop saves.
    calls = []
    before = signal.signal(signal.SIGTERM, lambda number, _: calls.append(number))
    yield calls
    signal.signal(signal.SIGTERM, before)


@pytest.fixture(scope="module")
def sweep(digits):
    stream = streams.split(digits, TASKS)

    def sweep(folder, signal_after=None):
        def callback(run, _):
            if run.tasks == signal_after:
                signal.raise_signal(signal.SIGTERM)  # Once for each seed.

        return jaxcl.resumable_sweep(folder, stream, LEARNER, 2, chunk=1, callback=callback)

    return sweep


def stored_tasks(folder):
    return [len(results.ledger) for results in jaxcl.read_folder(folder).results]


@pytest.mark.slow
@pytest.mark.parametrize("task", [2, TASKS])
def test_it_saves_tells_the_caller_and_resumes_to_the_same_run(
    sweep, calls, tmp_path, caplog, task
):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as stop:
        sweep(tmp_path / "stopped", task)
    assert (stop.value.code, calls) == (128 + signal.SIGTERM, [signal.SIGTERM])
    assert signal.getsignal(signal.SIGTERM) is handler
    assert stored_tasks(tmp_path / "stopped") == [task, task]
    assert caplog.text.count(f"holds {task} of {TASKS} tasks") == 1

    for ours, theirs in zip(sweep(tmp_path / "stopped"), sweep(tmp_path / "whole"), strict=True):
        np.testing.assert_equal(ours.metrics, theirs.metrics)
        jax.tree.map(np.testing.assert_array_equal, ours.state.weights, theirs.state.weights)
        assert ours.certificate == theirs.certificate


@pytest.mark.slow
def test_a_handler_that_python_does_not_know_is_restored(sweep, tmp_path):
    """faulthandler sets its own from C, as jax.distributed does."""
    with (tmp_path / "trace").open("w") as file:
        faulthandler.register(signal.SIGTERM, file)
        try:
            sweep(tmp_path / "run")
            signal.raise_signal(signal.SIGTERM)
        finally:
            faulthandler.unregister(signal.SIGTERM)
    assert "most recent call first" in (tmp_path / "trace").read_text()


@pytest.mark.slow
def test_a_signal_that_the_caller_ignores_stays_ignored(sweep, tmp_path):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    assert [run.tasks for run in sweep(tmp_path, 2)] == [TASKS, TASKS]


@pytest.mark.slow
def test_off_the_main_thread_the_signal_is_the_callers(sweep, calls, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(sweep, tmp_path, 2).result()
    assert calls and stored_tasks(tmp_path) == [TASKS, TASKS]
