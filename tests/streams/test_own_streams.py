"""Streams that users write: from a function, in NumPy over a data set, or from scratch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import jaxcl
from jaxcl import InputError, learners, losses, models, streams
from jaxcl.types import ROLES, Batch, Drawn, Spec, Stream, TaskInfo
from tests.drawing import KEY, built

SGD = learners.sgd(models.linear(), learning_rate=0.1, batch_size=20)


def two_clouds(key, task):
    """Class means of ±1 along the axis `task` mod 2."""
    label_key, noise_key = jax.random.split(key)
    y = jax.random.bernoulli(label_key)
    return jax.random.normal(noise_key, (2,)).at[task % 2].add(2.0 * y - 1), y


def exact_error(weights, task):
    kernel, bias = (np.diff(weights.heads[name][0])[..., 0] for name in ("kernel", "bias"))
    margins = (kernel[task % 2] + np.array([bias, -bias])) / np.linalg.norm(kernel)
    return norm.cdf(-margins).mean()


def test_a_generated_stream_is_certified_above_its_exact_risk():
    stream, exact = streams.generated(two_clouds, 4, samples=500, train=200, test=4000), []

    def note(run, rows):
        exact.append(exact_error(run.state.weights, run.tasks - 1))

    run = jaxcl.run(stream, SGD, chunk=1, callback=note)
    assert run.certificate.certified and stream.spec.classes == 2
    assert np.mean(exact) < run.certificate.value < np.mean(exact) + 0.06
    binomial = np.sqrt(np.mean([risk * (1 - risk) for risk in exact]) / 16_000)
    assert run.test_risk_standard_error == pytest.approx(binomial, rel=0.05)
    assert run.test_risk == pytest.approx(np.mean(exact), abs=4 * binomial)


def test_no_two_generated_examples_share_a_key():
    stream = streams.generated(
        lambda key, task: (jax.random.key_data(key), 0.0), 3, samples=50, reserve_pool=30
    )
    drawn = [
        jax.vmap(lambda task, each=each, role=role: each.draw(KEY, task, role, None))(jnp.arange(3))
        for each in (stream, stream.for_tuning())
        for role in ROLES
    ]
    keys = np.concatenate([each.batch.x.reshape(-1, 2) for each in drawn if each])
    assert len(np.unique(keys, axis=0)) == len(keys) == 3 * (2060 + 1100)


def test_a_description_is_one_for_the_run_and_differs_between_seeds():
    def draw(key, shift):
        return shift + 1e-3 * jax.random.normal(key), 0.0

    stream = streams.generated(draw, 2, describe=lambda key, task: jax.random.normal(key) + task)
    first, second, other = built(stream, 0), built(stream, 1), built(stream, 0, jax.random.key(1))
    assert first.train.x.mean() == pytest.approx(first.sample.x.mean(), abs=1e-3)
    assert second.train.x.mean() == pytest.approx(first.train.x.mean() + 1, abs=1e-3)
    assert abs(other.train.x.mean() - first.train.x.mean()) > 0.01


def test_under_seen_a_generated_sample_has_every_task_so_far_alike():
    stream = streams.generated(
        lambda key, task: (task + jax.random.uniform(key), 0.0), 9, samples=4000, scope="seen"
    )
    drawn = stream.draw(KEY, jnp.int32(3), "sample", None)
    np.testing.assert_array_equal(drawn.batch.x.astype(int), drawn.info.number)
    np.testing.assert_allclose(np.bincount(drawn.info.number), 1000, atol=4 * 750**0.5)


@pytest.mark.parametrize(
    ("draw", "options", "cause"),
    [
        (lambda key, task: (np.random.default_rng().normal(size=2), 1), {}, "from its key"),
        (lambda key, task: (jax.random.normal(key), np.random.default_rng().normal()), {}, "NumPy"),
        (lambda key, task: (jnp.ones(2), task), {}, "from its key"),
        (lambda key, task: jax.random.normal(key, (2,)), {}, "a pair"),
        (lambda key, task: (0.0, jax.random.rademacher(key)), {}, "the class -1"),
        (lambda key, task: (0.0, 1 + two_clouds(key, task)[1]), {"classes": 2}, "the class 2"),
        (lambda key, task: (jax.random.normal(key), [0, 1, 0][task]), {}, "index a jnp.array"),
        (two_clouds, {"bound_pool": 5}, "no pools"),
        (two_clouds, {"protocol": "paper"}, "never reuses"),
        (two_clouds, {"sample": 5}, "Did you mean 'samples'"),
    ],
)
def test_a_generator_that_cannot_be_certified_is_refused(draw, options, cause):
    with pytest.raises(InputError, match=cause):
        streams.generated(draw, 3, **options)


def test_a_regression_needs_a_bounded_loss():
    stream = streams.generated(lambda key, task: (jax.random.normal(key, (2,)), 0.5), 2)
    with pytest.raises(InputError, match="squared_error"):
        jaxcl.run(stream, SGD)
    assert jaxcl.run(stream, SGD, loss=losses.squared_error(1.0)).certificate.value < 0.02


def test_a_description_in_numpy_serves_every_role_and_a_traced_seed(digits):
    class Occluded(streams.DatasetStream):
        def describe(self, number, random):
            return random.rand(8, 8) < 0.5

        def transform(self, visible, x, y):
            return (x + 1) * visible[None], y

    stream = Occluded(digits, 3)
    masks = jax.vmap(
        lambda key: [
            stream.draw(key, jnp.int32(task), role, stream.arrays()).batch.x[0] > 0
            for task, role in [(0, "train"), (0, "sample"), (1, "train")]
        ]
    )(jax.random.split(KEY, 8))
    np.testing.assert_array_equal(masks[0], masks[1])
    assert (masks[0] != masks[2]).any((1, 2)).all()
    assert len(np.unique(masks[0], axis=0)) > 5


class Rows(Stream):
    """Each role has its own stretch of the rows, which moves on by `step` with every task."""

    tasks, spec, examples = 3, Spec((2,), 2), 300

    def __init__(self, step, first=0):
        self.step, self.first = step, first

    def arrays(self, needs=None):
        return np.random.default_rng(0).normal(size=(300, 2)).astype(np.float32)

    def draw(self, key, task, role, x):
        if role not in ("train", "sample"):
            return None
        ids = self.first + task * self.step + 40 * (role == "sample") + jnp.arange(40)
        batch = Batch(x[ids], (x[ids, 0] > 0).astype(int), jnp.ones(40, bool))
        return Drawn(batch, TaskInfo(task, 0, jnp.ones(2, bool)), ids)


@pytest.mark.parametrize(("step", "reused"), [(80, 0), (30, 20)])
def test_the_ids_of_a_stream_from_scratch_are_audited_in_a_trace_too(step, reused):
    program = jaxcl.program(Rows(step), SGD)
    trace = program(program.hyper, 0)
    run = program.finish(trace)
    assert run.audit.reused == reused and run.test_risk is None
    assert trace.ok == run.certificate.certified == (reused == 0) == (trace.certificate < 1)


def test_a_stream_that_never_folds_its_key_still_gets_fresh_examples():
    class Coins(Stream):
        tasks, spec = 4, Spec((200,), 2)

        def draw(self, key, task, role, arrays):
            x = jax.random.normal(key, (50, 201))
            batch = Batch(x[:, 1:], (x[:, 0] > 0).astype(int), jnp.ones(50, bool))
            return Drawn(batch, TaskInfo(0, 0, jnp.ones(2, bool))) if role != "reserve" else None

    run = jaxcl.run(Coins(), SGD._replace(hyper=SGD.hyper | {"learning_rate": 1.0}))
    assert run.certificate.value > 0.5 and "assumed to be a fresh" in str(run.certificate)
    assert run.last_task.number == 3


def test_padding_holds_no_example_of_another_role(digits):
    stream = streams.classes(digits)
    trained = {image.tobytes() for image in digits.x[stream.pools.train]}
    batch = next(task.train for n in range(5) if not (task := built(stream, n)).train.mask.all())
    assert digits.x[-1].tobytes() not in {image.tobytes() for image in batch.x[~batch.mask]}
    assert {image.tobytes() for image in batch.x} <= trained


@pytest.mark.parametrize("first", [-1, 100])
def test_ids_that_belong_to_no_example_are_refused(first):
    with pytest.raises(InputError, match="outside its 300 examples"):
        jaxcl.run(Rows(80, first), SGD)
