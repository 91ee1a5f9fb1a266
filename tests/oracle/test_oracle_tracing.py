"""The oracle's separate functions on traced arguments, against their results on the host."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcl import oracle
from jaxcl.errors import RunError
from jaxcl.oracle import Langevin, Linear, OracleSettings, regression_stream, true_risk

KEY = jax.random.key(0)
WEIGHTS = np.array([[1.0, 0.5], [-1.0, 2.0]] * 2)


def test_traced_bounds_match_the_host_and_its_finite_differences():
    def bounds(scale):
        weights = scale * WEIGHTS
        path = oracle.expected_gibbs(weights, scale, 1 / scale)
        risks = true_risk(path.predictors.select(slice(-1)), weights)
        return [
            oracle.eq4(weights),
            oracle.eq5(WEIGHTS, scale),
            oracle.corollary_a7(weights, scale),
            oracle.corollary_a7(WEIGHTS, 1.0, radius=3 * scale),
            oracle.scenario_bound("alternating", weights, scale, radius=9.0),
            oracle.lemma_a4(risks, scale, scale, 5),
            true_risk(path.predictors, WEIGHTS[0]),
            path.kl,
        ]

    with jax.enable_x64(True):
        found = jax.device_get(jax.jit(lambda scale: jax.jvp(bounds, (scale,), (1.0,)))(1.5))
    on_host = map(bounds, (1.5, 1.5 + 1e-6, 1.5 - 1e-6))
    for value, slope, truth, above, below in zip(*found, *on_host, strict=True):
        np.testing.assert_allclose(value, truth, rtol=1e-12)
        np.testing.assert_allclose(slope, (above - below) / 2e-6, rtol=1e-6, atol=1e-8)


def test_what_the_host_refuses_gives_no_false_bound_when_traced():
    @jax.jit
    def bounds(weights):
        return [oracle.scenario_bound(name, weights, 1.0, 0.1) for name in ("swap", "gradual")]

    swap, gradual = bounds(WEIGHTS)
    assert np.isnan(swap)
    assert gradual == pytest.approx(oracle.scenario_bound("gradual", WEIGHTS, 1.0))


def test_settings_take_jax_numbers_and_stay_hashable():
    langevin = Langevin(step_size=jnp.asarray(0.5))
    given = OracleSettings("swap", noise=np.array(0.25), langevin=langevin)
    assert {given} == {OracleSettings("swap", noise=0.25, langevin=Langevin(step_size=0.5))}


@pytest.mark.slow
def test_a_sampler_takes_traced_keys_and_settings():
    def size(key, rate):
        stream = regression_stream(key, "gradual", tasks=3, features=2, noise=rate, drift=rate)
        langevin, key = Langevin(4, 2, 2, rate / 10), jax.random.fold_in(key, 9)
        path = oracle.accumulated_sgld(key, oracle.MLP(2, 4, rate), stream, langevin, 10 * rate)
        return true_risk(path, np.zeros(2)).sum()

    with jax.enable_x64(True):
        keys = jax.random.split(KEY)
        both = jax.jit(jax.vmap(jax.value_and_grad(size, 1), (0, None)))
        (values, slopes), (above, _), (below, _) = (both(keys, 0.5 + d) for d in (0, 1e-6, -1e-6))
        assert float(values[1]) == pytest.approx(size(keys[1], 0.5), rel=1e-8)
        np.testing.assert_allclose(slopes, (above - below) / 2e-6, rtol=1e-4)
        assert values[0] != values[1]


@pytest.mark.slow
def test_a_traced_chain_is_nan_from_the_task_where_the_host_stops_it():
    stream = regression_stream(KEY, "swap", tasks=10, features=4)

    def run(step_size):
        langevin = Langevin(8, 8, epochs=5, step_size=step_size, temperature=0)
        return oracle.warm_start_sgld(jax.random.key(1), Linear(4), stream, langevin).slope

    sound, unstable = np.isnan(jax.vmap(run)(jnp.array([0.02, 0.7]))).any(axis=-1)
    assert not sound.any()
    assert unstable[unstable.argmax() :].all()
    with pytest.raises(RunError, match=f"task {unstable.argmax()} of"):
        run(0.7)
