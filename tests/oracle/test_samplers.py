"""The two sequential samplers against recursions and posteriors known in closed form."""

import re

import jax
import numpy as np
import pytest

from jaxcl.errors import InputError, RunError
from jaxcl.oracle import (
    Langevin,
    Linear,
    accumulated_sgld,
    regression_stream,
    warm_start_sgld,
)

KEY = jax.random.key(1)
FULL_BATCH = Langevin(samples=8, batch_size=8, epochs=5, step_size=0.02, temperature=0)


def stream(tasks, features, **options):
    return regression_stream(jax.random.key(0), "swap", tasks=tasks, features=features, **options)


@pytest.mark.slow
def test_cold_warm_start_is_gradient_descent_on_the_unhalved_error_of_the_current_task():
    tasks, seen = stream(20, 4), []
    slopes = warm_start_sgld(KEY, Linear(4), tasks, FULL_BATCH, seen.append).slope
    h = slopes[0]
    for task in range(20):
        x, y = map(np.asarray, tasks.sample(task, 8))
        for _ in range(5):
            h = h - 0.02 * 2 * x.T @ (x @ h - y) / 8
        np.testing.assert_allclose(slopes[task + 1], h, atol=1e-5)
    assert seen == [10, 20]


@pytest.mark.slow
def test_an_epoch_uses_every_example_once():
    # From 0 with tiny steps, the minibatch gradients add up to the whole sample's.
    tasks, langevin = stream(2, 4), Langevin(8, 2, epochs=1, step_size=1e-6, temperature=0)
    found = warm_start_sgld(KEY, Linear(4, prior_variance=1e-30), tasks, langevin).slope[1]
    x, y = map(np.asarray, tasks.sample(0, 8))
    np.testing.assert_allclose(found, 1e-6 * x.T @ y, rtol=1e-3)


@pytest.mark.slow
def test_the_temperature_halves_each_epoch_and_restarts_each_task():
    # With so small a step the drift is negligible, and a task's move is the sum of its noise.
    langevin = Langevin(samples=4, batch_size=2, epochs=3, step_size=1e-8, temperature=1e3)
    slopes = warm_start_sgld(KEY, Linear(5000), stream(2, 5000, active=1), langevin).slope
    moves = np.diff(slopes, axis=0)
    np.testing.assert_allclose(moves.var(axis=1), 2 * 2e-5 * (1 + 1 / 2 + 1 / 4), rtol=0.08)
    assert abs(np.corrcoef(moves)[0, 1]) < 0.06


@pytest.mark.slow
@pytest.mark.parametrize(("features", "samples"), [(4, 16), (5, 2)], ids=["moments", "examples"])
def test_the_accumulated_sampler_draws_from_the_exact_posterior(features, samples):
    # The prior, each task and the noise all matter at this λ. Every chain sees the same samples.
    tasks, chains, strength = stream(2, features), 256, 1.5
    langevin = Langevin(samples, samples, epochs=1500, step_size=2e-3)

    def draw(key):
        return accumulated_sgld(key, Linear(features, 1.0), tasks, langevin, strength).slope[-1]

    draws = np.asarray(jax.jit(jax.vmap(draw))(jax.random.split(KEY, chains)))
    x, y = map(np.concatenate, zip(*(tasks.sample(task, samples) for task in (0, 1)), strict=True))
    gain = 2 * strength / samples
    precision = features * np.eye(features) + gain * x.T @ x
    white = (draws - np.linalg.solve(precision, gain * x.T @ y)) @ np.linalg.cholesky(precision)
    assert np.abs(white.mean(axis=0)).max() < 4 / np.sqrt(chains)
    assert np.mean(white**2) == pytest.approx(1, abs=4 * np.sqrt(2 / white.size))


def test_divergence_names_its_task_even_while_the_chain_is_finite():
    tasks, unstable = stream(10, 4), Langevin(8, 8, epochs=5, step_size=0.7, temperature=0)
    with pytest.raises(RunError, match=r"diverged in task \d+ of 10.*step size") as failure:
        warm_start_sgld(KEY, Linear(4), tasks, unstable)
    task, risk = re.search(r"task (\d+).* was (\S+)\. ", str(failure.value)).groups()
    assert np.isfinite(float(risk))

    # The same chain is sound up to the task before.
    earlier = tasks._replace(weights=tasks.weights[: int(task) - 1])
    assert len(warm_start_sgld(KEY, Linear(4), earlier, unstable).slope) == int(task)


def test_a_model_that_does_not_fit_the_stream_is_refused():
    with pytest.raises(InputError, match="5 features and the stream has 4"):
        warm_start_sgld(KEY, Linear(5), stream(10, 4), FULL_BATCH)
