from collections import OrderedDict

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy.stats import norm

from jaxcl import InputError
from jaxcl.bounds import Gaussian, gaussian_draw, gaussian_kl, gaussian_log_ratio


def random_gaussian(seed):
    random = np.random.default_rng(seed)
    mean = {"a": random.normal(size=(3, 4)), "b": {"c": random.normal(size=5)}}
    return Gaussian(mean, jax.tree.map(lambda x: np.exp(random.normal(0, 0.3, x.shape)), mean))


def flat(gaussian):
    return [np.concatenate([x.ravel() for x in jax.tree.leaves(part)]) for part in gaussian]


def precise_kl(q_mean, q_scale, p_mean, p_scale):
    with mp.workdps(50):
        a, s, b, t = (mp.mpf(float(x)) for x in (q_mean, q_scale, p_mean, p_scale))
        return float(mp.log(t / s) + (s**2 + (a - b) ** 2) / (2 * t**2) - 0.5)


def test_kl_matches_the_textbook_formula():
    q, p = random_gaussian(0), random_gaussian(1)
    truth = sum(map(precise_kl, *flat(q), *flat(p)))
    assert gaussian_kl(q, p) == pytest.approx(truth, rel=1e-13)
    assert jax.jit(gaussian_kl)(q, p) == pytest.approx(truth, rel=1e-5)


@pytest.mark.parametrize("ratio", [1e-9, 0.05, 1 - 1e-4, 1 + 1e-6, 1 + 1e-4, 1.099, 1.11, 1e3])
def test_kl_of_a_million_float32_weights_does_not_cancel(ratio):
    mean, wide, narrow = np.ones(10**6, np.float32), np.float32(0.01), np.float32(0.01 * ratio)
    q = Gaussian(mean, np.full_like(mean, narrow))
    value = jax.jit(gaussian_kl)(q, Gaussian(mean, wide))
    assert value == pytest.approx(10**6 * precise_kl(1, narrow, 1, wide), rel=2e-5)


def test_a_single_scale_counts_once_per_weight():
    mean = {"w": jax.numpy.zeros((10, 7))}
    assert gaussian_kl(Gaussian(mean, 1.0), Gaussian(mean, 2.0)) == pytest.approx(
        70 * precise_kl(0, 1, 0, 2)
    )


def test_log_ratio_matches_the_densities_and_averages_to_the_kl():
    q, p = random_gaussian(0), random_gaussian(1)
    z = gaussian_draw(jax.random.key(0), q)
    values = flat([z])[0].astype(float)
    truth = (norm.logpdf(values, *flat(q)) - norm.logpdf(values, *flat(p))).sum()
    assert gaussian_log_ratio(z, q, p) == pytest.approx(truth, rel=1e-12)

    keys = jax.random.split(jax.random.key(1), 20_000)
    ratios = jax.vmap(lambda key: gaussian_log_ratio(gaussian_draw(key, q), q, p))(keys)
    assert abs(ratios.mean() - gaussian_kl(q, p)) < 4 * ratios.std() / len(keys) ** 0.5


def test_arrays_are_matched_by_name():
    q = OrderedDict(b=np.ones(2), a=np.zeros(2))
    assert gaussian_kl(Gaussian(q, 1), Gaussian({"a": np.zeros(2), "b": np.ones(2)}, 1)) == 0


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        (Gaussian({"w": np.zeros(3)}, 1.0), "head"),
        (Gaussian({"w": np.zeros(1), "head": np.zeros(2)}, 1.0), "shape"),
        (Gaussian({"w": np.zeros(3), "head": np.zeros(2)}, 0.0), "above 0"),
        (Gaussian({"w": np.full(3, np.nan), "head": np.zeros(2)}, 1.0), "not finite"),
    ],
)
def test_mismatches_are_named(prior, cause):
    with pytest.raises(InputError, match=cause):
        gaussian_kl(Gaussian({"w": np.zeros(3), "head": np.zeros(2)}, 1.0), prior)


def test_a_prior_that_was_trained_in_place_is_refused():
    weights = np.zeros((2, 3))
    prior = Gaussian({"w": weights}, 1.0)
    weights += 5
    with pytest.raises(InputError, match="Copy the prior"):
        gaussian_kl(Gaussian({"w": weights[:]}, 1.0), prior)
