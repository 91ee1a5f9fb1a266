"""Random changes to training inputs that keep their labels."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.errors import InputError
from jaxcl.types import Key, Numeric

BYTE = 256


def shift_images(key: Key, x: jax.Array, pixels: int) -> jax.Array:
    """Moves each image by up to `pixels` along each axis, and fills the gap with zeros."""
    if x.ndim < 3:
        raise InputError(f"shift needs images, not inputs of shape {x.shape[1:]}. Drop it.")
    padded = jnp.pad(x, [(0, 0), *[(pixels, pixels)] * 2, *[(0, 0)] * (x.ndim - 3)])

    def crop(image: jax.Array, corner: jax.Array) -> jax.Array:
        return lax.dynamic_slice(image, (*corner, *[0] * (x.ndim - 3)), x.shape[1:])

    return jax.vmap(crop)(padded, jax.random.randint(key, (len(x), 2), 0, 2 * pixels + 1))


def drop_inputs(key: Key, x: jax.Array, rate: Numeric) -> jax.Array:
    """Zeroes each value with chance `rate`, in 256ths, and scales the rest to keep the mean."""
    # Random bits are most of the cost, so each word serves four values.
    words = jax.random.bits(key, (-(-x.size // 4),), jnp.uint32)
    draws = lax.bitcast_convert_type(words, jnp.uint8).ravel()[: x.size].reshape(x.shape)
    dropped = jnp.floor(rate * BYTE)
    return jnp.where(draws >= dropped, x * BYTE / (BYTE - dropped), 0)
