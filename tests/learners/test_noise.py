import jax
import numpy as np
from scipy.special import erfinv

from jaxcl.bounds.gaussian import gaussian_draw
from jaxcl.learners.noise import _inverse_erf, standard_noise
from jaxcl.prng import fast_key
from jaxcl.types import Gaussian


def test_the_inverse_of_erf_in_the_centre_and_the_tails():
    x = np.append(np.linspace(-0.999, 0.999, 2001), 1 - 2.0 ** -np.arange(10, 25)).astype("f4")
    np.testing.assert_allclose(_inverse_erf(x), erfinv(x.astype(float)), rtol=2e-5)


def test_the_noise_is_that_of_jaxs_own_normal():
    key, zeros = jax.random.key(3), {"a": np.zeros((50, 40), "f4"), "b": np.zeros(7, "f2")}
    keys = fast_key(jax.random.bits(key, (2, 2), np.uint32))
    truth = jax.vmap(lambda key: gaussian_draw(key, Gaussian(zeros, 1.0)))(keys)
    for name, found in standard_noise(key, 2, zeros).items():
        np.testing.assert_allclose(found, truth[name], rtol=1e-4)
