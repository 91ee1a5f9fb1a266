import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcl import InputError, models
from jaxcl.models import convolution
from jaxcl.models.pooling import max_pool
from jaxcl.types import Spec


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_same_function(ours, theirs, *arguments):
    def value_and_gradients(function):
        value, pullback = jax.vjp(function, *arguments)
        return value, *pullback(normal(*value.shape))

    results = (jax.jit(value_and_gradients, static_argnums=0)(f) for f in (ours, theirs))
    for found, truth in zip(*results, strict=True):
        np.testing.assert_allclose(found, truth, atol=2e-5 * abs(truth).max())


def native(x, kernel, stride=1, padding="VALID"):
    padding = padding if isinstance(padding, str) else [(padding, padding)] * 2
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, padding, None, None, layout, precision="highest"
    )


@pytest.mark.parametrize(
    ("image", "kernel", "stride", "padding"),
    [
        ((28, 28, 1), (5, 5, 1, 64), 1, "VALID"),
        ((12, 12, 64), (5, 5, 64, 64), 1, "VALID"),
        ((9, 7, 3), (3, 2, 3, 4), 1, "SAME"),
        ((9, 8, 3), (3, 3, 3, 4), 2, "SAME"),
        ((11, 11, 3), (7, 7, 3, 4), 2, 3),
        ((6, 6, 5), (1, 1, 5, 2), 2, 0),
    ],
)
def test_conv2d_equals_lax_in_value_and_gradient(image, kernel, stride, padding):
    with jax.default_matmul_precision("highest"):
        assert_same_function(
            lambda x, k: models.conv2d(x, k, stride, padding),
            lambda x, k: native(x, k, stride, padding),
            normal(3, *image),
            normal(*kernel),
        )


@pytest.mark.parametrize("size", [(6, 6), (7, 5), (5, 8), (3, 2)])
def test_the_spectral_form_on_odd_and_even_sizes(size):
    with jax.default_matmul_precision("highest"):
        assert_same_function(
            convolution.spectral_convolution,
            lambda x, k: native(x.transpose(2, 0, 1, 3), k).transpose(1, 2, 0, 3),
            normal(*size, 2, 3),
            normal(3, 2, 3, 4),
        )


def test_pooling_equals_reduce_window_even_with_ties():
    window = 2, 2, 1, 1
    assert_same_function(
        max_pool,
        lambda x: lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID"),
        normal(7, 6, 2, 3).round(),
    )


@pytest.mark.parametrize(
    ("shape", "weights"),
    [
        ((28, 28), (25 + 1) * 64 + (25 * 64 + 1) * 64 + (4 * 4 * 64 + 1) * 400 + 401 * 10),
        ((32, 32, 3), (27 + 1) * 64 + 2 * (9 * 64 + 1) * 64 + (2 * 2 * 64 + 1) * 800 + 801 * 10),
    ],
)
def test_the_cnns_have_the_papers_sizes(shape, weights):
    shapes = jax.eval_shape(lambda: models.cnn().init(jax.random.key(0), Spec(shape, 10)))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == weights


def test_the_cnn_refuses_small_images():
    with pytest.raises(InputError, match="at least 16 × 16"):
        models.cnn().init(jax.random.key(0), Spec((8, 8), 10))
