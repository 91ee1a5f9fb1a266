import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.bounds import Gaussian, gaussian_kl
from jaxcl.engine.transfer import transfer
from jaxcl.types import Model, Needs, PlainLearner, Weights
from tests.drawing import KEY, description, key_of, planned
from tests.encoders import learner_named

MODEL = models.mlp([16])
SGD = learners.sgd(MODEL, learning_rate=0.01, batch_size=32)


@pytest.fixture(scope="module")
def stream(digits):
    return streams.permuted(digits, 6)


@pytest.fixture(scope="module")
def whole(stream):
    return jaxcl.run(stream, SGD)


def assert_same(run, other):
    chex.assert_trees_all_equal(dict(run.metrics), dict(other.metrics))
    chex.assert_trees_all_equal(run.state, other.state)
    assert run.certificate.value == other.certificate.value


@pytest.mark.slow
def test_a_run_certifies_real_data_well_below_chance(whole):
    certificate = whole.certificate
    assert certificate.certified
    assert (certificate.tasks, certificate.samples, certificate.kl) == (6, 6 * 42, 0)
    assert whole.test_risk < certificate.value < 0.55
    assert 0 < whole.test_risk_standard_error < 0.03


@pytest.mark.slow
def test_the_ledger_holds_the_models_real_errors(digits):
    stream = streams.split(digits, 1)
    run = jaxcl.run(stream, SGD, seed=3)
    plan, sides = planned(stream, key_of(run)), description(stream, 0, key_of(run))
    errors = [
        run.predict(digits.x[ids[0]]).argmax(1) != sides[digits.y[ids[0]]]
        for ids in (plan.sample, plan.test)
    ]
    assert run.ledger.empirical_risk[0] == np.mean(np.asarray(errors[0]))
    assert run.test_risk == run.average_loss == np.mean(np.asarray(errors[1]))
    binomial = np.sqrt(run.test_risk * (1 - run.test_risk) / len(errors[1]))
    assert run.test_risk_standard_error == pytest.approx(binomial)


def test_an_extended_run_learns_as_the_longer_run(stream, whole):
    short = jaxcl.run(stream, SGD, tasks=2)
    assert_same(dataclasses.replace(jaxcl.extend(short, 6), settings=whole.settings), whole)
    assert short.tasks == 2


@pytest.mark.parametrize("chunk", [1, 4])
def test_chunking_changes_nothing(stream, whole, chunk):
    rows = []
    assert_same(
        jaxcl.run(stream, SGD, chunk=chunk, callback=lambda _, new: rows.extend(new)), whole
    )
    assert rows == whole.rows()


@pytest.mark.slow
def test_data_on_disk_is_loaded_chunk_by_chunk(digits, tmp_path):
    np.save(tmp_path / "x.npy", digits.x)
    on_disk = jaxcl.data.from_arrays(np.load(tmp_path / "x.npy", mmap_mode="r"), digits.y)
    small = {"tasks": 6, "train": 60, "test": 20, "samples": 10}
    lazy, eager = streams.permuted(on_disk, **small), streams.permuted(digits, **small)
    assert len(lazy.arrays(Needs([KEY], [0, 1])).examples[0]) == 180
    assert_same(jaxcl.run(lazy, SGD, chunk=2), jaxcl.run(eager, SGD, chunk=2))


@pytest.mark.slow
def test_a_sweep_matches_its_seeds_run_one_by_one(stream):
    for swept in jaxcl.sweep(stream, SGD, 3, tasks=2, runs_at_once=2):
        alone = jaxcl.run(stream, SGD, swept.seed, tasks=2)
        chex.assert_trees_all_close(swept.state, alone.state, atol=1e-4)
        assert swept.ledger.empirical_risk.tolist() == alone.ledger.empirical_risk.tolist()


def test_a_learning_rate_is_swept_by_vmap_and_paid_for(stream):
    slow, fast = jaxcl.sweep(
        stream, SGD, 1, hyper={"learning_rate": [1e-4, 0.01]}, tasks=2, runs_at_once=2
    )
    alone = jaxcl.run(stream, SGD, tasks=2)
    chex.assert_trees_all_close(fast.state, alone.state, atol=1e-4)
    assert slow.test_risk > fast.test_risk + 0.2
    assert fast.certificate.value == jaxcl.certify(alone.ledger, delta=0.025).value


