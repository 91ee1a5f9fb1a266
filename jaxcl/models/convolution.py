"""Convolution as matrix products, since XLA's own is very slow inside a scan on a CPU.

Images are held as (height, width, batch, channels), so that slicing out a window, or
transforming over positions, needs no transposition.
"""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# The transforms are dense matrices with about 1.5 × positions² entries.
MAX_SPECTRAL_POSITIONS = 1024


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
    if stride == 1 and _spectral_is_cheaper(x.shape, kernel.shape):
        return spectral_convolution(x, kernel)
    return patch_convolution(x, kernel, stride)


def patches(x: jax.Array, window: tuple[int, ...], stride: int = 1) -> jax.Array:
    """Every window of `x`, laid out along the channels."""
    rows, columns = x.shape[0] - window[0] + 1, x.shape[1] - window[1] + 1
    slices = [
        lax.slice(x, (i, j, 0, 0), (i + rows, j + columns, *x.shape[2:]), (stride, stride, 1, 1))
        for i, j in np.ndindex(*window)
    ]
    return jnp.concatenate(slices, axis=-1)


def patch_convolution(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    windows = patches(x, kernel.shape[:2], stride)
    product = windows.reshape(-1, windows.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return product.reshape(*windows.shape[:3], -1)


def spectral_convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """By the convolution theorem: transform both, mix channels at each frequency, invert."""
    height, width, batch, inputs = x.shape
    rows, columns, _, outputs = kernel.shape
    matrices = _fourier_matrices(height, width, rows, columns)
    of_image, of_kernel, inverse = (matrix.astype(x.dtype) for matrix in matrices)
    spectrum = (of_image @ x.reshape(height * width, -1)).reshape(-1, batch, inputs)
    response = (of_kernel @ kernel.reshape(rows * columns, -1)).reshape(-1, inputs, outputs)
    result = inverse @ (spectrum @ response).reshape(-1, batch * outputs)
    return result.reshape(height - rows + 1, width - columns + 1, batch, outputs)


def _spectral_is_cheaper(image: tuple[int, ...], kernel: tuple[int, ...]) -> bool:
    (height, width, _, inputs), (rows, columns, _, outputs) = image, kernel
    positions, results = height * width, (height - rows + 1) * (width - columns + 1)
    spectral = 1.5 * positions * (positions * inputs + inputs * outputs + results * outputs)
    direct = results * rows * columns * inputs * outputs
    return positions <= MAX_SPECTRAL_POSITIONS and spectral < direct


@functools.cache
def _fourier_matrices(height: int, width: int, rows: int, columns: int) -> tuple[np.ndarray, ...]:
    """Real matrices for the image's transform, the kernel's, and the inverse.

    A real image needs one frequency of each conjugate pair, and Gauss's trick does each complex
    product with three real ones. The circular wrap-around falls outside the valid outputs.
    """
    of_image, of_kernel, inverse = [], [], []
    for u, v in np.ndindex(height, width):
        conjugate = -u % height, -v % width
        if conjugate < (u, v):
            continue
        turns = u * np.arange(height)[:, None] / height + v * np.arange(width) / width
        wave = np.exp(2j * np.pi * turns)
        image = wave.conj().ravel()
        kernel = wave[:rows, :columns].ravel()
        back = wave[: height - rows + 1, : width - columns + 1].ravel() / (height * width)
        if conjugate == (u, v):
            of_image += [image.real]
            of_kernel += [kernel.real]
            inverse += [back.real]
        else:
            of_image += [image.real + image.imag, image.real, image.imag]
            of_kernel += [kernel.real, kernel.imag - kernel.real, kernel.real + kernel.imag]
            inverse += [2 * (back.real - back.imag), -2 * back.imag, -2 * back.real]
    return np.array(of_image), np.array(of_kernel), np.array(inverse).T
