import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcl import models
from jaxcl.models.adapters.convolutions import with_fast_convolutions
from jaxcl.types import Spec, TaskInfo
from tests.models.test_convolution import assert_same_function, normal
from tests.platforms import other_branches

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU's are replaced")

NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


def is_native(function, *arguments):
    return "stablehlo.convolution" in jax.jit(function).lower(*arguments).as_text()


def replaced(function):
    return lambda *arguments: with_fast_convolutions(lambda: function(*arguments))


@pytest.mark.parametrize(
    ("image", "kernel", "layout", "strides", "padding", "options"),
    [
        ((2, 6, 7, 5), (4, 6, 3, 2), NCHW, (1, 1), "SAME", {}),
        ((2, 9, 8, 3), (3, 3, 3, 4), NHWC, (2, 3), [(2, -1), (0, 1)], {"rhs_dilation": (2, 1)}),
        ((2, 4, 3, 2), (2, 3, 2, 3), NHWC, (1, 1), [(1, 1), (2, 2)], {"lhs_dilation": (2, 3)}),
        ((2, 6, 5, 3), (3, 2, 1, 6), NHWC, (2, 2), "SAME", {"feature_group_count": 3}),
        ((2, 4, 5, 5), (6, 2, 2, 2), NCHW, (1, 1), "VALID", {"feature_group_count": 2}),
        ((2, 11, 3), (4, 3, 5), ("NWC", "WIO", "CWN"), (2,), "SAME", {}),
    ],
)
def test_a_replaced_convolution_has_the_same_value_and_gradient(
    image, kernel, layout, strides, padding, options
):
    options = options | {"window_strides": strides, "padding": padding}
    native = functools.partial(lax.conv_general_dilated, dimension_numbers=layout, **options)
    arguments = normal(*image), normal(*kernel)
    assert not is_native(replaced(native), *arguments)
    assert_same_function(replaced(native), native, *arguments)
    with other_branches():
        assert is_native(replaced(native), *arguments)
        assert_same_function(replaced(native), native, *arguments)


def convolved(x, kernel):
    return jax.nn.relu(lax.conv(x, kernel, (1, 1), "SAME"))


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint])
def test_a_model_has_none_of_xlas_convolutions_left(wrap):
    def apply(kernel, x):
        return wrap(convolved)(x, kernel).sum((2, 3))

    model = models.from_functions(lambda key, x: jnp.asarray(normal(4, 2, 3, 3)), apply)
    weights, x = model.init(jax.random.key(0), Spec((2, 5, 5), 4)), normal(3, 2, 5, 5)
    ours = functools.partial(model.apply, weights, TaskInfo(0, 0, np.ones(4, bool)))
    assert not is_native(ours, x)
    np.testing.assert_allclose(jax.jit(ours)(x), apply(weights.shared, x), rtol=1e-5)


def test_half_precision_keeps_its_type_and_its_accuracy():
    x, kernel = (jnp.asarray(normal(*s), jnp.bfloat16) for s in ((1, 16, 12, 12), (2, 16, 3, 3)))
    found, truth = jax.jit(replaced(convolved))(x, kernel), convolved(*map(np.float32, (x, kernel)))
    assert found.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(found), truth, rtol=2**-7, atol=1e-3)


def test_one_that_cannot_be_replaced_still_works_and_names_the_remedy():
    def looped(x, kernel):
        return lax.fori_loop(0, 2, lambda _, x: convolved(x, kernel), x)

    arguments = normal(1, 2, 4, 4), normal(2, 2, 3, 3)
    with pytest.warns(UserWarning, match="conv2d"):
        np.testing.assert_allclose(replaced(looped)(*arguments), looped(*arguments), rtol=1e-5)
