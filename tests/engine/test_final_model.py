"""A run's three statements, and how seeds and later readings share δ."""

import jax
import numpy as np
import pytest
from scipy.stats import beta

import jaxcl
from jaxcl import InputError, learners, losses, models, streams
from jaxcl.cli import main
from jaxcl.engine.evaluation import own_examples

LEARNER = learners.sgd(models.linear(), learning_rate=0.05, epochs=8)


@pytest.fixture(scope="module")
def stream(digits):
    return streams.classes(digits, incremental="class")


@pytest.fixture(scope="module")
def run(stream):
    return jaxcl.run(stream, LEARNER)


def exact(certificate, delta):
    errors = round(certificate.empirical_risk * certificate.samples)
    return beta.isf(delta, errors + 1, certificate.samples - errors)


def spent(run):
    return sum(s.share for s in (run.certificate, run.final_certificate, run.certified_forgetting))


def test_each_upper_bound_is_exact_and_has_over_a_third_of_delta(run):
    for certificate in run.certificate, run.final_certificate:
        assert (certificate.bound, certificate.certified) == ("exact", True)
        assert certificate.value == pytest.approx(exact(certificate, 0.05 * certificate.share))
        assert certificate.value <= exact(certificate, 0.05 / 3)
    assert spent(run) < 1


def test_the_final_statements_are_of_the_model_that_predicts(run):
    samples = [own_examples(run.experiment, run.key, task, "sample").batch for task in range(5)]
    errors = np.array([(run.predict(x).argmax(-1) != y)[mask].mean() for x, y, mask in samples])
    np.testing.assert_allclose(run.final_ledger.empirical_risk, errors)
    forgetting = run.certified_forgetting
    assert forgetting.estimate == pytest.approx((errors - run.ledger.empirical_risk)[:-1].mean())
    assert 0.3 < forgetting.lower < forgetting.estimate <= forgetting.upper
    assert run.certificate.value < 0.4 < run.average_loss < run.final_certificate.value


def test_seeds_share_delta(stream, run):
    runs = jaxcl.sweep(stream, LEARNER, 4)
    assert sum(map(spent, runs)) == pytest.approx(spent(run))
    own = runs[0].final_certificate
    assert own.value == pytest.approx(exact(own, 0.05 * run.final_certificate.share / 4))


@pytest.mark.slow
def test_a_traced_program_gives_the_same_three_for_the_seeds_of_a_vmap(stream):
    program = jaxcl.program(stream, LEARNER)
    traces = jax.jit(jax.vmap(lambda seed: program(program.hyper, seed)))(np.arange(3))
    for at, run in enumerate(program.finish(traces)):
        forgetting = run.certified_forgetting
        on_host = run.certificate.value, run.final_certificate.value, forgetting.upper
        traced = traces.certificate, traces.final_certificate, traces.certified_forgetting.upper
        assert [each[at] for each in traced] == pytest.approx(on_host, abs=1e-4)
        assert traces.certified_forgetting.lower[at] == pytest.approx(forgetting.lower, abs=1e-4)
        assert spent(run) < 1 / 3


def test_all_readings_of_an_extended_run_stay_within_delta(stream):
    planned = jaxcl.run(stream, LEARNER, tasks=2)
    later = [jaxcl.extend(planned, tasks) for tasks in (3, 4, 5)]
    assert {run.certificate.bound for run in later} == {"anytime"}
    assert all(run.certificate.certified and run.final_certificate.certified for run in later)
    again = sum(run.final_certificate.share + run.certified_forgetting.share for run in later)
    assert spent(planned) + later[0].certificate.share + again < 1


@pytest.mark.slow
def test_seeds_that_a_folder_takes_later_stay_within_delta(stream, tmp_path):
    first = jaxcl.resumable_sweep(tmp_path, stream, LEARNER, 1)
    runs = jaxcl.resumable_sweep(tmp_path, stream, LEARNER, 4)
    assert runs[0].final_certificate == first[0].final_certificate
    assert all(run.final_certificate.certified for run in runs)
    assert sum(run.settings.share for run in runs) < 0.4


