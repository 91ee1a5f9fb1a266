"""The scenarios and the samplers in the engine's own `run`, `sweep`, `program` and `compare`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import jaxcl
from jaxcl import InputError, models, oracle, streams
from jaxcl.losses import squared_error
from jaxcl.oracle.risk import Predictors
from jaxcl.types import Batch, Spec, TaskInfo

LARGEST, NOISE = 4.0, 0.5
LOSS = squared_error(LARGEST)
SWAP = oracle.scenario("swap", tasks=4, features=3, noise=NOISE, train=64, samples=2000)
STEPS = {"step_size": 0.05, "epochs": 4, "batch_size": 16}


def clipped_risk(slopes, weights):
    """E min(e², c), for an error e that is normal with mean 0."""
    variance = np.sum((slopes - weights) ** 2, axis=1) + NOISE**2
    edge = np.sqrt(LARGEST / variance)
    inside = 1 - 2 * norm.sf(edge) - 2 * edge * norm.pdf(edge)
    return np.mean(variance * inside + 2 * LARGEST * norm.sf(edge))


@pytest.mark.slow
def test_each_certificate_is_just_above_the_risk_on_that_seed_s_noisy_labels(tmp_path):
    entrants = [
        oracle.warm_start(oracle.Linear(3), **STEPS),
        oracle.accumulated(oracle.Linear(3), **STEPS),
        oracle.empirical(inverse_temperature=10),
        oracle.expected(inverse_temperature=10),
    ]
    comparison = jaxcl.compare(SWAP, entrants, seeds=2, loss=LOSS, folder=tmp_path)
    assert not np.allclose(SWAP.true_weights(0), SWAP.true_weights(1))
    for run in (run for runs in comparison.runs.values() for run in runs):
        risk = clipped_risk(run.metrics["slope"], SWAP.true_weights(run.seed))
        assert run.certificate.certified
        assert risk < run.certificate.value < risk + 0.2
    assert comparison.difference("warm_start", "empirical").better == "warm_start"
    # The closed form of the mean after the swap, from a prior precision of 1.
    weights, (run, _) = SWAP.true_weights(0), comparison.runs["expected"]
    np.testing.assert_allclose(run.metrics["slope"][-1], weights.sum(0) * 20 / 81, atol=1e-5)


@pytest.mark.slow
def test_run_oracle_is_a_run_on_a_scenario():
    sizes, langevin = {"tasks": 3, "features": 3, "active": 2}, oracle.Langevin(16, **STEPS)
    result = oracle.run_oracle(oracle.OracleSettings("gradual", **sizes, langevin=langevin), 5)
    stream = oracle.scenario("gradual", **sizes, samples=16, protocol="self")
    run = jaxcl.run(
        stream, oracle.warm_start(oracle.Linear(3), **STEPS), 5, loss=LOSS, predictor="drawn"
    )
    found = Predictors(run.metrics["slope"], run.metrics["spread"])
    risks = oracle.true_risk(found, stream.true_weights(5))
    assert risks.mean() == pytest.approx(result.summary()["cumulative_loss"], rel=1e-4)


def test_the_engine_s_kl_for_the_expected_posterior_is_the_exact_one():
    stream = oracle.scenario("alternating", tasks=3, features=2, samples=20, protocol="self")
    pure = jaxcl.program(
        stream, oracle.expected(inverse_temperature=2), loss=LOSS, predictor="drawn"
    )
    exact = oracle.expected_gibbs(stream.true_weights(1), 2, 1)
    np.testing.assert_allclose(pure(pure.hyper, 1).kl, exact.kl, rtol=1e-4)


def test_the_empirical_posterior_leaves_out_padding_and_missing_targets():
    learner = oracle.empirical(inverse_temperature=3)
    x, y = np.float32([[1, 2], [0, 1], [9, 9], [np.nan, 1]]), np.float32([1, -1, np.nan, 5])
    state = learner.init(None, learner.hyper, Spec((2,), 1, label_dtype="float32"))
    batch = Batch(x, y, np.array([True, True, True, False]))
    state, _ = jax.jit(learner.update)(None, learner.hyper, state, TaskInfo(0, 0, None), batch)
    precision = np.eye(2) + 3 * x[:2].T @ x[:2]
    mean = np.linalg.solve(precision, 3 * y[:2] @ x[:2])
    np.testing.assert_allclose(learner.weights(state).shared, mean, rtol=1e-5)
    scale = learner.scale(learner.hyper, state).shared
    np.testing.assert_allclose(scale, np.diag(precision) ** -0.5, rtol=1e-5)


def sign_of_an_input(key, task):
    x = jax.random.normal(key, (2,))
    return x, x[task] > 0


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [oracle.warm_start, oracle.accumulated])
def test_sgld_classifies_with_a_head_for_each_task(sampler):
    stream = streams.generated(sign_of_an_input, 2, classes=2, train=200, samples=500)
    learner = sampler(models.linear(heads="task"), step_size=0.5, epochs=10, batch_size=32)
    run = jaxcl.run(stream, learner)
    assert run.certificate.value < 0.1
    assert run.average_loss < 0.05


@pytest.mark.parametrize(
    ("learner", "target", "message"),
    [
        (oracle.expected(), jnp.sum, "expected needs the tasks' true weights"),
        (oracle.empirical(), jnp.argmax, "empirical is for a regression with one number"),
        (oracle.empirical(), jnp.sin, "empirical is for a regression with one number"),
        (oracle.warm_start(oracle.Linear(2)), jnp.argmax, "Linear is for a regression"),
    ],
)
def test_a_learner_refuses_a_stream_that_lacks_what_it_needs(learner, target, message):
    def draw(key, task):
        x = jax.random.normal(key, (2,))
        return x, target(x)

    with pytest.raises(InputError, match=message):
        jaxcl.run(streams.generated(draw, 2, classes=2), learner, loss=LOSS)
