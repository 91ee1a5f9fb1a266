import jax
import numpy as np
import pytest

from jaxcl.errors import InputError
from jaxcl.oracle import regression_stream


def stream(scenario, **options):
    sizes = {"tasks": 6, "features": 50, "active": 10}
    return regression_stream(jax.random.key(0), scenario, **sizes | options)


@pytest.mark.parametrize(
    ("scenario", "pattern"),
    [
        ("stationary", [0, 0, 0, 0, 0, 0]),
        ("alternating", [0, 1, 0, 1, 0, 1]),
        ("swap", [0, 0, 0, 3, 3, 3]),
        ("gradual", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_tasks_come_in_the_scenario_s_order_with_sparse_weights(scenario, pattern):
    weights = np.asarray(stream(scenario).weights)
    assert [weights.tolist().index(row) for row in weights.tolist()] == pattern
    assert np.count_nonzero(weights, axis=1).tolist() == [10] * 6


def test_the_two_tasks_have_their_own_supports():
    first, second = np.asarray(stream("alternating").weights[:2])
    assert not np.array_equal(first != 0, second != 0)


def test_a_walk_stays_on_the_sphere_with_steps_set_by_the_drift():
    weights = np.asarray(stream("gradual", tasks=400, drift=0.01).weights)
    np.testing.assert_allclose(np.linalg.norm(weights, axis=1), 1, rtol=1e-6)
    # Normalising removes one of the step's ten directions.
    assert np.sum(np.diff(weights, axis=0) ** 2, axis=1).mean() == pytest.approx(9e-4, rel=0.1)


def test_examples_follow_the_task_s_linear_model():
    tasks = stream("alternating", noise=0.5)
    x, y = map(np.asarray, tasks.sample(1, 20_000))
    np.testing.assert_allclose(x.T @ x / len(x), np.eye(50), atol=0.045)
    fitted, residual, *_ = np.linalg.lstsq(x, y)
    np.testing.assert_allclose(fitted, tasks.weights[1], atol=0.02)
    assert residual[0] / len(y) == pytest.approx(0.25, rel=0.04)


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("swop", {}, "Did you mean 'swap'"),
        ("swap", {"active": 51}, "exceeds `features`"),
        ("swap", {"tasks": 0}, "tasks"),
        ("swap", {"noise": float("nan")}, "noise"),
    ],
)
def test_bad_input_is_refused(scenario, options, message):
    with pytest.raises(InputError, match=message):
        stream(scenario, **options)
