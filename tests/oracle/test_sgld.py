"""The SGLD kernel against exact Gaussian posteriors and against NUTS."""

import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

from jaxcl.errors import InputError
from jaxcl.oracle import SGLD

ROWS = 64
_rng = np.random.default_rng(0)
X = (_rng.normal(size=(ROWS, 3)) @ [[1, 0.6, 0], [0, 0.8, -0.4], [0, 0, 1]]).astype(np.float32)
Y = (X @ [1.0, -2.0, 0.5] + _rng.normal(size=ROWS)).astype(np.float32)
PRECISION = X.T @ X + np.eye(3)
MEAN, COVARIANCE = np.linalg.solve(PRECISION, X.T @ Y), np.linalg.inv(PRECISION)

CHAINS, STEP_SIZE = 3000, 2e-4
# Enough to shrink the start's distance along the slowest direction by e⁻¹⁰.
STEPS = int(10 / (STEP_SIZE * np.linalg.eigvalsh(PRECISION).min()))


def regression(x, y, batch=None):
    w = numpyro.sample("w", dist.Normal(jnp.zeros(3), 1.0).to_event(1))
    with numpyro.plate("rows", len(x), subsample_size=batch):
        x, y = numpyro.subsample(x, event_dim=1), numpyro.subsample(y, event_dim=0)
        numpyro.sample("y", dist.Normal(numpyro.deterministic("fit", x @ w), 1.0), obs=y)


def last_states(kernel, args, steps, chains=CHAINS, start=None):
    """Independent chains, driven directly under jit, vmap and scan."""

    def chain(key, args):
        state = kernel.init(key, 0, start, args, {})
        return jax.lax.scan(lambda s, _: (kernel.sample(s, args, {}), None), state, length=steps)[0]

    return jax.jit(jax.vmap(chain, (0, None)))(jax.random.split(jax.random.key(0), chains), args)


def gaussian_misfit(draws, temperature=1.0):
    """The worst errors of the whitened mean and covariance, as fractions of what is allowed."""
    white = (np.asarray(draws) - MEAN) @ np.linalg.cholesky(PRECISION / temperature)
    standard_error = 1 / np.sqrt(len(white))
    # Euler's step inflates the variance along curvature a by the factor 1 / (1 − ηa/2).
    step_bias = 1 / (1 - STEP_SIZE * np.linalg.eigvalsh(PRECISION).max() / 2) - 1
    return (
        np.abs(white.mean(axis=0)).max() / (4 * standard_error),
        np.abs(np.cov(white.T) - np.eye(3)).max() / (4 * np.sqrt(2) * standard_error + step_bias),
    )


@pytest.fixture(scope="module")
def draws_at():
    """Final positions at the temperatures ½, 1 and 2. Doubling it multiplies the noise by √2."""

    def draws(temperature):
        kernel = SGLD(regression, step_size=STEP_SIZE, temperature=temperature)
        return last_states(kernel, (X, Y), steps=STEPS).z["w"]

    temperatures = (0.5, 1.0, 2.0)
    return dict(zip(temperatures, jax.lax.map(draws, jnp.array(temperatures)), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0.5, 1.0, 2.0])
def test_matches_the_exact_tempered_posterior(draws_at, temperature):
    assert max(gaussian_misfit(draws_at[temperature], temperature)) < 1


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_that_check_rejects_noise_that_is_off_by_root_two(draws_at, temperature):
    assert gaussian_misfit(draws_at[temperature])[1] > 3


@pytest.mark.slow
def test_a_subsampled_plate_gets_fresh_rows_and_the_full_weight():
    kernel = SGLD(lambda x, y: regression(x, y, batch=16), step_size=STEP_SIZE)
    draws = last_states(kernel, (X, Y), steps=STEPS, chains=400)
    assert max(gaussian_misfit(draws.z["w"])) < 1


def skewed(counts):
    rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
    share = numpyro.sample("share", dist.Beta(2.0, 2.0))
    numpyro.sample("counts", dist.Poisson(rate * share).expand([3]).to_event(1), obs=counts)


@pytest.mark.slow
def test_matches_nuts_on_a_constrained_model_that_is_not_gaussian():
    counts = jnp.array([0, 1, 3])

    def draws(kernel, **options):
        mcmc = MCMC(kernel, num_warmup=500, progress_bar=False, **options)
        mcmc.run(jax.random.key(1), counts)
        return mcmc.get_samples(group_by_chain=True)

    @jax.jit
    def sgld_draws(temperature):
        kernel = SGLD(skewed, step_size=5e-3, temperature=temperature)
        return draws(
            kernel, num_samples=20_000, thinning=20, num_chains=16, chain_method="vectorized"
        )

    def moments(sites):
        """Means, variances and the covariance, with their Monte Carlo errors."""
        rate, share = np.asarray(sites["rate"]), np.asarray(sites["share"])
        a, b = rate - rate.mean(), share - share.mean()
        values = np.stack([rate, share, a * a, b * b, a * b], axis=-1)
        return values.mean((0, 1)), values.std((0, 1)) / np.sqrt(effective_sample_size(values))

    reference, reference_error = moments(jax.jit(lambda: draws(NUTS(skewed), num_samples=10_000))())

    def misfit(temperature):
        found, error = moments(sgld_draws(temperature))
        allowed = 4 * np.hypot(error, reference_error) + 0.02 * np.abs(reference)
        return np.max(np.abs(found - reference) / allowed)

    assert misfit(1.0) < 1
    assert misfit(0.5) > 1.5


