"""Runs of a tiny language model: what they state, and each method under JAX's transformations."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.bounds import paired_difference
from jaxcl.engine.task_step import Keys
from jaxcl.logits import Logits
from jaxcl.models.heads import first_task
from jaxcl.models.low_rank import DOWN, UP, adapters_in
from jaxcl.outputs import predicted_labels, sampled_labels, training_loss
from jaxcl.types import Batch, Model, Weights
from tests.decoders import VOCABULARY, bits, reference

STEPS = {"learning_rate": 0.03, "batch_size": 16}
METHODS = ["sgd", "replay", "ewc", "lwf", "olora"]


@pytest.fixture(scope="module")
def model(decoders):
    return models.language_model(decoders["llama"], lora=4)


def stream_of(decoders, **roles):
    return streams.documents(
        decoders["texts"], decoders["llama"], by="domain", bound_pool=300, test=4, **roles
    )


def true_bits(decoders, run, task, adapter=None):
    ids = run.experiment.stream.ids(Keys.of(run.key).stream, [task], "sample")[0]
    rows = run.experiment.stream.dataset.y[ids]
    return np.array([bits(decoders["llama"], y[y >= 0], adapter=adapter).mean() for y in rows])


@pytest.fixture(scope="module")
def run(decoders, model):
    return jaxcl.run(stream_of(decoders), learners.sgd(model, epochs=3, **STEPS))


def test_the_gain_is_that_of_the_exported_model_over_the_pretrained_one(decoders, run, tmp_path):
    run.export(tmp_path)
    before, after = (
        np.hstack([true_bits(decoders, run, t, a) for t in (0, 1)]) for a in (None, tmp_path)
    )
    gain, largest = run.certified_gain, np.log2(100 * VOCABULARY)
    wanted = paired_difference(before, after, delta=0.05 * 0.95 * 0.25 * 0.9, loss_range=largest)
    np.testing.assert_allclose([gain.lower, gain.estimate, gain.upper], wanted, atol=1e-4)
    np.testing.assert_allclose(run.final_certificate.estimate, after.mean(), rtol=1e-5)
    assert run.certified_forgetting.estimate > 0.3
    assert "gain over the pretrained model" in str(gain)
    stated = gain, run.certificate, run.final_certificate, run.certified_forgetting
    assert {each.unit for each in stated} == {"bits"}
    assert all(each.certified for each in stated)
    assert 0.85 < sum(each.share for each in stated) <= 0.95


def test_under_the_scope_next_each_task_meets_the_model_from_before_it(
    decoders, model, run, tmp_path
):
    learner = learners.sgd(model, epochs=3, **STEPS)
    first = jaxcl.run(stream_of(decoders, scope="next"), learner, tasks=1)
    first.export(tmp_path)
    served = jaxcl.extend(first)
    wanted = true_bits(decoders, served, 0).mean(), true_bits(decoders, served, 1, tmp_path).mean()
    np.testing.assert_allclose(served.ledger.empirical_risk, wanted, rtol=1e-5)
    assert "the model as it stood before that task" in str(served.certificate)
    forgot = served.certified_forgetting.estimate
    np.testing.assert_allclose(forgot, run.certified_forgetting.estimate, rtol=1e-3)


def test_a_run_without_gain_keeps_its_share_and_states_none(decoders, model, run):
    plain = jaxcl.run(stream_of(decoders), learners.sgd(model, epochs=3, **STEPS), gain=False)
    assert plain.settings.share == pytest.approx(run.settings.share * 4 / 3)
    assert not plain.certified_gain.certified


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_each_method_works_under_jit_vmap_and_grad(decoders, model, name):
    learner = learners.LEARNERS[name](model, optimizer=optax.sgd, learning_rate=0.1, batch_size=16)
    program = jaxcl.program(stream_of(decoders, train=32), learner)
    traces = jax.jit(jax.vmap(program, (None, 0)))(program.hyper, np.arange(2))
    for at, run in enumerate(program.finish(traces)):
        gain = run.certified_gain
        traced = [end[at] for end in traces.certified_gain]
        np.testing.assert_allclose(traced, [gain.lower, gain.estimate, gain.upper], atol=1e-3)
        assert gain.estimate > 0

    def objective(rate):
        return program(program.hyper | {"learning_rate": rate}, 0).test_risk.mean()

    slope = jax.jit(jax.value_and_grad(objective))
    (low, _), (_, found), (high, _) = map(slope, (0.099, 0.1, 0.101))
    np.testing.assert_allclose(found, (high - low) / 0.002, rtol=0.03)


@pytest.mark.slow
def test_replay_forgets_less_and_seeds_share_the_frozen_weights(decoders, model):
    methods = [learners.LEARNERS[name](model, epochs=4, **STEPS) for name in ("sgd", "replay")]
    comparison = jaxcl.compare(stream_of(decoders), methods, 2)
    assert comparison.difference("sgd", "replay").estimate > 0.1
    assert "gained at least" in comparison.table()
    one, other = (
        run.state.weights.frozen["words"] for run in jaxcl.sweep(stream_of(decoders), methods[0], 2)
    )
    assert one is other


@pytest.mark.parametrize("name", ["der", "er_ace", "mas"])
def test_a_method_that_needs_every_logit_says_so(decoders, model, name):
    with pytest.raises(InputError, match="all the logits at once"):
        jaxcl.run(stream_of(decoders), learners.LEARNERS[name](model))


@pytest.mark.parametrize("labels", ["predicted", "sampled"])
def test_the_fishers_labels_come_from_factored_logits(labels):
    chances, y = np.array([0.1, 0.7, 0.2]), np.int32([[0] * 4000 + [-1]])
    outputs = Logits(np.ones((1, 4001, 1)), np.log(chances)[:, None])
    drawn = (
        predicted_labels(outputs, y)
        if labels == "predicted"
        else sampled_labels(jax.random.key(0), outputs, y)
    )
    wanted = chances if labels == "sampled" else [0, 1, 0]
    np.testing.assert_allclose(np.bincount(drawn[0, :-1], minlength=3) / 4000, wanted, atol=0.03)
    assert drawn[0, -1] == -1


def test_olora_keeps_each_adapter_and_descends_the_papers_penalty(decoders, model, tmp_path):
    steps = {"optimizer": optax.sgd, "learning_rate": 0.1, "batch_size": 4}
    learner = learners.olora(model, strength=0.7, adapters=3, **steps)
    stream, key = stream_of(decoders), jax.random.key(0)
    batch = Batch(*stream.dataset.rows(np.arange(4)), np.ones(4, bool))
    states, update = [learner.init(key, learner.hyper, stream.spec)], jax.jit(learner.update)

    def after(state, number, rate):
        info = first_task(VOCABULARY)._replace(number=np.int32(number))
        return update(
            jax.random.key(number), learner.hyper | {"learning_rate": rate}, state, info, batch
        )[0]

    for number in range(4):
        states.append(after(states[-1], number, 0.1))
    path = "layers", "mlp.up_proj"
    trained = [adapters_in(state.weights.shared)[path] for state in states[1:]]
    bank = adapters_in(states[-1].weights.frozen)[path]
    for name, axis in (DOWN, 1), (UP, 2):
        np.testing.assert_array_equal(
            bank[name], np.concatenate([t[name] for t in trained[:2]], axis)
        )
    assert (
        abs(trained[3][DOWN] - trained[2][DOWN]).max()
        < abs(trained[2][DOWN] - trained[1][DOWN]).max() / 2
    )

    # A new B is 0, so only the penalty moves A in its first step.
    start = after(states[1], 1, 0.0).weights
    new, old = adapters_in(start.shared)[path][DOWN], trained[0][DOWN]
    np.testing.assert_allclose(
        trained[1][DOWN], new - 0.1 * 0.7 * 2 * new @ old.mT @ old, atol=1e-6
    )
    losses = (
        training_loss(learner.model.apply(w, None, batch.x), batch.y)
        for w in (start, states[1].weights)
    )
    np.testing.assert_allclose(*losses, rtol=1e-6)

    learner.model.export(states[2].weights, tmp_path)
    ids = batch.x[0, :9]
    found = np.asarray(learner.model.apply(states[2].weights, None, ids[None]))[0]
    np.testing.assert_allclose(found, reference(decoders["llama"], ids, tmp_path), atol=5e-5)


def test_olora_needs_adapters_and_hands_on_no_part_of_them(decoders, model):
    with pytest.raises(InputError, match="Give `lora`"):
        jaxcl.run(stream_of(decoders), learners.olora(models.language_model(decoders["llama"])))
    earlier = jaxcl.run(stream_of(decoders, train=4, samples=4), learners.olora(model))
    with pytest.raises(InputError, match="would lose them"):
        learners.sgd(model, initial_weights=earlier)


def test_weights_that_saw_a_text_are_known_by_it_however_it_is_cut(decoders, model, run):
    other = streams.documents(decoders["texts"], decoders["llama"], max_tokens=23, train=4, test=1)
    later = jaxcl.run(other, learners.sgd(model, initial_weights=run))
    assert "trained or tuned on examples" in later.certificate.reasons[0]
    assert later.certified_gain.quantity == "gain over the starting model"


@pytest.mark.slow
def test_a_method_with_a_predictor_of_its_own_does_not_start_from_the_pretrained_model(
    decoders, model
):
    run = jaxcl.run(stream_of(decoders, train=4, samples=4), learners.vcl(model))
    assert run.certified_gain.quantity == "gain over the starting model"


@pytest.mark.parametrize("shift", [0, -1])
def test_a_model_of_ones_own_must_be_causal(decoders, shift):
    own = Model(
        lambda key, spec: Weights(np.float32(9)),
        lambda weights, info, x: weights.shared * jax.nn.one_hot(jnp.roll(x, shift, 1), VOCABULARY),
    )
    with pytest.raises(InputError, match="causal") if shift else contextlib.nullcontext():
        assert jaxcl.run(stream_of(decoders, train=4), learners.sgd(own)).certificate.certified