@pytest.mark.slow
def test_a_class_that_first_appears_late(digits):
    stream = streams.classes(digits, incremental="class")
    early = jaxcl.run(stream, learners.sgd(MODEL, learning_rate=0.02, epochs=20), tasks=4)
    nines = digits.x[digits.y == 9]
    assert early.predict(nines).argmax(1).max() < 8
    assert (jaxcl.extend(early).predict(nines).argmax(1) == 9).mean() > 0.5


def test_one_trace_serves_any_number_of_tasks(digits):
    traces = []

    def update(*arguments):
        traces.append(1)
        return SGD.update(*arguments)

    jaxcl.sweep(streams.split(digits, 23, train=32), SGD._replace(update=update), 2, chunk=5)
    assert len(traces) == 1


@pytest.mark.parametrize("heads", ["shared", "task"])
def test_the_kl_covers_the_trunk_and_the_head_in_use(digits, heads):
    stream = streams.split(digits, 3, protocol="self")
    before = jaxcl.run(
        stream, learners.sgd(models.mlp([8], heads=heads)), tasks=2, predictor="drawn"
    )
    after = jaxcl.extend(before)
    truth = gaussian_kl(Gaussian(after.state.weights, 0.01), Gaussian(before.state.weights, 0.01))
    assert after.ledger.kl[2] == pytest.approx(truth, rel=1e-5)
    assert after.certificate.predictor == "drawn"
    assert after.certificate.kl == pytest.approx(after.metrics["log_ratio"].sum())


@pytest.mark.parametrize("predictor", ["fixed", "drawn"])
def test_the_predictor_that_was_scored_can_be_deployed(digits, predictor):
    stream = streams.classes(digits, 2, classes_per_task=10, protocol="self")
    run = jaxcl.run(stream, learners.sgd(MODEL, posterior_scale=0.3, epochs=9), predictor=predictor)
    (ids,) = stream.ids(key_of(run), [1], "sample")
    certified, latest = (
        np.mean(np.asarray(predict(digits.x[ids])).argmax(1) != digits.y[ids])
        for predict in (run.predict_certified, run.predict)
    )
    assert certified == run.ledger.empirical_risk[1] != latest


@pytest.mark.slow
def test_gibbs_with_no_noise_is_the_fixed_predictor_plus_an_allowance(digits):
    stream = streams.split(digits, 2, bound_pool=800)
    learner = learners.sgd(MODEL, posterior_scale=1e-12)
    fixed, gibbs = (
        jaxcl.run(stream, learner),
        jaxcl.run(stream, learner, predictor="gibbs", draws=500),
    )
    assert gibbs.test_risk == fixed.test_risk
    # Each draw sees its own 256 of the 400 examples, so only their mean matches.
    np.testing.assert_allclose(gibbs.ledger.empirical_risk, fixed.ledger.empirical_risk, atol=0.003)
    assert gibbs.certificate.terms.monte_carlo > 0.03


@pytest.mark.slow
def test_the_paper_protocol_is_not_a_certificate(digits):
    run = jaxcl.run(streams.split(digits, 3, protocol="paper", samples=100), SGD)
    assert not run.certificate.certified
    assert str(run.certificate).startswith("Not a certificate: premise 1 fails: 200 bound examples")


def test_reuse_is_detected_whatever_the_stream_declares(digits):
    class Leaky(type(streams.split(digits, 1))):
        def draw(self, key, task, role, arrays):
            drawn = super().draw(key, task, role, arrays)
            if role != "sample":
                return drawn
            first = jnp.where(task == 2, self.pools.train[0], drawn.ids[0])
            return drawn._replace(ids=drawn.ids.at[0].set(first))

    (reason,) = jaxcl.run(Leaky(digits, 4), SGD).certificate.reasons
    assert "1 bound examples had been used before, the first in task 3" in reason


