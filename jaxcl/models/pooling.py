"""2 × 2 max-pooling for (height, width, batch, channels) images."""

import jax
import jax.numpy as jnp


def max_pool(x: jax.Array) -> jax.Array:
    """Drops an odd last row or column. A tie sends the gradient to the first, as PyTorch does."""
    height, width = x.shape[0] // 2, x.shape[1] // 2
    return _largest(x[: 2 * height, : 2 * width].reshape(height, 2, width, 2, *x.shape[2:]))


# Keeping one byte per window for the backward pass spares it a second read of the input.
@jax.custom_jvp
def _largest(windows: jax.Array) -> jax.Array:
    return _forward(windows)[0]


def _forward(windows: jax.Array) -> tuple[jax.Array, jax.Array]:
    a, b, c, d = (windows[:, i, :, j] for i in (0, 1) for j in (0, 1))
    largest = jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
    winner = jnp.where(a == largest, 0, jnp.where(b == largest, 1, jnp.where(c == largest, 2, 3)))
    return largest, winner.astype(jnp.int8)


@_largest.defjvp
def _slope(windows: tuple[jax.Array], slopes: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    largest, winner = _forward(*windows)
    places = jnp.arange(4, dtype=jnp.int8).reshape(1, 2, 1, 2, 1, 1)
    return largest, jnp.where(winner[:, None, :, None] == places, *slopes, 0).sum((1, 3))
