import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import beta

import jaxcl
from jaxcl import InputError, Ledger, plasticity
from jaxcl.bounds import Provenance
from jaxcl.cli import main

RISING = np.repeat([0.05, 0.3, 0.3, 0.15], 10)


def ledger(risks=RISING, **options):
    return Ledger(200, risks, **{"unscored": 0} | options)


def test_each_end_lies_just_outside_the_exact_binomial_one():
    verdict = plasticity(ledger())
    upper, lower = beta.ppf(0.975, 101, 1900), beta.ppf(0.025, 300, 1701)
    assert upper < verdict.early.value < upper + 0.012
    assert lower - 0.016 < verdict.late.lower < lower
    assert verdict.early.value == jaxcl.certify(ledger(RISING[:10]), delta=0.025).value
    mirrored = jaxcl.certify(ledger(1 - RISING[30:]), delta=0.025)
    assert verdict.late.lower == pytest.approx(1 - mirrored.value)
    assert verdict.rise == verdict.late.lower - verdict.early.value
    assert verdict.rose and not verdict.proved and "tasks 31 to 40" in str(verdict)
    assert "rose, but loss of plasticity is not proved" in str(verdict)


def with_fresh(risks, nats=0.0, **options):
    fresh = {"fresh_risk": risks, "fresh_kl": nats, "fresh_log_ratio": nats}
    metrics = {name: np.broadcast_to(value, 40) for name, value in fresh.items()}
    return SimpleNamespace(ledger=ledger(**options), metrics=metrics)


def test_loss_of_plasticity_is_a_late_risk_above_a_fresh_learners():
    verdict = plasticity(with_fresh(0.05), delta=0.06)
    each_end = jaxcl.certify(ledger(RISING[:10]), delta=0.02).value
    assert verdict.early.value == pytest.approx(each_end)
    assert beta.ppf(0.98, 101, 1900) < each_end <= verdict.fresh.value < each_end + 1e-5
    assert verdict.proved and verdict.gap == verdict.late.lower - verdict.fresh.value
    assert "Loss of plasticity is proved. With probability at least 94%" in str(verdict)
    assert verdict.as_dict()["fresh"]["first_task"] == verdict.late.first_task


@pytest.mark.parametrize(
    "run",
    [
        with_fresh(RISING),
        with_fresh(np.nan),
        with_fresh(0.05, np.inf, kl=np.full(40, 0.01)),
        with_fresh(0.05, 20.0, kl=np.full(40, 0.01)),
        with_fresh(0.05, 20.0, log_ratio=np.zeros(40)),
    ],
)
def test_a_fresh_learner_that_may_be_as_bad_proves_only_a_rise(run):
    verdict = plasticity([run, run])
    assert verdict.rose and not verdict.proved and verdict.gap is None


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (ledger(RISING[::-1]), "leaves open"),
        # The late errors may all be missing labels.
        (ledger(unscored=np.repeat([0, 25], 20)), "leaves open"),
        (ledger(provenance=Provenance(failed_premises={1: "reuse"})), "premise 1 fails"),
        (ledger(provenance=Provenance(scope="seen")), "may be forgetting"),
        (ledger(planned_tasks=50), "50 tasks were planned"),
        (ledger(configurations=10**15), "leaves open"),
        ([ledger(), ledger(RISING[:30], provenance=Provenance(None, False, None, {5: "x"}))], "5"),
    ],
)
def test_what_proves_nothing(given, reason):
    verdict = plasticity(given)
    assert not verdict.rose and "not proved" in str(verdict) and reason in str(verdict)


def test_the_sentence_keeps_a_certificates_conditions():
    verdict = str(plasticity(ledger(provenance=Provenance(sampling="iid", pending=2))))
    for condition in ("rows are i.i.d", "2 later batches wait", "fixed in advance", "declared"):
        assert condition in verdict


