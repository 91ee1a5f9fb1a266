"""The sum of each example's squared gradient, for the kernel of a pooled convolution.

Images are (height, width, batch, channels). `pulled` is the gradient of the pooled outputs.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.models.convolution import FEW_CHANNELS, stretches, window_places
from jaxcl.models.pooling import unpooled

EXAMPLES_IN_CACHE = 4
MOST_WINDOWS_UNROLLED = 36


def kernel_squares(
    x: jax.Array, kernel: jax.Array, winners: jax.Array, pulled: jax.Array
) -> jax.Array:
    is_small = pulled.shape[0] * pulled.shape[1] <= MOST_WINDOWS_UNROLLED
    way = _at_the_winners if is_small and x.shape[3] > FEW_CHANNELS else _by_products
    given = x, kernel.shape[:2], winners, pulled
    return lax.platform_dependent(cpu=lambda: way(*given), default=lambda: _at_once(*given))


def _at_once(
    x: jax.Array, window: tuple[int, ...], winners: jax.Array, pulled: jax.Array
) -> jax.Array:
    slopes = unpooled(pulled, winners)
    places = window_places(x.shape[1], window, slopes.shape[:2])
    windows, slopes = (a.reshape(-1, *a.shape[2:]) for a in (x, slopes))
    gradients = jnp.einsum("wpbi,pbo->bwio", windows[places], slopes)
    return (gradients**2).sum(0).reshape(*window, *gradients.shape[2:])


def _at_the_winners(
    x: jax.Array, window: tuple[int, ...], winners: jax.Array, pulled: jax.Array
) -> jax.Array:
    """Only a window's winner has a gradient, so this does a quarter of a product's work."""
    (_, width, batch, inputs), (rows, columns, _, outputs) = x.shape, pulled.shape
    tops = 2 * jnp.arange(rows)[:, None, None, None] + winners // 2
    lefts = 2 * jnp.arange(columns)[None, :, None, None] + winners % 2

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add_example(total: jax.Array, example: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        image, corners, slopes = lax.optimization_barrier(example)

        def patch(corner: jax.Array) -> jax.Array:
            starts = (corner + width * jnp.arange(window[0])) * inputs
            return stretches(image, starts, window[1] * inputs)

        pairs = zip(slopes[..., None, None], corners, strict=True)
        return total + sum(slope * jax.vmap(patch)(corner) for slope, corner in pairs) ** 2, None

    by_example = (
        x.transpose(2, 0, 1, 3).reshape(batch, -1),
        *(a.reshape(-1, batch, outputs).swapaxes(0, 1) for a in (tops * width + lefts, pulled)),
    )
    zeros = jnp.zeros((outputs, window[0], window[1] * inputs), pulled.dtype)
    total = lax.scan(add_example, zeros, by_example)[0]
    return total.reshape(outputs, *window, inputs).transpose(1, 2, 3, 0)


def _by_products(
    x: jax.Array, window: tuple[int, ...], winners: jax.Array, pulled: jax.Array
) -> jax.Array:
    """A few examples at a time, whose gradients stay in the cache."""
    (_, width, batch, inputs), (rows, columns, _, outputs) = x.shape, pulled.shape
    places = window_places(width, window, (2 * rows, 2 * columns))
    # The barriers keep XLA from fusing all this into one very slow operation.
    count, barrier = EXAMPLES_IN_CACHE, lax.optimization_barrier
    padding = [(0, 0), (0, 0), (0, -batch % count), (0, 0)]
    padded = [jnp.pad(a, padding) for a in (x, pulled, winners)]

    def add_examples(total: jax.Array, first: jax.Array) -> tuple[jax.Array, None]:
        images, *pooled = (lax.dynamic_slice_in_dim(a, first, count, 2) for a in padded)
        slopes = unpooled(*pooled).transpose(2, 0, 1, 3).reshape(count, -1, outputs)
        planes = barrier(images.transpose(2, 3, 0, 1).reshape(count, inputs, -1))[..., places]
        gradients = barrier(planes.reshape(count, len(total), -1)) @ barrier(slopes)
        return total + sum(gradient**2 for gradient in barrier(gradients)), None

    zeros = jnp.zeros((inputs * len(places), outputs), pulled.dtype)
    total = lax.scan(add_examples, zeros, jnp.arange(0, batch, count))[0]
    return total.reshape(inputs, *window, outputs).transpose(1, 2, 0, 3)
