"""`oracle.program` inside a user's transformations, against closed forms and `run_oracle`."""

import dataclasses
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcl import oracle
from jaxcl.errors import InputError, RunError
from jaxcl.oracle import Langevin, OracleSettings, run_oracle
from jaxcl.oracle.settings import with_hyper

KEY = jax.random.key(3)
CASES = [
    ("gradual", "linear", "expected"),
    ("gradual", "linear", "empirical"),
    ("alternating", "linear", "accumulated"),
    ("swap", "mlp", "warm-start"),
]


def small(scenario, model="linear", sampler="expected", **changes):
    langevin = Langevin(samples=8, batch_size=4, epochs=2, step_size=0.02, cooling=0.7)
    sizes = {"tasks": 4, "features": 3, "active": 2, "hidden": 6, "langevin": langevin}
    return OracleSettings(scenario, model, sampler, **sizes | {"inverse_temperature": 3} | changes)


def cases(quick):
    return [
        pytest.param(small(*case), id="-".join(case), marks=[pytest.mark.slow] * (index >= quick))
        for index, case in enumerate(CASES)
    ]


def assert_same(found, truth, rtol):
    assert found.keys() == truth.keys()
    for name in truth:
        np.testing.assert_allclose(found[name], truth[name], rtol, 1e-6, err_msg=name)


@pytest.mark.parametrize("settings", cases(quick=1))
def test_traces_vmapped_over_seeds_and_settings_are_run_oracle_s_results(settings):
    program = oracle.program(settings)
    hypers = jax.tree.map(lambda value: value * jnp.array([1.0, 0.5]), program.hyper)
    run = jax.vmap(lambda program, hyper, seed: program(hyper, program.plan(seed)), (None, 0, 0))
    traces = jax.jit(run)(program, hypers, jnp.array([0, 7]))
    assert not traces.diverged.any()
    for index, (seed, result) in enumerate(zip([0, 7], program.finish(traces), strict=True)):
        trace = jax.tree.map(lambda leaf, index=index: np.asarray(leaf)[index], traces)
        truth = run_oracle(with_hyper(settings, trace.record.hyper), seed)
        assert (result.seed, result.curves["eq4"].dtype) == (seed, np.float64)
        assert trace.cumulative_loss == pytest.approx(truth.summary()["cumulative_loss"], rel=1e-4)
        for found in (trace, result):
            # Adam's search for a network's minimisers magnifies rounding.
            rtol = 1e-4 if settings.model == "linear" else 2e-2
            assert_same(found.curves | found.constants, truth.curves | truth.constants, rtol)


