"""Monotonicity, range and gradients, on the host and under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcl import Ledger, bounds, certify

BOUNDS = [bounds.anytime, bounds.eq1, bounds.eq2, bounds.eq3, bounds.hoeffding]
RANGES = {
    "empirical_risk": st.floats(0, 1),
    "kl": st.floats(-1e4, 1e7),
    "samples": st.integers(1, 10**10),
    "delta": st.floats(1e-200, 1, exclude_max=True),
}
cases = st.fixed_dictionaries(RANGES)


@pytest.mark.parametrize(
    ("name", "direction"), [("empirical_risk", 1), ("kl", 1), ("samples", -1), ("delta", -1)]
)
@given(case=cases, other=cases)
def test_anytime_is_monotone(name, direction, case, other):
    low, high = (bounds.anytime(**case | {name: v}) for v in sorted([case[name], other[name]]))
    assert direction * (high - low) >= -1e-13


@given(case=cases, scale=st.floats(1e-3, 1e3))
def test_anytime_lies_between_the_risk_and_the_range(case, scale):
    risk = case["empirical_risk"] * scale
    assert risk <= bounds.anytime(**case | {"empirical_risk": risk}, loss_range=scale) <= scale


@given(case=st.fixed_dictionaries(RANGES | {"delta": st.floats(1e-30, 0.999)}))
def test_traced_anytime_is_in_range_with_finite_gradients(case):
    risk, *others = (np.float32(case[name]) for name in RANGES)
    value, gradients = traced_value_and_gradients(risk, *others)
    assert risk - 1e-30 <= value <= 1
    assert np.isfinite(gradients).all()


@jax.jit
def traced_value_and_gradients(*arguments):
    return jax.value_and_grad(lambda r, k, n, d: bounds.anytime(r, k, n, delta=d), (0, 1))(
        *arguments
    )


def test_log_ratios_that_sum_below_zero_count_as_zero():
    drawn = certify(Ledger(20, [0.5] * 50, log_ratio=[-300.0] * 50))
    assert drawn.kl == -15_000
    assert 0.5 < drawn.value == certify(Ledger(20, [0.5] * 50)).value


@pytest.mark.parametrize("bound", BOUNDS)
def test_jit_and_vmap_agree_with_the_host(bound):
    random = np.random.default_rng(0)
    risk, kl = random.uniform(0, 0.6, 200), 10 ** random.uniform(-2, 3, 200)
    inputs = [x.astype(np.float32) for x in (risk, kl, 10 ** random.uniform(2, 7, 200))]
    traced = jax.jit(jax.vmap(lambda *x: bound(*x, 20)))(*inputs)
    assert traced.dtype == np.float32
    np.testing.assert_allclose(traced, bound(*inputs, 20), rtol=1e-4)
    assert (np.asarray(traced, float) >= bound(*inputs, 20)).all()


@pytest.mark.parametrize("bound", [*BOUNDS, lambda r, k, n, _: bounds.single_kl(r, k, n)])
def test_gradients_match_finite_differences(bound):
    random = np.random.default_rng(1)
    low, high = np.log([0.005, 0.5, 500]), np.log([0.5, 100, 1e6])
    gradient = jax.jit(jax.grad(lambda x: bound(*x, 10)))
    for point in np.exp(random.uniform(low, high, (25, 3))):
        differences = [
            (bound(*(point + step), 10) - bound(*(point - step), 10)) / (2 * step.sum())
            for step in np.diag(point * 1e-5)
        ]
        np.testing.assert_allclose(gradient(point.astype(np.float32)), differences, rtol=5e-3)


def test_second_derivatives_are_implicit_too():
    def bound(kl):
        return bounds.anytime(0.1, kl, 1000)

    difference = (bound(20.1) - 2 * bound(20.0) + bound(19.9)) / 0.01
    with jax.enable_x64(True):
        assert jax.grad(jax.grad(bound))(20.0) == pytest.approx(difference, rel=1e-3)


@pytest.mark.parametrize("bound", [*BOUNDS, lambda r, k, n, _: bounds.single_kl(r, k, n)])
def test_gradients_at_zero_are_finite_and_point_down(bound):
    gradients = np.array(jax.grad(bound, (0, 1))(0.0, 0.0, 1000, 10))
    assert np.isfinite(gradients).all()
    assert (gradients > 0).all()


@pytest.mark.parametrize("point", [(0.0, 0.0), (0.3, 0.0), (1.0, 0.1), (0.5, 100.0)])
def test_kl_inverse_has_finite_gradients_at_its_edges(point):
    assert np.isfinite(jax.grad(bounds.kl_inverse, (0, 1))(*point)).all()


@pytest.mark.parametrize("bound", BOUNDS)
def test_bad_input_under_jit_is_vacuous_and_flagged(bound):
    risk = jnp.array([0.1, jnp.nan, -0.1, 0.1, 0.1, 0.1])
    kl = jnp.array([1.0, 1.0, 1.0, jnp.nan, jnp.inf, -jnp.inf])
    value, ok = jax.jit(lambda r, k: bound.with_status(r, k, 1e6, 100, loss_range=3.0))(risk, kl)
    assert ok.tolist() == [True] + [False] * 5
    assert value[0] < 1
    assert (value[1:] == 3).all()


def test_totals_are_a_ledger_that_can_be_scanned_and_differentiated():
    sizes, risks, kls = np.array([10.0, 30, 60]), np.array([0.3, 0.2, 0.1]), np.array([1.0, 2, 3])

    def certificate(risks):
        rows = sizes, risks, kls
        totals, _ = jax.lax.scan(lambda t, row: (t.add(*row), None), bounds.Totals(), rows)
        return bounds.anytime(*totals)

    value, gradient = jax.jit(jax.value_and_grad(certificate))(risks)
    assert value == pytest.approx(certify(Ledger(sizes, risks, kls)).value, rel=1e-4)
    np.testing.assert_allclose(gradient / gradient.sum(), sizes / 100, rtol=1e-5)
