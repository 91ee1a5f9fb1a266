"""Folders that earlier releases stored. They never change, and every release must carry them on."""

import functools
import inspect
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcl
from jaxcl.cli import main
from jaxcl.engine.checkpointing import saved_in
from jaxcl.engine.driver import begin_all
from jaxcl.engine.running import plan_sweep
from jaxcl.learners import LEARNERS
from jaxcl.options import recorded
from tests.drawing import key_of
from tests.store.records import assert_begins_with, record_of
from tests.store.stored_runs import COMMANDS, SWEEPS, UPDATES, command

SAMPLES = Path(__file__).parent / "samples"
EVERY_LEARNER = SAMPLES / "ef8594c"
STORED = json.loads((EVERY_LEARNER / "expected.json").read_text())
QUICK = {"run-sgd"}
UPDATE_OPTIONS = """
label time every rows_per_task labelled id ignore categorical date_order loss loss_range
protocol max_classes max_categories delta bound lam configurations recent seed model hidden
heads learner learning_rate epochs min_steps batch_size optimizer weight_decay anneal
reset_optimizer buffer_size damping fisher_examples fisher_labels kl_weight learn_scale
posterior_scale prior_scale replay_weight strength training_draws
"""


@pytest.fixture(params=sorted(path.name for path in SAMPLES.glob("format-*")))
def expected(request, tmp_path, monkeypatch):
    """Works in a copy of one format's samples, and gives what its release computed from them."""
    monkeypatch.chdir(shutil.copytree(SAMPLES / request.param, tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


def test_every_kind_opens_with_its_certificate_and_history(expected):
    for kind, ledger in {"run": None, "update": "ledger.csv", "sample": "ledger.csv"}.items():
        folder = jaxcl.read_folder(kind)
        certificate = jaxcl.certify(folder.results[0].ledger)
        assert certificate.value == pytest.approx(expected[kind]["certificate"], rel=1e-9)
        assert [event.event for event in folder.history] == expected[kind]["events"]
        assert (
            jaxcl.certify(jaxcl.read_ledger(Path(kind, ledger or "ledger-seed0.csv")))
            == certificate
        )


@pytest.mark.parametrize("which", ["latest", "certified"])
def test_the_models_predict_as_they_did(expected, which):
    outputs = jaxcl.load_model("update", which).outputs(np.array(expected["update"]["x"], "f4"))
    np.testing.assert_allclose(outputs, expected["update"][which], rtol=1e-4, atol=1e-5)


def test_every_kind_can_be_carried_on(expected, digits_folder, capsys):
    assert main([*expected["run"]["command"].split(), "--data", str(digits_folder)]) == 0
    assert "1 were finished before" in capsys.readouterr().err
    risks = jaxcl.read_ledger("run/ledger-seed0.csv").empirical_risk
    released = expected["run"]["risks_when_finished"]
    assert (len(risks), risks[0]) == (len(released), pytest.approx(released[0]))

    assert jaxcl.daily.update("update", "day2.csv").overall.tasks == 2
    assert jaxcl.daily.update("update", "day3.csv").overall.tasks == 3

    assert jaxcl.daily.sample("sample", "predictions2.csv").ids == expected["sample"]["waiting"]
    assert jaxcl.daily.record("sample", "labels2.csv").overall.tasks == 2


def tiered(names):
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in names]


@pytest.fixture
def copied(name, tmp_path, monkeypatch):
    """Works beside a copy of the sample `name`, and of the tables."""
    shutil.copytree(EVERY_LEARNER / name, tmp_path / name)
    for table in EVERY_LEARNER.glob("*.csv"):
        shutil.copy(table, tmp_path)
    monkeypatch.chdir(tmp_path)


def check_folder(path, released):
    folder, stored = jaxcl.read_folder(path), STORED[Path(path).name]["stored"]["seeds"]
    assert (folder.kind, list(folder.task_names)) == (released["kind"], released["task_names"])
    assert [[event.event, event.tasks] for event in folder.history] == released["history"]
    for results, seed, before in zip(folder.results, released["seeds"], stored, strict=True):
        tasks = len(before["columns"]["samples"])
        assert results.seed == seed["seed"]
        assert_begins_with(record_of(results), seed["columns"], tasks)
        assert jaxcl.certify(results.ledger).certified == seed["certified"]
        if "accuracy_matrix" in seed:
            kept = results.accuracy_matrix[:tasks], seed["accuracy_matrix"][:tasks]
            np.testing.assert_allclose(*kept, atol=1e-6)
    return folder


def test_every_sample_is_recorded():
    folders = {path.name for path in EVERY_LEARNER.iterdir() if path.is_dir()}
    assert folders == STORED.keys() == {*COMMANDS, *SWEEPS, *UPDATES}


@pytest.mark.parametrize("name", STORED)
def test_every_learners_folder_opens(name):
    released = STORED[name]["stored"]
    folder = check_folder(EVERY_LEARNER / name, released)
    for results, seed in zip(folder.results, released["seeds"], strict=True):
        copy = "ledger.csv" if name in UPDATES else f"ledger-seed{results.seed}.csv"
        for ledger in (results.ledger, jaxcl.read_ledger(EVERY_LEARNER / name / copy)):
            certificate = jaxcl.certify(ledger)
            assert certificate.uncapped == pytest.approx(seed["certificate"], rel=1e-9)
            assert certificate.certified == seed["certified"]


def check_models(name, digits, learner=None):
    """Both models of every seed predict as they did."""
    for seed in STORED[name]["stored"]["seeds"]:
        for which, outputs in seed["outputs"].items():
            model = jaxcl.load_model(name, which, seed=seed["seed"], learner=learner)
            x = digits.x[:2]
            if model.reads_tables:
                x = np.tri(2, *model.spec.input_shape, 2, dtype=np.float32)
                predictions = model.predict_table("day4.csv").values[:12]
                assert predictions == pytest.approx(seed["predictions"][which], abs=1e-4)
            found = model.outputs(x, jax.random.key(0))
            np.testing.assert_allclose(found, outputs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", tiered(COMMANDS))
def test_a_command_resumes(name, copied, digits, digits_folder):
    check_models(name, digits)
    assert main(command(name, digits_folder)) == 0
    check_folder(name, STORED[name]["carried_on"])


@pytest.mark.parametrize("name", tiered(name for name in SWEEPS if name != "sweep-diverged"))
def test_a_sweep_resumes(name, copied, digits):
    stream, learner, seeds, options = SWEEPS[name](digits)
    check_models(name, digits, learner)
    learned = set()

    def note(run, rows):
        learned.update(row["task"] for row in rows)

    before = jaxcl.read_folder(name).results
    runs = jaxcl.resumable_sweep(name, stream, learner, seeds, callback=note, **options)
    assert learned == {3, 4}
    check_folder(name, STORED[name]["carried_on"])
    for run, stored in zip(runs, before, strict=True):
        if run.certificate.certified and name != "sweep-table":
            spent = np.flatnonzero(np.unpackbits(stored.state["audit"]["seen"]))
            later = run.experiment.stream.ids(key_of(run), [2, 3], "sample")
            assert len(np.setdiff1d(later, spent)) == later.size
            assert run.audit.seen[later].all()


@pytest.mark.parametrize("name", ["sweep-si"])
def test_a_stored_run_keeps_its_tasks_through_every_resumption(name, copied, digits):
    stream, learner, seeds, options = SWEEPS[name](digits)
    for _ in range(2):
        fresh = begin_all(*plan_sweep(stream, learner, seeds, **options))
        with saved_in(name, fresh, {}) as opened:
            (run,) = opened.runs
        # Its latest model is the one that task 2 was tested on, with the whole test pool.
        latest = run._test_row(2, run.experiment.scoring.loss)[1]
        assert latest == pytest.approx(run.metrics["test_risk"][1])
        assert run.former_draws["tasks"] == 2


@pytest.mark.parametrize("name", ["sweep-diverged"])
def test_a_diverged_sweep_stays_diverged(name, copied, digits):
    stream, learner, seeds, _ = SWEEPS[name](digits)
    with pytest.raises(jaxcl.DivergenceError) as raised:
        jaxcl.resumable_sweep(name, stream, learner, seeds)
    (run,), (released,) = raised.value.runs, STORED[name]["stored"]["seeds"]
    assert run.diverged
    assert_begins_with(record_of(run), released["columns"], run.tasks)
    check_folder(name, STORED[name]["carried_on"])


@pytest.mark.parametrize("name", tiered(UPDATES))
def test_an_update_carries_on(name, copied, digits):
    check_models(name, digits)
    assert main(["update", name, "day3.csv", *UPDATES[name].split()]) == 0
    assert jaxcl.daily.update(name, "day4.csv").overall.tasks == 4
    check_folder(name, STORED[name]["carried_on"])


def test_every_released_option_of_update_may_be_repeated(tmp_path):
    names, repeated = set(UPDATE_OPTIONS.split()), set()
    for name in UPDATES:
        stored = json.loads((EVERY_LEARNER / name / "config.json").read_text())
        stored |= stored["table"] | stored["model"] | stored["learner"]
        stored |= {kind: stored[kind]["name"] for kind in ("model", "learner")}
        options = {option: stored[option] for option in names & stored.keys()}
        folder = shutil.copytree(EVERY_LEARNER / name, tmp_path / name)
        assert jaxcl.daily.update(folder, **options).overall.tasks == 2
        repeated |= options.keys()
    assert repeated == names


@pytest.mark.parametrize("name", ["run-sgd"])
def test_an_option_added_later_leaves_a_folder_its_own_run(
    name, copied, digits_folder, monkeypatch, capsys
):
    @functools.wraps(released := inspect.unwrap(LEARNERS["sgd"]))
    def sgd(model, *, posterior_scale=0.01, shift=0, **training):
        learner = released(model, posterior_scale=posterior_scale, **training)
        return learner._replace(hyper={**learner.hyper, "shift": float(shift)})

    del sgd.__wrapped__
    monkeypatch.setitem(LEARNERS, "sgd", recorded(jaxcl.learners.Training)(sgd))
    assert main([*command(name, digits_folder), "--shift", "1"]) == 2
    assert "shift" in capsys.readouterr().err
    assert main(command(name, digits_folder)) == 0
    check_folder(name, STORED[name]["carried_on"])


@pytest.mark.parametrize("name", ["sweep-replay"])
def test_a_folder_without_options_still_tells_other_classes(name, copied, digits):
    _, learner, seeds, options = SWEEPS[name](digits)
    stream = jaxcl.streams.classes(digits, 4, incremental="class")
    with pytest.raises(jaxcl.InputError, match="incremental"):
        jaxcl.resumable_sweep(name, stream, learner, seeds, **options)
