import dataclasses
import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.engine import checkpointing
from jaxcl.engine.stored_arrays import flatten, unflatten
from jaxcl.store import checkpoints
from jaxcl.store.checkpoints import Checkpoints

LEARNER = learners.ewc(models.linear(heads="task"), learning_rate=0.02)
OPTIONS = {"predictor": "drawn", "matrix": True}


class Killed(BaseException):
    """Nothing catches it, so nothing is saved on the way out."""


@pytest.fixture(scope="module")
def stream(digits):
    return streams.split(digits, tasks=3, protocol="self")


@pytest.fixture(autouse=True)
def save_after_every_chunk(monkeypatch):
    monkeypatch.setattr(checkpointing, "WORK_PER_SAVE", 0)


def sweep(folder, stream, **options):
    return jaxcl.resumable_sweep(folder, stream, LEARNER, 2, **OPTIONS | options)


@pytest.mark.slow
def test_killed_between_renames_it_resumes_to_the_same_run(stream, tmp_path, monkeypatch):
    unbroken, replace = jaxcl.sweep(stream, LEARNER, 2, **OPTIONS), os.replace
    left = []
    for renames in range(0, 100, 2):
        allowed, learned = iter(range(renames)), []

        def dying_replace(*paths, allowed=allowed):
            if next(allowed, None) is None:
                raise Killed
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", dying_replace)
            try:
                sweep(tmp_path / str(renames), stream)
                break
            except Killed:
                pass
        resumed = sweep(
            tmp_path / str(renames), stream, callback=lambda *_, to=learned: to.append(1)
        )
        for ours, theirs in zip(resumed, unbroken, strict=True):
            np.testing.assert_equal(ours.metrics, theirs.metrics)
            np.testing.assert_equal(ours.accuracy_matrix, theirs.accuracy_matrix)
            assert ours.test_risk_standard_error == theirs.test_risk_standard_error
            assert ours.certificate == theirs.certificate
        left.append(len(learned))
        assert not list((tmp_path / str(renames)).glob("*.partial"))
    assert left == sorted(left, reverse=True) and set(left) == {6, 4, 2, 0}


@pytest.mark.slow
def test_reuse_is_still_detected_across_a_resume(digits, tmp_path):
    reusing = streams.split(digits, tasks=2, protocol="paper", samples=50)
    learner = learners.sgd(models.linear())

    def interrupt(run, _):
        if run.tasks == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxcl.resumable_sweep(tmp_path, reusing, learner, 1, callback=interrupt)
    assert len(jaxcl.read_ledger(tmp_path / "ledger-seed0.csv")) == 1
    (run,) = jaxcl.resumable_sweep(tmp_path, reusing, learner, 1)
    assert "50 bound examples had been used before" in run.certificate.reasons[0]
    events = [event.event for event in jaxcl.read_folder(tmp_path).history]
    assert events == ["started", "interrupted", "resumed", "finished"]


def test_another_run_or_writer_is_refused(stream, digits, tmp_path):
    sweep(tmp_path, stream)
    relabelled = streams.split(dataclasses.replace(digits, y=digits.y[::-1]), 3, protocol="self")
    with pytest.raises(InputError, match="data_hash"):
        sweep(tmp_path, relabelled)
    with pytest.raises(InputError, match=r"delta is 0\.05, not 0\.1"):
        sweep(tmp_path, stream, delta=0.1)
    other = Checkpoints(tmp_path)
    other.load()
    with other.locked(), pytest.raises(InputError, match="another jaxcl is writing"):
        sweep(tmp_path, stream)


def test_a_folder_takes_more_seeds_and_tasks_and_learns_as_the_whole_sweep(digits, tmp_path):
    learner, learned = learners.sgd(models.linear()), []
    short, long = (streams.permuted(digits, tasks, samples=30) for tasks in (2, 4))
    options = {"runs_at_once": 1, "chunk": 2}
    jaxcl.resumable_sweep(tmp_path, short, learner, [5], **options)

    def note(run, rows):
        learned.extend((run.seed, row["task"]) for row in rows)

    grown = jaxcl.resumable_sweep(tmp_path, long, learner, [1, 5], callback=note, **options)
    assert sorted(learned) == [(1, 1), (1, 2), (1, 3), (1, 4), (5, 3), (5, 4)]
    whole, stored = jaxcl.sweep(long, learner, [1, 5], **options), jaxcl.read_folder(tmp_path)
    for run, other, results in zip(grown, whole, stored.results, strict=True):
        np.testing.assert_array_equal(run.ledger.empirical_risk, other.ledger.empirical_risk)
        assert run.certificate == jaxcl.certify(results.ledger) and run.certificate.certified
        assert run.certificate.value > other.certificate.value
    for stream, seeds, cause in [(long, [5], "seeds"), (short, [1, 5], "tasks")]:
        with pytest.raises(InputError, match=cause):
            jaxcl.resumable_sweep(tmp_path, stream, learner, seeds, **options)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"bound": "eq3"}, {"bound": "eq1"}, {"matrix": True}])
def test_it_takes_no_more_tasks_where_their_number_was_planned(digits, tmp_path, options):
    stream, learner = streams.permuted(digits, 4), learners.sgd(models.linear())

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxcl.resumable_sweep(tmp_path, stream, learner, 1, tasks=2, callback=interrupt, **options)
    with pytest.raises(InputError, match="tasks is 2, not 4"):
        jaxcl.resumable_sweep(tmp_path, stream, learner, 1, **options)


def test_the_stored_models_are_the_runs_own(stream, digits, tmp_path):
    run, x = sweep(tmp_path, stream)[1], digits.x[:5]
    for which, expected in {
        "latest": run.predict(x),
        "certified": run.predict_certified(x),
    }.items():
        model = jaxcl.load_model(tmp_path, which, seed=1, learner=LEARNER)
        np.testing.assert_allclose(model.outputs(x), expected, rtol=1e-4, atol=1e-6)
    with pytest.raises(InputError, match="uint8, not float"):
        model.outputs(x / 255)
    with pytest.raises(InputError, match="does not fit this learner"):
        jaxcl.load_model(tmp_path, learner=learners.sgd(models.linear()))


def test_awkward_arrays_survive_and_any_changed_byte_is_noticed():
    class State(NamedTuple):
        transposed: np.ndarray
        half: jax.Array
        key: jax.Array

    state = State(np.arange(6, dtype="f4").reshape(2, 3).T, jnp.bfloat16(1.5), jax.random.key(7))
    file = checkpoints.encode({"state": flatten(state), "text": "0" * 64})
    back = unflatten(state, checkpoints.decode(file, "")["state"])
    assert back.transposed.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (back.half.dtype, back.half, back.key == state.key) == (jnp.bfloat16, 1.5, True)
    for place in range(len(file)):
        with pytest.raises(checkpoints.DamagedError):
            checkpoints.decode(file[:place] + bytes([file[place] ^ 1]) + file[place + 1 :], "")


def test_a_later_format_is_refused_by_name(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 99)
        file = checkpoints.encode({})
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        checkpoints.decode(file, "it")
