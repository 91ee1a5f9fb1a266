"""XLA's own convolution, in a form whose gradient cuDNN takes under `vmap` over kernels too."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxcl.types import Tree

LAYOUT = lax.conv_dimension_numbers((1,) * 4, (1,) * 4, ("HWNC", "HWIO", "HWNC"))


def native_convolution(
    x: jax.Array, kernel: jax.Array, strides: Tree = (1, 1), pads: Tree = "VALID"
) -> jax.Array:
    """For (height, width, batch, channels) images and an HWIO kernel."""
    options = {"window_strides": strides, "padding": pads, "dimension_numbers": LAYOUT}
    dtype = jnp.result_type(x, kernel)
    return with_grouped_slope(x.astype(dtype), kernel.astype(dtype), **options)


def with_grouped_slope(x: jax.Array, kernel: jax.Array, **options: Any) -> jax.Array:
    """`lax.conv_general_dilated` without groups, and with its `ConvDimensionNumbers`.

    Under `vmap`, XLA takes a plain kernel's gradient for a forward convolution whose window is a
    whole image. It still knows that of a grouped one, so here each half of a batch is a group.
    """
    return _convolution(functools.partial(lax.conv_general_dilated, **options), x, kernel)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _convolution(plain: Callable[..., jax.Array], x: jax.Array, kernel: jax.Array) -> jax.Array:
    return plain(x, kernel)


@functools.partial(_convolution.defjvp, symbolic_zeros=True)
def _slope(plain: Any, primals: Tree, changes: Tree) -> tuple[jax.Array, jax.Array]:
    (x, kernel), (moved, turned) = primals, changes
    terms = [] if isinstance(moved, SymbolicZero) else [plain(moved, kernel)]
    terms += [] if isinstance(turned, SymbolicZero) else [_in_halves(plain, x, turned)]
    return _convolution(plain, x, kernel), functools.reduce(jnp.add, terms)


def _in_halves(plain: Any, x: jax.Array, kernel: jax.Array) -> jax.Array:
    of_x, of_kernel, of_result = plain.keywords["dimension_numbers"]
    rows = x.shape[of_x[0]]
    x = jnp.pad(x, [(0, rows % 2 * (axis == of_x[0])) for axis in range(x.ndim)])
    halves = jnp.concatenate(jnp.split(x, 2, of_x[0]), of_x[1])
    both = plain(halves, jnp.concatenate([kernel, kernel], of_kernel[0]), feature_group_count=2)
    result = jnp.concatenate(jnp.split(both, 2, of_result[1]), of_result[0])
    return lax.slice_in_dim(result, 0, rows, axis=of_result[0])