@pytest.mark.slow
def test_another_loss_gets_the_adaptive_bound(stream):
    run = jaxcl.run(stream, LEARNER, loss=losses.soft_error())
    assert run.certificate.bound == run.final_certificate.bound == "variance_adaptive"
    assert run.certificate.value < jaxcl.certify(run.ledger, bound="anytime").value
    with pytest.raises(InputError, match="not valid for this run"):
        jaxcl.run(stream, LEARNER, loss=losses.soft_error(), bound="exact")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("roles", "learner"),
    [
        ({"protocol": "online"}, LEARNER),
        ({"protocol": "self"}, LEARNER),
        ({}, learners.held_out(LEARNER, absorb=True)),
    ],
)
def test_samples_that_train_get_anytime_and_leave_the_final_model_to_the_test_pool(
    digits, roles, learner
):
    stream = streams.split(digits, 3, **roles)
    run = jaxcl.run(stream, learner)
    assert (run.certificate.bound, run.final_certificate.bound) == ("anytime", "exact")
    assert run.final_certificate.certified and "test pool" in str(run.final_certificate)
    ids = np.concatenate(
        [own_examples(run.experiment, run.key, t, "reserve").ids for t in range(3)]
    )
    assert len(set(ids)) == run.final_certificate.samples and set(ids) <= set(stream.pools.test)
    with pytest.raises(InputError, match="not valid for this run"):
        jaxcl.run(stream, learner, bound="exact")


@pytest.mark.slow
def test_the_command_leads_with_the_final_model_and_stores_its_figures(
    digits, digits_folder, tmp_path, capsys
):
    words = "run classes --incremental class --model linear --seeds 1 --data"
    assert main([*words.split(), str(digits_folder), "--out", str(tmp_path)]) == 0
    lines = [line.lstrip("-• ") for line in capsys.readouterr().out.strip().splitlines()[:3]]
    assert [line.split(":")[0] for line in lines] == ["Final model", "Forgetting", "Along the way"]
    for line, name in (lines[0], "final"), (lines[2], "ledger"):
        assert main(["certify", str(tmp_path / f"{name}-seed0.csv")]) == 0
        figure = line.split("at most ")[1].split("%")[0]
        assert f"at most {figure}% (exact bound)" in " ".join(capsys.readouterr().out.split())
    model, bound = jaxcl.load_model(tmp_path), jaxcl.read_ledger(tmp_path / "final-seed0.csv")
    assert str(jaxcl.certify(bound)) in model.description
    error = (model.outputs(digits.x).argmax(-1) != digits.y).mean()
    assert error == pytest.approx(bound.empirical_risk.mean(), abs=0.06)


@pytest.mark.slow
def test_a_test_pool_that_was_tuned_on_certifies_no_final_model(digits):
    run = jaxcl.run(streams.split(digits, 3, protocol="online", tuned_on_test=True), LEARNER)
    assert run.certificate.certified and not run.certified_forgetting.certified
    assert "premise 2" in run.final_certificate.reasons[0]


@pytest.mark.slow
def test_a_test_set_that_tasks_share_scores_the_final_model_once():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(4, 120, 5)), random.integers(2, size=(4, 120))
    tasks = [(x[task], y[task], x[3] * (1 + task), y[3]) for task in range(3)]
    run = jaxcl.run(streams.from_tasks(tasks, protocol="online", incremental="domain"), LEARNER)
    assert run.final_certificate.certified and run.final_certificate.samples == 120


@pytest.mark.slow
def test_forgetting_starts_from_the_model_that_predicted_at_the_tasks_end(digits):
    """`vcl` certifies its mean weights, and predicts with an average over draws."""
    stream = streams.permuted(digits, 2)
    first = jaxcl.run(stream, learners.vcl(models.linear(), initial_scale=1.0), tasks=1)
    x, y, _ = own_examples(first.experiment, first.key, 0, "sample").batch
    np.testing.assert_array_equal(first.sealed_losses[0], first.predict(x).argmax(-1) != y)


def test_balanced_classes_are_certified_in_the_shares_that_were_scored():
    x = np.random.default_rng(0).normal(size=(700, 2))
    for labels, is_balanced in (np.arange(700) % 10, True), (x[:, 0] > 0.2, False):
        outline = streams.permuted(jaxcl.data.from_arrays(x, labels), 2).outline
        assert ("class shares that were scored" in (outline.caveat or "")) == is_balanced
