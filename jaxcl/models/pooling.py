"""A convolution with 2 × 2 max-pooling, for (height, width, batch, channels) images."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from jaxcl.models.convolution import (
    FEW_CHANNELS,
    convolve,
    stretches,
    transposed_matmul,
    window_places,
)
from jaxcl.models.native_convolution import native_convolution

Pooled = tuple[jax.Array, jax.Array]
"""Each window's largest value, and its place in the window, from 0 to 3 by rows."""

KEEP_WINNERS = jax.checkpoint_policies.save_only_these_names("winners")


def pooled_convolution(x: jax.Array, kernel: jax.Array) -> Pooled:
    """`max_pool(convolve(x, kernel))`, with no padding."""
    if x.shape[3] > FEW_CHANNELS:
        return max_pool(convolve(x, kernel))
    return lax.platform_dependent(
        x, kernel, cpu=_by_rows, default=lambda *both: max_pool(native_convolution(*both))
    )


def _by_rows(x: jax.Array, kernel: jax.Array) -> Pooled:
    (height, width, batch, inputs), (rows, columns, _, outputs) = x.shape, kernel.shape
    # Windows run on past the end of a row, so that what each weight reads is one stretch.
    planes = jnp.pad(x, [(0, 1), (0, 0), (0, 0), (0, 0)]).transpose(3, 0, 1, 2).ravel()
    places = window_places(width, (rows, columns), (1, 1))
    starts = jnp.add.outer(
        batch * places, jnp.arange(0, len(planes), len(planes) // inputs)
    ).ravel()

    # From so few channels, storing the outputs takes longer than computing them. A row at a time,
    # they never leave the cache.
    @functools.partial(jax.checkpoint, prevent_cse=False, policy=KEEP_WINNERS)
    def pooled_row(top: jax.Array) -> Pooled:
        copies = stretches(planes, starts + top * width * batch, 2 * width * batch)
        product = transposed_matmul(copies, kernel.reshape(-1, outputs))
        largest, winners = max_pool(product.reshape(2, width, batch, -1)[:, : width - columns + 1])
        return largest[0], winners[0]

    return lax.map(pooled_row, jnp.arange(0, height - rows, 2))


def max_pool(x: jax.Array) -> Pooled:
    """Drops an odd last row or column. A tie sends the gradient to the first, as PyTorch does."""
    height, width = x.shape[0] // 2, x.shape[1] // 2
    windows = x[: 2 * height, : 2 * width].reshape(height, 2, width, 2, *x.shape[2:])
    return _largest(windows), _forward(lax.stop_gradient(windows))[1]


def unpooled(values: jax.Array, winners: jax.Array) -> jax.Array:
    """Each value in its winner's place, among zeros: the transpose of pooling."""
    windows = jnp.where(_is_winner(winners), values[:, None, :, None], 0)
    return windows.reshape(2 * len(values), -1, *values.shape[2:])


def _is_winner(winners: jax.Array) -> jax.Array:
    return winners[:, None, :, None] == jnp.arange(4, dtype=jnp.int8).reshape(1, 2, 1, 2, 1, 1)


def _forward(windows: jax.Array) -> Pooled:
    a, b, c, d = (windows[:, i, :, j] for i in (0, 1) for j in (0, 1))
    largest = jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
    winners = jnp.full(largest.shape, 3, jnp.int8)
    for place, values in ((2, c), (1, b), (0, a)):
        winners = jnp.where(values == largest, np.int8(place), winners)
    return largest, checkpoint_name(winners, "winners")


# Keeping one byte per window for the backward pass spares it a second read of the input. The
# function must have the right slope without the rule too, which a second derivative can lose.
@jax.custom_jvp
def _largest(windows: jax.Array) -> jax.Array:
    return _forward(windows)[0]


@_largest.defjvp
def _slope(windows: tuple[jax.Array], slopes: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    largest, winners = _forward(*windows)
    return largest, jnp.where(_is_winner(winners), *slopes, 0).sum((1, 3))
