"""Si-Blurry's order, and the accuracy at any time on it and on other streams."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.engine.task_step import Keys, seed_key
from jaxcl.types import PADDING, Model, PlainLearner, Weights

CLASSES = 20
Y = np.random.default_rng(0).integers(CLASSES, size=7000)
DATA = jaxcl.data.from_arrays(np.stack([Y, np.arange(len(Y))], 1).astype(np.float32), Y)


def drawn(stream, seed, role):
    ids = stream.ids(Keys.of(seed_key(seed)).stream, range(stream.tasks), role)
    return [row[row != PADDING] for row in ids]


def remembering(batch_size=10):
    """Is right on the classes of the last 300 examples, and wrong on the others."""

    def apply(weights, info, x):
        label = x[:, 0].astype(int)
        return jax.nn.one_hot(label + ~jnp.isin(label, weights.shared), CLASSES + 1)[:, :CLASSES]

    def update(key, hyper, recent, info, batch):
        labels = batch.y[jnp.argsort(batch.mask)]
        joined = jnp.append(recent, jnp.roll(labels, batch.mask.sum())).astype(recent.dtype)
        return jax.lax.dynamic_slice(joined, [batch.mask.sum()], [300]), {}

    def init(key, hyper, spec):
        return jnp.full(300, -1)

    return PlainLearner(Model(None, apply), {}, init, update, Weights, batch_size=batch_size)


def test_half_the_classes_keep_to_a_phase_and_a_tenth_of_the_others_examples_stray():
    stream, sizes = streams.blurry(DATA, 10), set()
    for seed in range(4):
        phase = np.asarray(stream._times(Keys.of(seed_key(seed)).stream, jnp.asarray(Y))[0])
        counts = np.array([np.bincount(phase[c == Y], minlength=5) for c in range(CLASSES)])
        strays = counts.sum(1) - counts.max(1)
        assert (strays == 0).sum() == CLASSES // 2
        assert abs(strays.sum() / counts[strays > 0].sum() - 0.1) < 0.02
        sizes.add(tuple(np.bincount(counts.argmax(1), minlength=5)))
        for role, pool in [("train", stream.pools.train), ("sample", stream.pools.bound)]:
            order = drawn(stream, seed, role)
            np.testing.assert_array_equal(np.sort(np.concatenate(order)), np.sort(pool))
            phases = [phase[ids] if role == "train" else np.sort(phase[ids]) for ids in order]
            assert (np.diff(np.concatenate(phases)) >= 0).all()
    assert len(sizes) == 4


def test_the_learner_meets_that_order_and_is_tested_on_the_classes_that_it_has_met():
    stream = streams.blurry(DATA, 5, test_pool=range(1000))
    run = jaxcl.run(stream, remembering(), anytime=4)
    labels, tested = Y[np.concatenate(drawn(stream, 0, "train"))], Y[:1000]
    ends = np.arange(250, 5001, 250)
    expected = [
        np.isin(tested[np.isin(tested, labels[:end])], labels[max(end - 300, 0) : end]).mean()
        for end in ends
    ]
    np.testing.assert_allclose(run.anytime_accuracy, (ends, expected), rtol=1e-6)
    assert run.anytime_auc == pytest.approx(np.mean(expected)) and np.ptp(expected) > 0.3
    assert run.certificate.certified and run.final_certificate.certified
    assert run.certificate.bound == "exact" and "class shares" in str(run.certificate.caveats)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["holdout", "online"])
def test_on_other_streams_it_is_over_the_tasks_so_far_each_with_its_own_head(protocol):
    x = np.random.default_rng(0).normal(size=(2100, 4))
    stream = streams.permuted(jaxcl.data.from_arrays(x, x[:, 0] > 0), 3, protocol=protocol)
    learner = learners.sgd(models.linear(heads="task"), learning_rate=0.03, batch_size=10)
    moments = 3 if protocol == "online" else 1
    program = jaxcl.program(stream, learner, anytime=moments, matrix=True)
    traces = jax.jit(jax.vmap(program, (None, 0)))(program.hyper, jnp.arange(2))
    run, plain = program.finish(traces)[0], jaxcl.run(stream, learner)
    curve = run.anytime_accuracy.accuracy.reshape(3, moments)
    np.testing.assert_allclose(curve[:, -1], np.tril(run.accuracy_matrix).sum(1) / [1, 2, 3], 1e-5)
    # Earlier tasks' heads stand still, and the newest cannot be worse than never right.
    assert (curve[2] >= run.accuracy_matrix[1, :2].sum() / 3 + 0.2).all()
    np.testing.assert_allclose(run.metrics["test_risk"], plain.metrics["test_risk"], atol=1e-6)
    assert run.certificate.empirical_risk == pytest.approx(plain.certificate.empirical_risk)


@pytest.mark.parametrize(
    "make",
    [
        lambda data: streams.classes(data, classes_per_task=10, certify=False),
        lambda data: streams.classes(
            data,
            2,
            incremental="class",
            scope="seen",
            class_order="seed",
            classes_per_task=10,
            certify=False,
        ),
        lambda data: streams.blurry(data, 3, certify=False),
    ],
)
def test_with_no_certificate_every_example_trains_but_those_of_the_test_split(make):
    data = jaxcl.data.from_arrays(DATA.x, Y, test_ids=range(6000, 7000))
    stream = make(data)
    trained, scored = (np.concatenate(drawn(stream, 0, role)) for role in ("train", "sample"))
    np.testing.assert_array_equal(np.sort(trained), np.arange(6000))
    assert scored.max() < 6000 and sorted(stream.pools.test) == list(range(6000, 7000))
    run = jaxcl.run(stream, learners.sgd(models.linear()))
    for statement in (run.certificate, run.final_certificate):
        assert not statement.certified and "`certify` is off" in str(statement)
    assert 0 <= run.final_accuracy <= 1


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: streams.blurry(DATA, blur=1.5), "blur must be at most 1"),
        (lambda: streams.blurry(DATA, protocol="holdout"), "one online pass"),
        (lambda: streams.split(DATA, 2, protocol="self", certify=False), "trains anyway"),
        (lambda: jaxcl.run(streams.split(DATA, 2), remembering(), anytime=2), "can only be 1"),
    ],
)
def test_what_has_no_meaning_is_refused(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_a_folder_takes_no_more_stretches_since_they_would_redefine_its_tasks(digits, tmp_path):
    learner, sizes = learners.sgd(models.linear()), {"samples": 5, "train": 50, "test": 5}
    jaxcl.resumable_sweep(tmp_path, streams.blurry(digits, 2, **sizes), learner, 1)
    with pytest.raises(InputError, match="stretches"):
        jaxcl.resumable_sweep(tmp_path, streams.blurry(digits, 4, **sizes), learner, 1)


@pytest.mark.slow
def test_wins_on_training_examples_decide_nothing(digits):
    stream = streams.classes(digits, certify=False)
    rates = {"good": 0.05, "idle": 1e-9}
    methods = {
        name: learners.sgd(models.linear(), learning_rate=rates[name], epochs=3) for name in rates
    }
    (found,) = jaxcl.compare(stream, methods, 12, on="cumulative").differences
    assert (found.seeds_won, found.wins_most) == (12, None)