def test_value_and_slopes_of_the_expected_posterior_are_the_closed_form():
    with jax.enable_x64(True):
        program = oracle.program(small("stationary"))

        def loss(hyper):
            trace = program(hyper, KEY)
            return trace.cumulative_loss, trace.constants["radius"] ** 2

        (value, length), slopes = jax.jit(jax.value_and_grad(loss, has_aux=True))(program.hyper)
    # The prior's precision is 9. After t tasks, it is p = 9 + 6t and the mean is (1 − 9/p) w.
    t, length = np.arange(1, 5), float(length)
    p = 9 + 6 * t
    by_p, by_prior = -2 * 81 * length / p**3 - 3 / p**2, 18 * length / p**2
    assert float(value) == pytest.approx(np.mean(81 * length / p**2 + 3 / p), rel=1e-12)
    truth = {
        "inverse_temperature": np.mean(2 * t * by_p),
        "prior_variance": -27 * np.mean(by_p + by_prior),
    }
    assert jax.tree.map(float, slopes) == pytest.approx(truth, rel=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("settings", cases(quick=0))
def test_both_modes_of_differentiation_match_finite_differences(settings):
    # A network's minimisers are held fixed under differentiation.
    skipped = {"eq4", "eq5", "minimiser_gap"} if settings.model == "mlp" else set()

    def total(hyper):
        trace = program(hyper, KEY)
        parts = trace.curves | trace.constants
        return sum(jnp.log1p(parts[name]).sum() for name in parts.keys() - skipped - {"lemma_a4"})

    with jax.enable_x64(True):
        program = oracle.program(settings)
        hyper = jax.tree.map(float, program.hyper)
        slopes = jax.jit(jax.grad(total))(hyper)
        along = jax.jit(lambda at, direction: jax.jvp(total, (at,), (direction,)))
        for name, value in hyper.items():
            unit, step = {other: float(other == name) for other in hyper}, 1e-6 * value
            above, below = (along(hyper | {name: value + d}, unit)[0] for d in (step, -step))
            truth = float(above - below) / (2 * step)
            assert truth != 0
            assert float(slopes[name]) == pytest.approx(truth, rel=1e-4), name
            assert float(along(hyper, unit)[1]) == pytest.approx(truth, rel=1e-4), name


@pytest.mark.slow
def test_a_cold_chain_has_the_slopes_of_gradient_descent():
    with jax.enable_x64(True):
        program = oracle.program(small("swap", sampler="warm-start"))
        cold = jax.tree.map(float, program.hyper) | {"temperature": 0.0}
        both = jax.jit(jax.value_and_grad(lambda hyper: program(hyper, KEY).cumulative_loss))
        above, below = (both(cold | {"step_size": 0.02 + d})[0] for d in (1e-7, -1e-7))
        slopes = jax.tree.map(float, both(cold)[1])
        assert slopes["step_size"] == pytest.approx(float(above - below) / 2e-7, rel=1e-4)
    assert slopes["cooling"] == slopes["temperature"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "hyper", "message"),
    [
        ("warm-start", {"step_size": [0.02, 0.9]}, r"seed 3: the chain diverged in task \d of 4"),
        ("empirical", {"inverse_temperature": [3, 1e7]}, "task 1 .* float32.*enable_x64"),
    ],
)
def test_a_failure_is_flagged_alone_and_finish_names_it(sampler, hyper, message):
    settings = small("swap", sampler=sampler, features=10)
    program, hypers = oracle.program(settings), {n: jnp.array(v) for n, v in hyper.items()}
    traces = jax.vmap(program, (0, None))(hypers, KEY)
    assert traces.diverged.tolist() == [False, True]
    with pytest.raises(RunError, match=message):
        program.finish(traces)
    (sound,) = program.finish(jax.tree.map(lambda leaf: np.asarray(leaf)[:1], traces))
    np.testing.assert_allclose(sound.summary()["cumulative_loss"], traces.cumulative_loss[0], 1e-5)


def test_nested_vmaps_of_a_gradient_decompose_one_matrix_at_a_time():
    program = oracle.program(small("swap", sampler="empirical"))
    slope = jax.grad(lambda hyper, key: program(hyper, key).cumulative_loss)
    grid = jax.vmap(jax.vmap(slope, (0, None)), (None, 0))
    text = str(jax.make_jaxpr(grid)({"prior_variance": np.ones(5)}, jax.random.split(KEY, 2)))
    shapes = re.findall(r"\[([\d,]*)\] = (?:cholesky|triangular_solve)", text)
    assert set(shapes) == {"3,3"}


@pytest.mark.slow
def test_a_vmapped_hessian_of_the_empirical_posterior_matches_finite_differences():
    program = oracle.program(small("swap", sampler="empirical"))

    def loss(strength):
        return program({"inverse_temperature": strength}, KEY).cumulative_loss

    with jax.enable_x64(True):
        both = jax.jit(jax.vmap(lambda at: (loss(at), jax.hessian(loss)(at))))
        losses, curvatures = jax.device_get(both(np.array([1.999, 2, 2.001])))
    assert curvatures[1] == pytest.approx(losses @ [1, -2, 1] / 1e-6, rel=1e-4)


def test_a_gradient_keeps_nothing_of_the_steps_within_tasks():
    def kept(epochs):
        program = oracle.program(
            small("swap", sampler="warm-start", langevin=Langevin(8, 4, epochs))
        )

        def pullback(hyper):
            return jax.vjp(lambda hyper: program(hyper, KEY).cumulative_loss, hyper)[1]

        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(pullback, program.hyper)))

    assert 0 < kept(1000) < 2000


