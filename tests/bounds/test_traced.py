"""The traced certificate against `certify`, and the smooth losses against their formulas."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcl
from jaxcl import losses
from jaxcl.bounds import Settings
from jaxcl.bounds.traced import traced_certificate

RISKS, KLS = np.array([0.1, 0.0, 0.2]), np.array([1.0, 4.0, 0.5])


@pytest.mark.parametrize(
    ("samples", "draws", "options"),
    [
        ([41, 41, 41], None, {"weighting": "task"}),
        ([41, 41, 41], 41, {"configurations": 5}),
        ([30, 300, 90], None, {"weighting": "task", "loss_range": 3.0}),
        ([30, 300, 90], 64, {}),
        ([200, 200, 200], None, {"bound": "eq1", "planned_tasks": 3}),
    ],
)
def test_it_is_the_hosts_value_rounded_up(samples, draws, options):
    settings = Settings(**options)
    columns = {"draws": [draws] * 3} if draws else {}
    ledger = jaxcl.Ledger(samples, RISKS, KLS, **columns, **dataclasses.asdict(settings))
    traced = jax.jit(lambda *rows: traced_certificate(settings, *rows, draws=draws).certificate)
    ratio = float(traced(np.array(samples), RISKS, KLS)) / jaxcl.certify(ledger).value
    assert 1 <= ratio < 1.0002


@pytest.mark.parametrize("weighting", ["sample", "task"])
@pytest.mark.parametrize("kl", [0.0, 300.0, 1e6])
def test_the_slope_in_the_kl_is_never_zero(weighting, kl):
    def certificate(kls):
        samples, risks = jnp.array([10, 1000, 1000]), jnp.full(3, 0.1)
        return traced_certificate(Settings(weighting=weighting), samples, risks, kls).certificate

    assert (jax.jit(jax.grad(certificate))(jnp.full(3, kl)) > 0).all()


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (losses.soft_error(), [0.25, 1]),
        (losses.soft_error(0.5), [0.1, 1]),
        (losses.brier(), [1 / 16, 13 / 16]),
        (losses.bounded_cross_entropy(0.2), [np.log(0.8) / np.log(0.2), 1]),
    ],
)
def test_smooth_losses_on_a_likely_and_a_masked_label(loss, expected):
    logits = jnp.array([[0, np.log(3), -1e30]] * 2)
    np.testing.assert_allclose(loss.function(logits, jnp.array([1, 2])), expected, rtol=1e-5)
