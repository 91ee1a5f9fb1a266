"""The online protocol, against a loop in NumPy."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import softmax
from scipy.stats import chisquare

import jaxcl
from jaxcl import InputError, engine, learners, losses, models, streams
from jaxcl.types import Batch, Model, PlainLearner, Spec, Task, TaskInfo, Weights
from tests.drawing import planned
from tests.learners.test_contract import FACTORIES, SPEC, make, task
from tests.learners.test_gradients import assert_slopes_match

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(700, 4)).astype(np.float32)
DATA = jaxcl.data.from_arrays(X, X[:, :3].argmax(1))
KEY = jax.random.key(0)
ROOM = 64


def recording(batch_size):
    """Keeps the inputs in the order in which it gets them, and predicts how many it has."""

    def update(key, hyper, state, info, batch):
        count, kept, numbers = state
        places = jnp.where(batch.mask, count + jnp.arange(len(batch.mask)), ROOM)
        kept = kept.at[places].set(batch.x[:, 0], mode="drop")
        return (count + batch.mask.sum(), kept, numbers + info.number + info.head), {}

    return PlainLearner(
        Model(None, lambda weights, info, x: jnp.full((len(x), 1), weights.shared, float)),
        {},
        lambda key, hyper, spec: (jnp.int32(0), jnp.zeros(ROOM), jnp.int32(0)),
        update,
        weights=lambda state: Weights(state[0]),
        batch_size=batch_size,
    )


COUNT = jaxcl.Loss(lambda outputs, y: outputs[:, 0], range=ROOM, name="count")


@pytest.mark.parametrize("size", [1, 4])
def test_each_example_is_scored_once_and_just_before_it_is_learned(size):
    learner, info = (
        learners.held_out(recording(size)),
        TaskInfo(*jnp.zeros(2, int), jnp.ones(1, bool)),
    )
    x, mask = jnp.arange(13.0)[:, None], jnp.arange(13) < 10
    sample = Batch(jnp.where(mask[:, None], x, jnp.nan), jnp.zeros(13, int), mask)
    test = Batch(jnp.zeros((100, 1)), jnp.zeros(100, int), jnp.ones(100, bool))
    given = Task(info, jax.tree.map(lambda leaf: leaf[:0], sample), sample, test)
    step = functools.partial(engine.step, KEY, learner, {}, engine.Scoring(loss=COUNT, online=True))
    carry, record, _ = jax.jit(step)(engine.init(KEY, learner, {}, Spec((1,), 1)), given)

    order = np.array(carry.state[1][:10], int)
    assert carry.state[0] == 10 and sorted(order) == list(range(10)) != list(order)
    learned_before = np.arange(10) // size * size
    np.testing.assert_array_equal(record.score.sample_losses[order], learned_before)
    np.testing.assert_array_equal(record.score.sample_losses[10:], 0)
    # The test examples meet the same models, in the same shares.
    np.testing.assert_allclose(record.score.test_losses.mean(), learned_before.mean(), atol=0.1)


def test_the_ledger_is_that_of_a_loop_in_numpy():
    seen = []

    def note(now):
        jax.debug.callback(lambda *batch: seen.append(batch), *now.batch, ordered=True)
        return now

    steps = {"optimizer": optax.sgd, "learning_rate": 0.5, "batch_size": 4}
    learner = learners.compose(models.linear(), learners.parts.Part(after_step=note), **steps)
    stream = streams.permuted(DATA, 2, protocol="online", samples=18, test=1)
    first = jaxcl.program(stream, learner).initial_weights().heads
    run = jaxcl.run(stream, learner)

    kernel, bias, errors = np.array(first["kernel"][0], float), np.zeros(3), []
    for x, y, mask in (map(np.asarray, batch) for batch in seen):
        x, y = x[mask], y[mask]
        errors += list((x @ kernel + bias).argmax(1) != y)
        slopes = (softmax(x @ kernel + bias, 1) - np.eye(3)[y]) / len(y)
        kernel, bias = kernel - 0.5 * x.T @ slopes, bias - 0.5 * slopes.sum(0)
    np.testing.assert_allclose(run.state.weights.heads["kernel"][0], kernel, atol=1e-5)
    np.testing.assert_array_equal(run.ledger.empirical_risk, np.reshape(errors, (2, 18)).mean(1))
    assert run.online_risk == pytest.approx(np.mean(errors))
    assert run.certificate.certified and run.certificate.kl == 0
    assert "as it stood when that example came" in str(run.certificate)
    with pytest.raises(InputError, match="none is kept"):
        run.predict_certified(X[:1])
    with pytest.raises(InputError, match="single_kl is for one predictor"):
        jaxcl.certify(run.ledger, stop=1, bound="single_kl")


@pytest.mark.slow
def test_a_hook_that_learns_the_first_minibatch_gains_nothing_on_it():
    def peek(now):
        bias = 100 * jax.nn.one_hot(now.batch.y[:1], 3)
        return now.replace(weights=now.weights._replace(heads={**now.weights.heads, "bias": bias}))

    cheat = learners.compose(models.linear(), learners.parts.Part(before_task=peek), batch_size=1)
    noise = jaxcl.data.from_arrays(X, RANDOM.integers(3, size=len(X)))
    stream = streams.permuted(noise, 200, protocol="online", samples=1, test=1)
    assert jaxcl.run(stream, cheat).online_risk > 0.55


@pytest.mark.slow
def test_reused_examples_are_no_certificate_and_a_holdout_is_one():
    learner = learners.sgd(models.linear(), learning_rate=0.1, batch_size=8)
    reused = jaxcl.run(streams.permuted(DATA, 3, protocol="online", samples=400), learner)
    assert "premise 1 fails" in str(reused.certificate) and reused.online_risk < 0.4

    held = jaxcl.run(streams.permuted(DATA, 3, protocol="online", train=400), learner)
    assert held.certificate.certified and held.certificate.protocol == "holdout"
    assert held.test_risk < held.online_risk < 0.4
    assert held.state.optimizer_state[0].count == 3 * 400 / 8


@pytest.mark.slow
def test_without_boundaries_the_learner_is_told_of_no_task():
    roles = {"protocol": "online", "samples": 5, "test": 1}
    for boundaries, told in [(True, 5 * 2 * (1 + 2)), (False, 0)]:
        stream = streams.permuted(DATA, 3, boundaries=boundaries, **roles)
        assert jaxcl.run(stream, recording(1), loss=COUNT).state[2] == told
    # What it would do after each task, it does after each minibatch.
    counter = learners.parts.Part(
        init=lambda now: jnp.int32(0), after_task=lambda now: now.replace(memory=now.memory + 1)
    )
    counting = learners.compose(models.linear(), counter, batch_size=2)
    assert jaxcl.run(stream, counting).state.memory == 3 * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in FACTORIES if name not in ("bayes_head", "align", "inflora")]
)
def test_every_plain_learner_runs_and_padding_changes_nothing(name):
    learner = learners.held_out(make(name))
    step = functools.partial(engine.step, KEY, learner, learner.hyper, engine.Scoring(online=True))
    start = jax.jit(lambda: engine.init(KEY, learner, learner.hyper, SPEC))()
    whole = task(0, padding=5)
    # One compiled program, with the padding's values changed.
    zeroed = whole._replace(sample=whole.sample._replace(x=jnp.nan_to_num(whole.sample.x)))
    (carry, record, _), (other, again, _) = map(
        functools.partial(jax.jit(step), start), (whole, zeroed)
    )
    assert record.finite and record.score.samples == 10
    np.testing.assert_array_equal(record.score.sample_losses, again.score.sample_losses)
    before, after, same = (each.state.weights.heads["kernel"] for each in (start, carry, other))
    np.testing.assert_array_equal(after, same)
    assert not np.allclose(before, after)


@pytest.mark.slow
def test_one_minibatch_a_task_is_plain_training_with_its_epochs_and_hooks():
    learner = learners.si(models.mlp([4]), batch_size=20, epochs=3, anneal=True, learning_rate=0.1)
    ours, theirs = (
        jaxcl.run(streams.permuted(DATA, 2, protocol=name, samples=20), learner, predictor="fixed")
        for name in ("online", "self")
    )
    np.testing.assert_array_equal(ours.ledger.empirical_risk, theirs.ledger.empirical_risk)
    for one, two in zip(*map(jax.tree.leaves, (ours.state, theirs.state)), strict=True):
        np.testing.assert_allclose(one, two, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_under_jit_vmap_and_grad():
    stream = streams.permuted(DATA, 2, protocol="online", samples=22, test=3, tuning_pool=50)
    learner = learners.sgd(models.mlp([4]), batch_size=4, learning_rate=0.01, weight_decay=0.1)
    program = jaxcl.program(stream, learner, loss=losses.soft_error(), diagnostics=True)
    traces = jax.jit(jax.vmap(lambda seed: program(program.hyper, program.plan(seed))))(
        jnp.arange(2)
    )
    swept = jaxcl.sweep(stream, learner, 2, loss=losses.soft_error())[1]
    assert program.finish(traces)[1].certificate.value == pytest.approx(swept.certificate.value)
    with jax.enable_x64(True):
        assert_slopes_match(stream.for_tuning(), learner)


@pytest.mark.parametrize(
    ("roles", "options", "message"),
    [
        ({}, {"predictor": "drawn"}, "its predictor is fixed"),
        ({}, {"learner": learners.bayes_head}, "needs a plain learner"),
        ({}, {"learner": learners.align}, "all at once"),
        ({"boundaries": False}, {"learner": learners.lwf}, "counts the tasks"),
        ({"samples": 601}, {}, "601 fresh examples are needed"),
        ({"protocol": "self", "boundaries": False}, {}, "use online"),
        ({"scope": "seen"}, {}, "with training examples"),
    ],
)
def test_refusals(roles, options, message):
    learner = options.pop("learner", learners.sgd)(models.linear())
    with pytest.raises(InputError, match=message):
        jaxcl.run(streams.permuted(DATA, 2, **{"protocol": "online"} | roles), learner, **options)


@pytest.mark.parametrize("make_stream", [streams.permuted, streams.classes])
def test_a_pool_with_class_quotas_gives_independent_labels(make_stream):
    balanced = jaxcl.data.from_arrays(X[:400], np.arange(400) % 4)
    stream = make_stream(balanced, 2, protocol="online", test_pool=20)
    ids = np.array([stream.ids(jax.random.key(seed), [0, 1], "sample") for seed in range(400)])
    assert all(len(np.unique(each)) == each.size for each in ids)
    assert "labels were drawn at random" in stream.caveats[0]
    # A shuffled pool would have about a third of the binomial variance.
    share, size = (1 / 4, ids[0].size) if make_stream is streams.permuted else (1 / 2, ids.shape[2])
    zeros = (balanced.y[ids] == 0).sum((1, 2))
    assert zeros.var() == pytest.approx(size * share * (1 - share), rel=0.2)
    assert chisquare(np.bincount(balanced.y[ids].ravel())).pvalue > 0.001
    assert not streams.permuted(DATA, 2, protocol="online").caveats


def test_nearly_equal_classes_and_a_balanced_training_split_are_quotas_too():
    def caveats(labels, **fields):
        dataset = dataclasses.replace(jaxcl.data.from_arrays(X[: len(labels)], labels), **fields)
        return streams.permuted(dataset, 2, protocol="online").caveats

    balanced, lopsided = np.arange(599) % 10, np.append(np.arange(600) % 10, np.zeros(100, int))
    assert caveats(balanced) and caveats(lopsided, test_ids=np.arange(600, 700))
    assert not caveats(lopsided) and not caveats(RANDOM.integers(10, size=600))


@pytest.mark.parametrize(("samples", "is_fresh"), [(None, True), (100, False)])
def test_tasks_that_are_views_of_the_same_examples_do_not_hide_reuse(samples, is_fresh):
    views = [(X[:141] + task / 100, DATA.y[:141]) for task in range(3)]
    stream = streams.from_tasks(views, incremental="domain", protocol="online", samples=samples)
    assert jaxcl.run(stream, learners.sgd(models.linear())).certificate.certified == is_fresh


@pytest.mark.parametrize("name", ["permuted", "rotated", "split", "classes"])
def test_a_long_stream_takes_a_larger_bound_pool(name, digits):
    stream = streams.STREAMS[name](digits, 600)
    plan = planned(stream)
    assert len(np.unique(plan.sample)) == plan.sample.size >= 600
    assert not np.isin(plan.train, plan.sample).any()
    with pytest.raises(InputError, match="fresh examples are needed"):
        streams.STREAMS[name](digits, 1000)
