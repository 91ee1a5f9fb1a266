"""The models' closed forms against plain Monte Carlo."""

import jax
import numpy as np
import pytest

from jaxcl.oracle import MLP, Linear, true_risk
from jaxcl.oracle.models import TEST_INPUTS, draw_from_prior, minimiser_from

NETWORK = MLP(features=3, hidden=16, prior_variance=2.0)
X = np.random.default_rng(0).normal(size=(200_000, 3)).astype(np.float32)


@pytest.mark.parametrize("model", [Linear(3, 2.0), NETWORK])
def test_slope_and_spread_give_the_risk_on_any_task(model):
    params = draw_from_prior(jax.random.key(0), model)
    outputs = np.asarray(model.apply(params, X))
    keys = jax.random.split(jax.random.key(1), len(X) // TEST_INPUTS)
    described = jax.jit(jax.vmap(model.describe, (0, None)))(keys, params)
    fitted, (residual,), *_ = np.linalg.lstsq(X, outputs)
    # The residual grows with ‖x‖, so the fit's error is somewhat above the textbook one.
    np.testing.assert_allclose(described.slope[0], fitted, atol=6 * residual**0.5 / len(X) + 1e-6)
    for weights in ([0.0, 0.0, 0.0], [1.0, -2.0, 0.5]):
        sampled = np.mean((outputs - X @ weights) ** 2)
        assert true_risk(described, weights).mean() == pytest.approx(sampled, rel=0.02)


@pytest.mark.parametrize("model", [Linear(3, 2.0), NETWORK])
def test_prior_spread_is_the_mean_square_output_under_the_prior(model):
    def output(key, x):
        return model.apply(draw_from_prior(key, model), x[None])[0]

    outputs = jax.jit(jax.vmap(output))(jax.random.split(jax.random.key(0), 50_000), X[:50_000])
    squares = np.asarray(outputs) ** 2
    error = squares.std() / np.sqrt(len(squares))
    assert model.prior_spread() == pytest.approx(squares.mean(), abs=4 * error)


@pytest.mark.slow
def test_optimisation_finds_a_network_close_to_the_least_risk():
    targets = np.array([[1.0, -2.0, 0.5], [0.0, 1.0, 0.0]])
    risks = true_risk(minimiser_from(NETWORK.fit_coordinates(jax.random.key(0)))(targets), targets)
    assert np.all((risks > 0) & (risks < 5e-3 * np.sum(targets**2, axis=1)))
