"""Convolution as matrix products, since XLA's own is very slow inside a scan on a CPU.

Images are held as (height, width, batch, channels), so that slicing out a window, or
transforming over positions, needs no transposition.
"""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxcl.models.native_convolution import native_convolution
from jaxcl.models.transforms import spectral_convolution, winograd_convolution
from jaxcl.types import Tree

# The transforms are dense matrices with about 1.5 × positions² entries.
MAX_SPECTRAL_POSITIONS = 1024
# Building patches, and scattering their gradient, takes about as long as multiplying them.
PATCH_OVERHEAD = 2
# Smaller images waste most of a tile, and larger ones have so many tiles that they compile slowly.
WINOGRAD_SIDES = range(12, 33)
WINOGRAD_CHANNELS = 16
FEW_CHANNELS = 4


def conv2d(x: jax.Array, kernel: jax.Array, stride: int = 1, padding: str | int = 0) -> jax.Array:
    """`lax.conv_general_dilated` for NHWC images and an HWIO kernel, and fast on a CPU.

    `padding` is `"SAME"`, `"VALID"`, or the number of zeros on every side.
    """
    return convolve(x.transpose(1, 2, 0, 3), kernel, stride, padding).transpose(2, 0, 1, 3)


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1, padding: str | int = 0) -> jax.Array:
    """`conv2d` in this module's layout."""
    chex.assert_rank([x, kernel], 4)
    chex.assert_axis_dimension(kernel, 2, x.shape[3])
    strides = stride, stride
    if isinstance(padding, str):
        pads = lax.padtype_to_pads(x.shape[:2], kernel.shape[:2], strides, padding)
    else:
        pads = [(padding, padding)] * 2
    on_a_cpu = functools.partial(convolution_by_products, stride=stride, pads=pads)
    native = functools.partial(native_convolution, strides=strides, pads=pads)
    return lax.platform_dependent(x, kernel, cpu=on_a_cpu, default=native)


def convolution_by_products(
    x: jax.Array, kernel: jax.Array, stride: int = 1, pads: Tree = ((0, 0), (0, 0))
) -> jax.Array:
    """`convolve`, as a CPU does it."""
    x = jnp.pad(x, [*pads, (0, 0), (0, 0)])
    if stride == 1 and _suits_winograd(x.shape, kernel.shape):
        return winograd_convolution(x, kernel)
    if stride == 1 and _spectral_is_cheaper(x.shape, kernel.shape):
        return spectral_convolution(x, kernel)
    return patch_convolution(x, kernel, stride)


def shifts(x: jax.Array, window: tuple[int, ...], stride: int = 1) -> list[jax.Array]:
    """For each place in the window, the pixels that it reads."""
    rows, columns = x.shape[0] - window[0] + 1, x.shape[1] - window[1] + 1
    tops = [lax.slice_in_dim(x, i, i + rows, stride) for i in range(window[0])]
    return [lax.slice_in_dim(t, j, j + columns, stride, 1) for t in tops for j in range(window[1])]


def patches(x: jax.Array, window: tuple[int, ...], stride: int = 1) -> jax.Array:
    """Every window of `x`, laid out along the channels."""
    return jnp.concatenate(shifts(x, window, stride), axis=-1)


def window_places(
    width: int, window: tuple[int, ...], outputs: tuple[int, ...], stride: int = 1
) -> jax.Array:
    """For each place in the window and each output, which pixel it reads, counting by rows."""

    def grid(shape: tuple[int, ...]) -> jax.Array:
        return jnp.add.outer(width * jnp.arange(shape[0]), jnp.arange(shape[1])).ravel()

    return jnp.add.outer(grid(window), stride * grid(outputs))


def patch_convolution(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    (_, width, batch, inputs), window = x.shape, kernel.shape[:2]
    sides = tuple((x.shape[axis] - window[axis]) // stride + 1 for axis in (0, 1))
    matrix = kernel.reshape(-1, kernel.shape[3])
    if inputs > FEW_CHANNELS:
        windows = patches(x, window, stride).reshape(-1, len(matrix))
        return (windows @ matrix).reshape(*sides, batch, -1)
    # XLA copies a few channels one short piece at a time, so whole batches are copied instead.
    places = jnp.add.outer(window_places(width, window, sides, stride) * inputs, jnp.arange(inputs))
    copies = x.mT.reshape(-1, batch)[places.mT.ravel()]
    return transposed_matmul(copies.reshape(len(matrix), -1), matrix).reshape(*sides, batch, -1)


@jax.custom_jvp
def transposed_matmul(planes: jax.Array, matrix: jax.Array) -> jax.Array:
    """`planes.T @ matrix`. XLA's fast kernels take no transposed left factor, so it is copied."""
    return lax.optimization_barrier(planes.T) @ matrix


@functools.partial(transposed_matmul.defjvp, symbolic_zeros=True)
def _slope(primals: Tree, changes: Tree) -> tuple[jax.Array, jax.Array]:
    """The matrix's gradient takes the planes as they are."""
    terms = [
        jnp.einsum("kn,ko->no", *primals[:place], change, *primals[place + 1 :])
        for place, change in enumerate(changes)
        if not isinstance(change, SymbolicZero)
    ]
    return transposed_matmul(*primals), functools.reduce(jnp.add, terms)


def stretches(values: jax.Array, starts: jax.Array, length: int) -> jax.Array:
    """A row of `length` consecutive values from each start, which XLA copies at full speed."""
    return jax.vmap(
        lambda start: lax.dynamic_slice_in_dim(values, start, length, allow_negative_indices=False)
    )(starts)


def _suits_winograd(image: tuple[int, ...], kernel: tuple[int, ...]) -> bool:
    sides_fit = all(side in WINOGRAD_SIDES for side in image[:2])
    return kernel[:2] in ((3, 3), (5, 5)) and sides_fit and kernel[2] >= WINOGRAD_CHANNELS


def _spectral_is_cheaper(image: tuple[int, ...], kernel: tuple[int, ...]) -> bool:
    (height, width, _, inputs), (rows, columns, _, outputs) = image, kernel
    positions, results = height * width, (height - rows + 1) * (width - columns + 1)
    spectral = 1.5 * positions * (positions * inputs + inputs * outputs + results * outputs)
    spectral += 1.5 * positions * inputs * outputs  # the kernel's transform, shared by a batch
    direct = PATCH_OVERHEAD * results * rows * columns * inputs * outputs
    return positions <= MAX_SPECTRAL_POSITIONS and spectral < direct