@pytest.mark.slow
def test_weights_pretrained_on_the_data_are_not_certified(digits):
    stream = streams.split(dataclasses.replace(digits, derived_from="ImageNet"), 1)
    plain = learners.sgd(MODEL._replace(pretrained_on="ImageNet"))
    for learner in (plain, learners.held_out(plain)._replace(pretrained_on="unknown data")):
        assert "premise 2" in jaxcl.run(stream, learner).certificate.reasons[0]


def test_batch_statistics_cannot_carry_the_sample_into_a_prediction(digits):
    def largest_in_batch(weights, info, x):
        return jnp.full((len(x), 10), len(x)) + 0 * MODEL.apply(weights, info, x)

    loss = jaxcl.Loss(lambda outputs, y: outputs[:, 0], range=100)
    run = jaxcl.run(
        streams.permuted(digits, 1), learners.sgd(MODEL._replace(apply=largest_in_batch)), loss=loss
    )
    assert run.ledger.empirical_risk[0] == 1


def test_a_users_loss_is_clipped_to_its_range(stream):
    def log_loss(outputs, y):
        wild = jnp.where(y == 0, jnp.nan, jnp.where(y == 1, 1e9, 1.0))
        return wild * optax.softmax_cross_entropy_with_integer_labels(outputs, y)

    run = jaxcl.run(stream, SGD, loss=jaxcl.Loss(log_loss, 4.0, "log loss"))
    assert 0.7 < run.test_risk < run.certificate.value < 4
    assert "log loss, clipped" in str(run.certificate)


@pytest.mark.parametrize("predictor", ["fixed", "gibbs"])
def test_clipped_losses_are_counted(digits, predictor):
    stream = streams.permuted(digits, 2, reserve_pool=100)
    by_label = jaxcl.Loss(lambda outputs, y: y - 1.0, range=7.0, name="label")
    run = jaxcl.run(stream, SGD, loss=by_label, predictor=predictor)
    plan = planned(stream, key_of(run))
    outside = np.isin(digits.y, (0, 9))
    np.testing.assert_allclose(run.ledger.column("clipped"), outside[plan.sample].sum(1), rtol=1e-6)
    for certificate, ids in [(run.certificate, plan.sample), (run.final_certificate, plan.reserve)]:
        assert certificate.clipped_share == pytest.approx(outside[ids].mean())


def test_a_learner_cannot_write_the_samples_statistics_into_its_prior(digits):
    def apply(weights, info, x):
        return weights.frozen["shift"] + weights.shared * jnp.zeros((len(x), 2))

    def update(key, hyper, state, info, batch):
        state.frozen["shift"] = 1.0 + batch.mask.sum()
        return state, {}

    def init(key, hyper, spec):
        return Weights(jnp.ones(()), frozen={"shift": jnp.zeros(())})

    leaky = PlainLearner(Model(None, apply), {}, init, update, lambda state: state)
    shift = jaxcl.Loss(lambda outputs, y: outputs[:, 0], range=1000)
    run = jaxcl.run(
        streams.split(digits, 2, protocol="self", samples=9), leaky, loss=shift, predictor="drawn"
    )
    assert run.ledger.empirical_risk.tolist() == [0, 10]


def test_a_learners_metrics_may_have_any_shape_or_name(stream):
    def update(*arguments):
        metrics = {"each": jnp.arange(2.0), "layers": {"first": jnp.ones(())}, "log_ratio": -9.0}
        return SGD.update(*arguments)[0], metrics

    run = jaxcl.run(stream, SGD._replace(update=update), tasks=1)
    assert (run.rows()[0]["each"], run.rows()[0]["layers/first"]) == ([0, 1], 1)
    assert (run.certificate.predictor, run.certificate.kl) == ("fixed", 0)


@pytest.mark.slow
def test_buffers_hold_examples_as_the_stream_presents_them(digits):
    class Cropped(streams.DatasetStream):
        def describe(self, number, random):
            return number

        def transform(self, description, x, y):
            return x[:, 1:] / 256, y

    run = jaxcl.run(Cropped(digits, 1), learners.replay(MODEL, buffer_size=9))
    presented = {image.tobytes() for image in digits.x[:, 1:] / np.float32(256)}
    assert {image.tobytes() for image in np.asarray(run.state.memory.x)} <= presented