SHARDED = """
from functools import partial

import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, PartitionSpec as P
from jaxcl import oracle

mesh = Mesh(jax.devices(), "runs")
assert mesh.size == 2
shard = partial(jax.shard_map, mesh=mesh, in_specs=P("runs"), out_specs=P("runs"))
langevin = oracle.Langevin(8, 4, 2, step_size=0.02)
sizes = dict(tasks=3, features=2, active=2, hidden=4, inverse_temperature=3, langevin=langevin)
for model, sampler in [("linear", "empirical"), ("linear", "warm-start"), ("mlp", "accumulated")]:
    program = oracle.program(oracle.OracleSettings("gradual", model, sampler, **sizes))
    seeds = jnp.arange(2)

    def run(hyper, seed):
        return program(hyper, program.plan(seed))

    # Any one input may be the only one that differs between the devices.
    jax.eval_shape(shard(lambda seed: run({}, seed[0]).curves), seeds)
    for name in {"noise", "prior_variance", "step_size"} & program.hyper.keys():
        jax.eval_shape(shard(lambda value: run({name: value[0]}, 0).curves), np.ones(2))

    @partial(jax.jit, static_argnums=1)
    @partial(jax.grad, has_aux=True)
    def slopes(hyper, spread):
        losses = spread(jax.vmap(lambda seed: run(hyper, seed).cumulative_loss))(seeds)
        return losses.sum(), losses

    if sampler == "warm-start":
        found, truth = slopes(program.hyper, shard), slopes(program.hyper, jax.jit)
        jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3), found, truth)
"""


@pytest.mark.slow
def test_shard_map_on_two_devices_gives_vmap_s_losses_and_slopes():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", SHARDED], env=environment, check=True)


@pytest.mark.parametrize(
    ("scenario", "sampler", "names"),
    [
        ("swap", "warm-start", "cooling noise prior_variance step_size temperature"),
        ("gradual", "accumulated", "drift inverse_temperature noise prior_variance step_size"),
        ("swap", "empirical", "inverse_temperature noise prior_variance"),
        ("swap", "expected", "inverse_temperature prior_variance"),
    ],
)
def test_hyper_holds_the_settings_that_have_an_effect(scenario, sampler, names):
    assert sorted(oracle.program(small(scenario, sampler=sampler)).hyper) == names.split()


def test_any_kind_of_key_serves_and_finish_refuses_what_a_trace_could_not():
    settings = small("swap", radius=1e3)
    program = oracle.program(settings)
    keys = [KEY, jax.random.PRNGKey(3), jax.random.fold_in(KEY, 0), jax.random.key(3, impl="rbg")]
    losses = [float(program(program.hyper, key).cumulative_loss) for key in keys]
    assert losses[0] == losses[1]
    assert len(set(losses)) == 3

    trace = program(program.hyper, KEY)
    assert program.finish(trace).constants["radius"] == trace.constants["radius"] == 1e3
    with pytest.raises(InputError, match="leaves out true weights"):
        oracle.program(dataclasses.replace(settings, radius=1e-3)).finish(trace)
    with pytest.raises(InputError, match="another experiment"):
        oracle.program(small("swap", tasks=5)).finish(trace)
    with pytest.raises(InputError, match="outside jit"):
        jax.eval_shape(program.finish, trace)
    negative = trace.record._replace(hyper=program.hyper | {"prior_variance": -1.0})
    with pytest.raises(InputError, match="prior_variance must be"):
        program.finish(trace._replace(record=negative))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda program: program({"step_size": 0.1}, KEY), "unknown hyperparameter 'step_size'"),
        (lambda program: program({"prior_variance": -1.0}, KEY), "prior_variance must be"),
        (lambda program: program(program.hyper, 0), "program.plan"),
        (lambda program: jax.jit(program)(program.hyper, 0), "program.plan"),
        (lambda program: program(program.hyper, jax.random.split(KEY)), "jax.vmap"),
        (lambda program: jax.jit(program)({"prior_variance": np.ones(2)}, KEY), "jax.vmap"),
        (lambda program: program.plan(-1), "seed must be"),
        (lambda _: jax.jit(lambda seed: run_oracle(small("swap"), seed))(0), "oracle.program"),
        (lambda _: jax.jit(lambda: run_oracle(small("swap")))(), "oracle.program"),
        (lambda _: oracle.program(small("swap", "mlp", "warm-start", hidden=2)), "at least 6"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(oracle.program(small("swap")))