def test_schedules_are_read_at_the_step_count():
    def descent(z):
        return -z["a"].sum() - z["b"].sum()

    kernel = SGLD(
        potential_fn=descent,
        step_size=lambda step: 0.1 * (step + 1),
        temperature=lambda step: 5.0 * (step == 1),
    )
    z = last_states(kernel, (), steps=3, start={"a": jnp.zeros(2), "b": jnp.zeros(2)}).z
    draws = np.hstack([z["a"], z["b"]])
    # The drift is 0.1 + 0.2 + 0.3. Only the second step has noise, of variance 2 × 0.2 × 5.
    np.testing.assert_allclose(draws.mean(axis=0), 0.6, atol=4 * np.sqrt(2 / CHAINS))
    np.testing.assert_allclose(np.cov(draws.T), 2 * np.eye(4), atol=8 * np.sqrt(2 / CHAINS))


def test_batches_passed_by_hand_give_gradient_descent_at_zero_temperature():
    kernel = SGLD(
        potential_fn=lambda w, x, *, y: jnp.sum((x @ w - y) ** 2), step_size=0.01, temperature=0
    )
    state, expected = kernel.init(jax.random.PRNGKey(0), init_params=jnp.zeros(3, int)), np.zeros(3)
    for x, y in zip(np.split(X, 4), np.split(Y, 4), strict=True):
        state = jax.jit(kernel.sample)(state, (x,), {"y": y})
        expected -= 0.01 * 2 * x.T @ (x @ expected - y)
    np.testing.assert_allclose(state.z, expected, rtol=1e-5)


@pytest.mark.slow
def test_mcmc_runs_with_minibatches_and_deterministic_sites():
    mcmc = MCMC(
        SGLD(regression, step_size=1e-3), num_warmup=300, num_samples=10, progress_bar=False
    )
    mcmc.run(jax.random.key(0), X, Y, batch=8)
    draws = mcmc.get_samples()
    np.testing.assert_allclose(draws["fit"], draws["w"] @ X[:8].T, atol=1e-4)
    assert np.abs(np.asarray(draws["w"]) - MEAN).max() < 1
    assert not mcmc.get_extra_fields()["diverging"].any()


def located(y):
    mean = numpyro.sample("m", dist.Normal(jnp.zeros(3), 10).to_event(1))
    with numpyro.plate("r", len(y), subsample_size=4) as rows:
        numpyro.sample("y", dist.Normal(mean.sum(), 1), obs=y[rows])


def short_mcmc(kernel):
    return MCMC(kernel, num_warmup=5, num_samples=3, progress_bar=False)


def bowl(z, y):
    return jnp.sum((z["m"] - y.mean()) ** 2)


@pytest.mark.parametrize(
    ("target", "start"), [({"model": located}, None), ({"potential_fn": bowl}, {"m": np.ones(3)})]
)
def test_mcmc_pickles_before_and_after_a_run_and_goes_on(target, start):
    y = jnp.arange(10.0)
    mcmc = pickle.loads(pickle.dumps(short_mcmc(SGLD(**target, step_size=1e-2))))
    mcmc.run(jax.random.key(0), y, init_params=start)
    first, copy = mcmc.get_samples()["m"], pickle.loads(pickle.dumps(mcmc))
    np.testing.assert_array_equal(copy.get_samples()["m"], first)
    for each in (mcmc, copy):
        each.post_warmup_state = each.last_state
        each.run(each.last_state.rng_key, y)
    assert copy.last_state.step == 5 + 3 + 3
    np.testing.assert_array_equal(copy.get_samples()["m"], mcmc.get_samples()["m"])


TWO_CHAINS = """
import pickle

import jax, numpy as np, numpyro, numpyro.distributions as dist
from jaxcl.oracle import SGLD

def model():
    numpyro.sample("z", dist.Normal())

def draws(method):
    options = {"num_chains": 2, "chain_method": method, "progress_bar": False}
    mcmc = numpyro.infer.MCMC(SGLD(model, step_size=0.1), num_warmup=2, num_samples=3, **options)
    mcmc.run(jax.random.key(0))
    return pickle.loads(pickle.dumps(mcmc)).get_samples(group_by_chain=True)["z"]

assert jax.device_count() == 2
first, second = sequential = draws("sequential")
assert (first != second).all()
for method in ("parallel", "vectorized"):
    np.testing.assert_allclose(draws(method), sequential, atol=1e-5)
"""


@pytest.mark.slow
def test_two_chains_on_two_devices_draw_the_same_by_every_method():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", TWO_CHAINS], env=environment, check=True)


def test_divergence_is_flagged_chain_by_chain():
    def diverging(step_size):
        kernel = SGLD(potential_fn=lambda z: z @ z, step_size=step_size)
        return last_states(kernel, (), steps=200, chains=2, start=jnp.ones(3)).diverging

    assert jax.vmap(diverging)(jnp.array([0.1, 5.0])).tolist() == [[False] * 2, [True] * 2]


def local_latents():
    with numpyro.plate("rows", 10, subsample_size=2):
        numpyro.sample("effect", dist.Normal())


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: SGLD(step_size=0.1), "exactly one"),
        (lambda: SGLD(skewed, potential_fn=jnp.sum, step_size=0.1), "exactly one"),
        (lambda: SGLD(skewed, step_size=0), "step_size"),
        (lambda: SGLD(skewed, step_size=0.1, temperature=-1), "temperature"),
        (lambda: SGLD(potential_fn=jnp.sum, step_size=0.1).init(jax.random.key(0)), "init_params"),
        (lambda: SGLD(local_latents, step_size=0.1).init(jax.random.key(0)), "'effect'.*'rows'"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()
