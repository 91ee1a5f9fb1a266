"""The closed forms against Definition 5 applied, task by task, to a fine grid of weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from jaxcl.errors import RunError
from jaxcl.oracle import empirical_gibbs, expected_gibbs, regression_stream, true_risk

TASKS, SAMPLES, INVERSE_TEMPERATURE, PRIOR_SCALE = 12, 3, 0.7, 0.8
AXIS = np.linspace(-7, 7, 281)
GRID = np.stack(np.meshgrid(AXIS, AXIS), axis=-1).reshape(-1, 2)


@pytest.fixture(scope="module")
def stream():
    return regression_stream(jax.random.key(0), "alternating", tasks=TASKS, features=2)


def assert_matches_quadrature(path, losses, weights):
    log_q = log_softmax(-np.sum(GRID**2, axis=1) / (2 * PRIOR_SCALE**2))
    before, after, kl = [], [], []
    for loss, w in zip(losses, np.asarray(weights), strict=True):
        log_p, log_q = log_q, log_softmax(log_q - INVERSE_TEMPERATURE * loss)
        risk = np.sum((GRID - w) ** 2, axis=1)
        before.append(np.exp(log_p) @ risk)
        after.append(np.exp(log_q) @ risk)
        kl.append(np.exp(log_q) @ (log_q - log_p))
    close = {"rtol": 1e-5}
    np.testing.assert_allclose(
        true_risk(path.predictors.select(slice(-1)), weights), before, **close
    )
    np.testing.assert_allclose(
        true_risk(path.predictors.select(slice(1, None)), weights), after, **close
    )
    np.testing.assert_allclose(path.kl, kl, **close)
    covariance = np.cov(GRID.T, aweights=np.exp(log_q), ddof=0)
    np.testing.assert_allclose(np.dot(covariance, path.precision), np.eye(2), atol=1e-5)


def test_expected_posterior(stream):
    losses = [np.sum((GRID - w) ** 2, axis=1) for w in np.asarray(stream.weights)]
    path = expected_gibbs(stream.weights, INVERSE_TEMPERATURE, PRIOR_SCALE)
    assert_matches_quadrature(path, losses, stream.weights)


@pytest.mark.slow
def test_empirical_posterior(stream):
    samples = [map(np.asarray, stream.sample(task, SAMPLES)) for task in range(TASKS)]
    losses = [np.mean((GRID @ x.T - y) ** 2, axis=1) for x, y in samples]
    path = empirical_gibbs(stream, SAMPLES, INVERSE_TEMPERATURE, PRIOR_SCALE)
    assert_matches_quadrature(path, losses, stream.weights)
    assert jnp.zeros(()).dtype == jnp.float32


def test_a_tiny_kl_keeps_its_digits():
    # The precision grows by the fraction ε = 2e-9, which costs ε²/4 nats in each dimension.
    path = expected_gibbs(np.zeros((1, 1000)), 1e-9, 1.0)
    assert path.kl[0] == pytest.approx(1000 * 2e-9**2 / 4, rel=1e-5, abs=0)


def test_a_posterior_beyond_float64_is_reported(stream):
    with pytest.raises(RunError, match=r"task 1 .*inverse temperature"):
        empirical_gibbs(stream, SAMPLES, 1e308, PRIOR_SCALE)