@pytest.mark.parametrize("column", ["kl", "log_ratio"])
def test_several_runs_count_for_no_more_examples_than_one(column):
    def run(shift, nats):
        return ledger(RISING + shift, weight=1 + np.arange(40) % 2, **{column: np.full(40, nats)})

    both = plasticity([run(-0.02, 0.1), run(0.02, 0.3)])
    assert both.rise == pytest.approx(plasticity(run(0, 0.2)).rise) and both.rose
    assert "these 2 runs" in str(both)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (ledger(), {"window": 21}, "window"),
        (ledger([0.1]), {}, "two tasks"),
        (ledger(unscored=None), {}, "all_scored"),
        ([ledger(), ledger(RISING[:30])], {}, "one at a time"),
        ([ledger(), ledger(unscored=None)], {"all_scored": True}, "one at a time"),
        ([Ledger(), Ledger()], {}, "two tasks"),
        ("ledger.csv", {}, "read_ledger"),
    ],
)
def test_refusals(given, options, message):
    with pytest.raises(InputError, match=message):
        plasticity(given, **options)


@pytest.mark.slow
def test_the_command_on_a_ledger_of_any_training_loop(tmp_path, capsys):
    rows = "".join(f"{task},200,{risk}\n" for task, risk in enumerate(RISING, 1))
    (path := tmp_path / "ledger.csv").write_text(f"task,samples,empirical_risk\n{rows}")
    words = ["plasticity", str(path), "--all-scored", "--plot", str(tmp_path / "p.png"), "--json"]
    assert main(words) == 0
    assert json.loads(capsys.readouterr().out)["rise"] == pytest.approx(plasticity(ledger()).rise)
    (tmp_path / "p.png").write_text("another file")
    assert main(words) == 2
    assert "exists already" in capsys.readouterr().err


@pytest.mark.slow
def test_an_online_run_with_diagnostics_from_the_command_line(digits_folder, tmp_path, capsys):
    flags = (
        "--protocol online --samples 900 --tasks 4 --seeds 2 --hidden 8 --layer-norm --diagnostics"
    )
    words = ["run", *flags.split(), "--data", str(digits_folder), "--out", str(tmp_path)]
    for _ in ("runs", "resumes"):
        assert main(words) == 0
        text = " ".join(capsys.readouterr().out.split())
        assert "dead units, hidden1" in text and "give --train in place of --samples" in text
        assert "Loss of plasticity is not proved, since premise 1 fails" in text
    assert (tmp_path / "plasticity.png").is_file()
    assert "Plasticity" in jaxcl.html_report([tmp_path])
    assert jaxcl.load_model(tmp_path).outputs(np.zeros((1, 8, 8), np.uint8)).shape == (1, 10)
    with pytest.raises(InputError, match="none is kept"):
        jaxcl.load_model(tmp_path, "certified")


def test_a_learner_that_always_starts_afresh_has_lost_nothing_when_classes_accumulate():
    # Each new pair of classes looks just like the first, so no learner can tell them apart.
    y = np.arange(4000) % 4
    x = np.random.default_rng(0).normal(size=(4000, 2)) + 5 * np.eye(2)[y % 2]
    data = jaxcl.data.from_arrays(x, y)
    learner = jaxcl.learners.gdumb(jaxcl.models.linear(), learning_rate=0.1, epochs=20)
    run = jaxcl.run(jaxcl.streams.classes(data, incremental="class"), learner, fresh_gap=True)
    verdict = plasticity(run)
    assert run.metrics["fresh_gap"][-1] > 0.3 and verdict.rose and not verdict.proved


@pytest.mark.parametrize(
    ("options", "compete"),
    [
        ({}, [False, False]),
        ({"incremental": "class"}, [True, True]),
        ({"incremental": "domain"}, [False, True]),
        ({"protocol": "online", "boundaries": False}, [True, True]),
    ],
)
def test_which_streams_give_a_fresh_learner_fewer_classes_to_tell_apart(options, compete):
    x, y = np.random.default_rng(0).normal(size=(400, 2)), np.arange(400) % 4
    tasks = [(x[y // 2 == task], y[y // 2 == task]) for task in (0, 1)]
    both = (
        jaxcl.streams.classes(jaxcl.data.from_arrays(x, y), **options),
        jaxcl.streams.from_tasks(tasks, **options),
    )
    assert [stream.outline.old_classes_compete for stream in both] == compete