def test_a_prediction_that_is_not_finite_is_an_error(stream):
    broken = learners.held_out(SGD)._replace(
        predict=lambda context, z, info, x: jnp.full((len(x), 10), jnp.nan)
    )
    assert jaxcl.run(stream, broken, tasks=1).ledger.empirical_risk[0] == 1


@pytest.mark.slow
def test_a_run_that_diverges_stops_and_keeps_its_finished_tasks(digits):
    learner = learners.ewc(MODEL, optimizer=optax.sgd, learning_rate=0.1, batch_size=32)
    with pytest.raises(jaxcl.DivergenceError, match="seed 0 in task 2") as caught:
        jaxcl.sweep(streams.permuted(digits, 4), learner, 1, hyper={"strength": [1, 1e12]})
    healthy, diverged = caught.value.runs
    assert (healthy.tasks, diverged.tasks) == (4, 1)
    assert diverged.ledger.empirical_risk[0] == healthy.ledger.empirical_risk[0]
    assert not diverged.certificate.certified
    with pytest.raises(jaxcl.RunError, match="diverged"):
        _ = diverged.average_loss


def test_the_matrix_agrees_with_the_other_metrics(stream, whole):
    run = jaxcl.run(stream, SGD, matrix=True)
    assert_same(run, whole)
    np.testing.assert_allclose(1 - run.accuracy_matrix.diagonal(), run.metrics["test_risk"])
    assert (
        run.average_loss == whole.average_loss == pytest.approx(1 - run.accuracy_matrix[-1].mean())
    )
    assert run.transfer.forgetting > 0.2


def test_transfer_by_hand():
    accuracy = np.array([[0.8, 0.3, 0.1], [0.9, 0.7, 0.4], [0.5, 0.8, 1.0]])
    result = transfer(accuracy, untrained=np.array([0.0, 0.1, 0.2]))
    assert result == pytest.approx(((0.4 - 0.1) / 2, (-0.3 + 0.1) / 2, (0.2 + 0.2) / 2))


@pytest.mark.slow
def test_the_reserve_certifies_the_final_model_and_shares_delta(digits):
    run = jaxcl.run(streams.permuted(digits, 3, reserve_pool=450), SGD)
    final = run.final_certificate
    assert (final.samples, final.kl, final.holds_at_all_times) == (450, 0, False)
    errors = round(450 * final.empirical_risk)
    assert final.value == pytest.approx(jaxcl.bounds.exact(errors, 450, delta=0.05 * 0.342))
    assert run.test_risk < run.average_loss < final.value < run.average_loss + 0.15
    assert "the final model" in str(final)
    later = jaxcl.extend(jaxcl.run(run.experiment.stream, SGD, tasks=2))
    assert later.final_certificate.certified and later.final_certificate.value > final.value


@pytest.mark.slow
@pytest.mark.parametrize("name", learners.LEARNERS)
def test_a_process_in_float64_can_run_too(digits, name):
    with jax.enable_x64(True):
        stream = streams.split(digits, 2, protocol="self")
        _, run = jaxcl.sweep(stream, learner_named(name, models.linear()), seeds=2)
        assert run.state.weights.heads["kernel"].dtype == np.float64


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"predicter": "fixed"}, "Did you mean 'predictor'"),
        ({"tasks": 7}, "has 6 tasks"),
        ({"delta": 0}, "between 0 and 1"),
        ({"predictor": "mean"}, "unknown predictor"),
        ({"draws": 5}, "for the gibbs predictor"),
        ({"hyper": {"rate": [1]}}, "unknown hyperparameter"),
        ({"bound": "single_kl"}, "single task"),
        ({"loss": lambda outputs, y: y}, "jaxcl.Loss"),
        ({"loss": jaxcl.Loss(lambda outputs, y: y.mean())}, "one value per example"),
        ({"loss_range": 2}, "give the range in the Loss"),
    ],
)
def test_bad_options_are_refused(stream, options, cause):
    with pytest.raises(InputError, match=cause):
        jaxcl.run(stream, SGD, **options)
