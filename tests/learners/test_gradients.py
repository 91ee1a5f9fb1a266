"""What every learner must do under `grad`: agree with finite differences, in float64."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import jaxcl
from jaxcl import learners, losses, models
from tests.learners.test_contract import BY_GRADIENTS, FACTORIES, MODEL, make

STEP = 1e-6


@pytest.fixture(autouse=True)
def float64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def stream_of(protocol, shape=(5,), relabelled=()):
    """Under `self` it is for tuning, since no other may be differentiated."""
    random = np.random.default_rng(0)
    x = random.normal(size=(700, *shape))
    # An input that is never lit leaves its weights with no gradient and no second moment.
    x[:, -1] = 0
    y = (x.reshape(700, -1)[:, :3].argmax(1) + np.isin(np.arange(700), relabelled)) % 3
    roles = {"train": 10} if protocol == "holdout" else {"protocol": "self", "tuning_pool": 100}
    stream = jaxcl.streams.permuted(jaxcl.data.from_arrays(x, y), 2, samples=22, test=22, **roles)
    return stream if protocol == "holdout" else stream.for_tuning()


def assert_slopes_match(stream, learner, relabelled=None, predictor=None):
    """On `relabelled`, whose bound examples have other labels, they must not change at all."""
    predictor = predictor or ("drawn" if stream.protocol == "self" else "fixed")
    program = jaxcl.program(stream, learner, loss=losses.soft_error(), predictor=predictor)
    random = np.random.default_rng(0)

    @jax.jit
    @jax.value_and_grad
    def objective(hyper, data, of_certificate):
        trace = dataclasses.replace(program, data=data)(hyper, 0)
        return (1 - of_certificate) * trace.objective + of_certificate * trace.certificate

    gradient = objective(program.hyper, program.data, 0.0)[1]
    if relabelled is not None:
        sources = program.data, jaxcl.program(relabelled, learner).data
        found = [objective(program.hyper, data, part) for part in (0.0, 1.0) for data in sources]
        assert found[0][0] == found[1][0] and found[2][0] != found[3][0]
        for _, other in found:
            jax.tree.map(np.testing.assert_array_equal, other, gradient)
    for name, value in program.hyper.items():
        way = jax.tree.map(lambda leaf: leaf * random.uniform(0.5, 1.5, leaf.shape), value)
        above, below = (
            objective(
                program.hyper | {name: optax.tree.add_scale(value, step, way)}, program.data, 0.0
            )[0]
            for step in (STEP, -STEP)
        )
        slope, difference = optax.tree.vdot(gradient[name], way), (above - below) / (2 * STEP)
        np.testing.assert_allclose(slope, difference, rtol=1e-4, atol=1e-8, err_msg=name)
    main = next(name for name in ("learning_rate", "ridge", "temperature") if name in gradient)
    assert abs(optax.tree.vdot(gradient[main], program.hyper[main])) > 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["holdout", "self"])
@pytest.mark.parametrize("name", FACTORIES)
def test_gradients_match_finite_differences_and_ignore_the_bound_examples(
    name, protocol, monkeypatch
):
    if name == "coda_prompt":  # Its cosines of small vectors curve sharply.
        monkeypatch.setitem(globals(), "STEP", STEP / 5)
    stream = stream_of(protocol)
    first = jaxcl.program(stream, make(name)).initial_weights()
    options = {"learning_rate": 0.003, "weight_decay": 0.1, "initial_weights": first}
    options["trained_on"] = "nothing"
    other = stream_of(protocol, relabelled=stream.pools.bound) if protocol == "holdout" else None
    assert_slopes_match(stream, make(name, **options if name in BY_GRADIENTS else {}), other)


@pytest.mark.slow
def test_so_do_those_through_blocks():
    assert_slopes_match(stream_of("self"), make("sgd"), predictor="blocks")


@pytest.mark.slow
def test_so_do_those_of_a_value_for_each_layer_and_weight():
    stream = stream_of("self")
    first = jaxcl.program(stream, learners.vi(MODEL)).initial_weights()
    learner = learners.vi(
        MODEL,
        training_draws=1,
        batch_size=8,
        anneal=True,
        min_steps=5,
        learning_rate=jax.tree.map(lambda _: 0.003, first),
        weight_decay=jaxcl.types.Weights(0.1, 0.2),
        prior_scale=optax.tree.full_like(first, 0.2),
        posterior_scale=optax.tree.full_like(first, 0.1),
    )
    assert_slopes_match(stream, learner)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [optax.adam, optax.amsgrad, optax.adagrad])
def test_and_those_through_convolutions_and_other_optimisers(optimizer):
    model = models.cnn(3) if optimizer is optax.adam else models.linear()
    learner = learners.ewc(model, optimizer=optimizer, learning_rate=0.01, weight_decay=0.1)
    assert_slopes_match(stream_of("holdout", (16, 16, 1)), learner)
