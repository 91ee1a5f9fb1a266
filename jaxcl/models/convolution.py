"""Convolution as matrix products, since XLA's own is very slow inside a scan on a CPU.

Images are held as (height, width, batch, channels), so that slicing out a window, or
transforming over positions, needs no transposition.
"""

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.models.transforms import spectral_convolution, winograd_convolution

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
    if jax.default_backend() != "cpu":
        layout = "HWNC", "HWIO", "HWNC"
        return lax.conv_general_dilated(x, kernel, strides, pads, dimension_numbers=layout)
    x = jnp.pad(x, [*pads, (0, 0), (0, 0)])
    if stride == 1 and _suits_winograd(x.shape, kernel.shape):
        return winograd_convolution(x, kernel)
    if stride == 1 and _spectral_is_cheaper(x.shape, kernel.shape):
        return spectral_convolution(x, kernel)
    return patch_convolution(x, kernel, stride)


def patches(x: jax.Array, window: tuple[int, ...], stride: int = 1) -> jax.Array:
    """Every window of `x`, laid out along the channels."""
    rows, columns = x.shape[0] - window[0] + 1, x.shape[1] - window[1] + 1

    def shifted(x: jax.Array, axis: int) -> list[jax.Array]:
        tops = [lax.slice_in_dim(x, i, i + rows, stride, axis) for i in range(window[0])]
        lefts = range(window[1])
        return [lax.slice_in_dim(t, j, j + columns, stride, axis + 1) for t in tops for j in lefts]

    if x.shape[3] > FEW_CHANNELS or jax.default_backend() != "cpu":
        return jnp.concatenate(shifted(x, 0), axis=-1)
    # XLA joins along the last axis one short piece at a time, so whole planes are joined and
    # then transposed. The barriers keep it from undoing that.
    barrier = lax.optimization_barrier
    planes = jnp.concatenate(shifted(barrier(x.transpose(3, 0, 1, 2)), 1))
    return barrier(barrier(planes.reshape(len(planes), -1)).T).reshape(*planes.shape[1:], -1)


def patch_convolution(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    windows = patches(x, kernel.shape[:2], stride)
    product = windows.reshape(-1, windows.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return product.reshape(*windows.shape[:3], -1)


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
