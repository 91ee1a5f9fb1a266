"""An experiment inside a user's own transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, PartitionSpec

import jaxcl
from jaxcl import InputError, learners, losses, models, streams
from jaxcl.engine.blocking import blocks

X = np.random.default_rng(0).normal(size=(2100, 4))
DATA = jaxcl.data.from_arrays(X, X[:, 0] > 0)
STREAM = streams.permuted(DATA, tasks=3, samples=41, train=64, test=8)
SELF = streams.permuted(DATA, tasks=3, protocol="self", samples=82, test=8, tuning_pool=300)
TUNING = SELF.for_tuning()
LEARNER = learners.sgd(models.linear(), learning_rate=0.1, batch_size=32, posterior_scale=0.2)
SMOOTH = losses.soft_error()


@functools.cache
def shared():
    return jaxcl.program(STREAM, LEARNER)


def at_rate(program, rate, seed=0):
    return program(program.hyper | {"learning_rate": rate}, program.plan(seed))


@pytest.mark.parametrize(
    ("stream", "options"),
    [
        (STREAM, {}),
        pytest.param(SELF, {}, marks=pytest.mark.slow),
        pytest.param(SELF, {"predictor": "drawn"}, marks=pytest.mark.slow),
        pytest.param(SELF, {"predictor": "gibbs", "draws": 41}, marks=pytest.mark.slow),
        pytest.param(STREAM, {"bound": "eq3", "configurations": 3}, marks=pytest.mark.slow),
    ],
)
def test_mapped_seeds_give_the_runs_of_sweep(stream, options):
    program = jaxcl.program(stream, LEARNER, **options)
    traces = jax.jit(jax.vmap(lambda seed: program(program.hyper, program.plan(seed))))(
        jnp.arange(3)
    )
    runs = jaxcl.sweep(stream, LEARNER, 3, **options)
    values = [run.certificate.value for run in runs]
    np.testing.assert_allclose(traces.certificate, values, rtol=2e-4)
    for finished, run in zip(program.finish(traces), runs, strict=True):
        assert finished.certificate.certified
        assert finished.certificate.value == pytest.approx(run.certificate.value, rel=1e-5)
        assert finished.test_risk == pytest.approx(run.test_risk)
    np.testing.assert_allclose(traces.kl, [run.metrics["kl"] for run in runs], rtol=1e-4)


@pytest.mark.slow
def test_a_trace_has_the_matrix_of_a_run(digits):
    stream = streams.classes(digits, 3, incremental="class", scope="seen")
    options = {"matrix": True, "loss": SMOOTH, "tasks": 2}
    program = jaxcl.program(stream, LEARNER, **options)
    trace, run = jax.jit(program)(program.hyper, 1), jaxcl.run(stream, LEARNER, 1, **options)
    np.testing.assert_allclose(trace.accuracy_matrix, run.accuracy_matrix, atol=1e-6)
    np.testing.assert_allclose(trace.risk_matrix, run.risk_matrix, atol=1e-5)
    longer = jaxcl.extend(program.finish(trace))
    assert longer.transfer == pytest.approx(jaxcl.extend(run).transfer, abs=1e-6)


@pytest.mark.slow
def test_a_table_of_unequal_windows_gives_the_run_of_sweep(tmp_path):
    days = np.repeat([1, 2, 3], [30, 90, 50])
    rows = [f"2024-01-0{day},{x},{x > 0}" for day, x in zip(days, X[:, 0], strict=False)]
    (tmp_path / "t.csv").write_text("\n".join(["day,x,y", *rows]))
    stream = streams.table(tmp_path / "t.csv", label="y", time="day", every="1d", labelled=20)
    learner = learners.tabular(learners.sgd, models.linear())
    program = jaxcl.program(stream, learner)
    trace = jax.jit(lambda seed: program(program.hyper, program.plan(seed)))(1)
    value = jaxcl.run(stream, learner, 1).certificate.value
    assert float(trace.certificate) == pytest.approx(value, rel=2e-4)
    assert program.finish(trace).certificate.value == pytest.approx(value)


def test_the_data_is_an_argument_and_no_step_calls_the_host():
    jaxpr = jax.make_jaxpr(lambda program: at_rate(program, 0.1).certificate)(shared())
    assert max(map(np.size, jaxpr.consts), default=0) < len(X)
    assert X.shape in [variable.aval.shape for variable in jaxpr.jaxpr.invars]
    assert "callback" not in str(jaxpr)


@pytest.mark.slow
def test_grad_jvp_scan_and_shard_map_agree():
    program = jaxcl.program(TUNING, LEARNER, loss=SMOOTH)

    def certificate(rate, seed=0):
        return at_rate(program, rate, seed).certificate

    value, slope = jax.value_and_grad(certificate)(0.1)
    assert slope != 0
    np.testing.assert_allclose(jax.jvp(certificate, (0.1,), (1.0,)), (value, slope), rtol=1e-3)
    _, scanned = jax.lax.scan(lambda rate, s: (rate, certificate(rate, s)), 0.1, jnp.arange(2))
    each = PartitionSpec("runs")
    sharded = jax.shard_map(
        jax.vmap(jax.value_and_grad(certificate)),
        mesh=Mesh(jax.devices()[:1], ("runs",)),
        in_specs=each,
        out_specs=each,
    )
    values, slopes = jax.jit(sharded)(jnp.full(2, 0.1), jnp.arange(2))
    np.testing.assert_allclose(values, scanned, rtol=1e-4)
    np.testing.assert_allclose((values[0], slopes[0]), (value, slope), rtol=1e-3)


@pytest.mark.slow
def test_a_flat_loss_and_a_saturated_certificate_have_slopes():
    learner = learners.sgd(models.linear(), learning_rate=0.1, posterior_scale=1e-3)
    program = jaxcl.program(TUNING, learner, predictor="drawn")
    with pytest.warns(UserWarning, match="'0-1' has no gradient"):
        value, slopes = jax.value_and_grad(lambda h: program(h, program.plan(0)).certificate)(
            program.hyper
        )
    assert value == 1
    assert slopes["learning_rate"] > 1 and slopes["posterior_scale"] < -1


@pytest.mark.slow
def test_an_input_that_is_never_lit_does_not_overflow_a_gradient_through_adam():
    unlit = jaxcl.data.from_arrays(X * [1, 1, 1, 0], DATA.y)
    stream = streams.split(unlit, 2, protocol="self", tuning_pool=900).for_tuning()
    learner = learners.vi(models.linear(), kl_weight=0.01, batch_size=16, training_draws=1)
    program = jaxcl.program(stream, learner, loss=SMOOTH, predictor="drawn")
    assert np.isfinite(jax.grad(lambda rate: at_rate(program, rate).objective)(0.003))


@pytest.mark.slow
def test_a_users_vmap_batches_no_decomposition():
    learner = learners.bayes_head(models.linear(), head_width=2, replay_examples=8, head_steps=2)
    program = jaxcl.program(TUNING, learner, loss=SMOOTH)
    slope = jax.grad(lambda rate: at_rate(program, rate).certificate)
    assert not blocks(jax.make_jaxpr(jax.vmap(slope))(jnp.ones(2)).jaxpr)


@pytest.mark.slow
def test_rates_that_ran_side_by_side_share_delta_even_in_a_slice():
    program = shared()
    traces = jax.vmap(functools.partial(at_rate, program))(jnp.array([0.01, 0.1, 0.3]))
    own_rate = jax.tree.map(lambda leaf: leaf[1], traces)
    runs = [*program.finish(traces), program.finish(own_rate)]
    assert [run.ledger.settings.configurations for run in runs] == [3] * 4


def test_a_gradient_is_the_test_examples_and_what_it_chose_is_certified():
    program = jaxcl.program(STREAM, LEARNER, loss=SMOOTH, bound="anytime")
    trace, slopes = jax.jvp(lambda rate: at_rate(program, rate)[:6], (0.1,), (1.0,))
    (certificate, objective, _, risks, _, tested), (slope, *_) = trace, slopes

    def bound(tested):
        mixture = jaxcl.bounds.tuned_mixture(3 * 41)
        return jaxcl.bounds.anytime(tested.mean(), 0.0, 3 * 41, delta=0.05 * 0.38, mixture=mixture)

    np.testing.assert_allclose((certificate, objective), (bound(risks), bound(tested)), rtol=1e-4)
    assert (
        slope == slopes[1] == pytest.approx(float(jax.jvp(bound, (tested,), slopes[5:])[1]), 1e-4)
    )
    np.testing.assert_array_equal(slopes[3], slopes[5])
    assert program.finish(at_rate(program, 0.1 - 0.01 * slope)).certificate.certified


OWN_TEST = jaxcl.data.from_arrays(X, DATA.y, test_ids=np.arange(100))


@pytest.mark.parametrize(
    ("stream", "learner", "options"),
    [
        (SELF, LEARNER, {}),
        (
            streams.permuted(DATA, 2, protocol="self", train=9),
            learners.held_out(LEARNER),
            {"predictor": "fixed"},
        ),
        (STREAM, learners.held_out(LEARNER, absorb=True), {}),
        (streams.permuted(DATA, 2, train=0), LEARNER, {}),
        (streams.permuted(DATA, 2, protocol="online"), LEARNER, {}),
        (streams.permuted(DATA, 2, protocol="paper"), LEARNER, {}),
        (streams.permuted(OWN_TEST, 2), LEARNER, {}),
    ],
)
def test_a_gradient_through_bound_samples_or_a_given_test_set_is_refused(stream, learner, options):
    program = jaxcl.program(stream, learner, loss=SMOOTH, **options)
    with pytest.raises(InputError, match=r"for_tuning\(\)"):
        jax.eval_shape(jax.grad(lambda rate: at_rate(program, rate).objective), 0.1)


def test_so_is_one_for_a_value_that_the_loss_has_captured():
    def objective(scale):
        loss = jaxcl.Loss(lambda outputs, y: SMOOTH.function(scale * outputs, y))
        program = jaxcl.program(SELF, LEARNER, loss=loss)
        return program(program.hyper, 0).objective

    with pytest.raises(InputError, match="may train on the bound samples"):
        jax.eval_shape(jax.grad(objective), 1.0)


def test_a_tuning_stream_certifies_nothing():
    run = jaxcl.run(STREAM.for_tuning(), LEARNER)
    assert "this stream is for tuning" in run.certificate.reasons[0]


def test_an_exported_program_takes_its_data_and_seed_as_arguments():
    program = shared()
    leaves, structure = jax.tree.flatten(program)

    def certificate(leaves, seed):
        given = structure.unflatten(leaves)
        return given(given.hyper, seed).certificate

    written = jax.export.export(jax.jit(certificate))(leaves, 0).serialize()
    value = jax.export.deserialize(written).call(leaves, 7)
    np.testing.assert_allclose(value, at_rate(program, 0.1, 7).certificate, rtol=1e-6)
    assert value != at_rate(program, 0.1, 0).certificate


@pytest.mark.slow
def test_a_program_may_be_made_inside_a_transformation():
    stream = streams.permuted(DATA, tasks=3, samples=41, train=64, test=8)

    def certificate(rate):
        program = jaxcl.program(stream, learners.sgd(models.linear(), learning_rate=rate))
        return program(program.hyper, program.plan(0)).certificate

    value, slope = jax.jit(jax.value_and_grad(certificate))(0.1)
    run = jaxcl.run(stream, learners.sgd(models.linear(), learning_rate=0.1))
    assert value == pytest.approx(run.certificate.value, rel=2e-4)
    assert slope < 0


def test_a_rate_that_would_be_ignored_is_pointed_out(caplog):
    learners.sgd(models.linear(), optimizer=optax.adam(0.1))
    assert not caplog.text
    learners.sgd(models.linear(), optimizer=optax.adam(0.1), learning_rate=0.5)
    assert "learning_rate is ignored" in caplog.text
    with pytest.raises(InputError, match="schedule inside the optimizer"):
        learners.sgd(models.linear(), learning_rate=optax.constant_schedule(0.1))


@pytest.mark.slow
def test_tuning_that_moves_nothing_says_so(caplog):
    jaxcl.tune(STREAM, learners.sgd(models.linear(), optimizer=optax.adam(0.1)), steps=1)
    assert "no step moved posterior_scale" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rotated", "from_tasks"])
def test_other_streams_are_mapped_and_differentiated(kind, digits):
    if kind == "rotated":
        stream = streams.rotated(digits, 2, train=64, scope="seen")
    else:
        parts = [jaxcl.data.from_arrays(digits.x[part::2], digits.y[part::2]) for part in (0, 1)]
        stream = streams.from_tasks(parts, train=64, scope="seen")
    learner = learners.sgd(models.linear(), learning_rate=0.01)
    runs = jaxcl.sweep(stream, learner, 2, loss=SMOOTH)
    program = jaxcl.program(stream, learner, loss=SMOOTH)
    both = jax.value_and_grad(lambda rate, seed: at_rate(program, rate, seed).certificate)
    values, slopes = jax.jit(jax.vmap(both, (None, 0)))(0.01, jnp.arange(2))
    np.testing.assert_allclose(values, [run.certificate.value for run in runs], rtol=2e-4)
    assert (slopes < 0).all()


def test_finish_refuses_what_it_cannot_audit():
    program = shared()
    plan = program.plan(0)
    with pytest.raises(InputError, match="this very program"):
        jaxcl.program(STREAM, LEARNER, loss=SMOOTH).finish(program(program.hyper, plan))


def test_a_diverged_trace_is_vacuous():
    trace = at_rate(shared(), np.inf)
    assert (trace.ok, trace.certificate) == (False, 1)
    with pytest.raises(jaxcl.DivergenceError):
        shared().finish(trace)


def test_what_cannot_be_pure_says_why(tmp_path):
    with pytest.raises(InputError, match=r"Use jaxcl\.program"):
        jax.jit(lambda seed: jaxcl.run(STREAM, LEARNER, seed))(0)
    with pytest.raises(InputError, match="learning_rate must be one number"):
        at_rate(shared(), jnp.ones(2))
    np.save(tmp_path / "x.npy", X.astype(np.float32))
    on_disk = jaxcl.data.from_arrays(np.load(tmp_path / "x.npy", mmap_mode="r"), DATA.y)
    with pytest.raises(InputError, match="on disk"):
        jaxcl.program(streams.permuted(on_disk, 2), LEARNER)


@pytest.mark.parametrize("name", learners.LEARNERS)
def test_factories_take_jax_numbers(name):
    def hyper(numbers):
        return learners.LEARNERS[name](models.linear(), **numbers).hyper

    numbers = {name: jnp.asarray(value + 0.25) for name, value in hyper({}).items()}
    assert hyper(numbers) == jax.jit(hyper)(numbers) == numbers
    first = next(iter(numbers))
    with pytest.raises(InputError, match=f"{first} must be a finite number above 0"):
        hyper({first: jnp.asarray(-1.0)})
