"""Random changes to training inputs that keep their labels."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl import prng
from jaxcl.errors import InputError
from jaxcl.models.inputs import require_one_array, with_pixels_scaled
from jaxcl.types import Key, Numeric, Spec, Tree

BYTE = 256


def augmented(
    key: Key, x: Tree, crop: int, flip: bool, own: Callable[[Key, Tree], Tree] | None
) -> Tree:
    """Inputs cropped, flipped, and then changed by the user's `own` function, in their own type."""
    crop_key, flip_key, own_key = prng.split(key, 3)
    x = shift_images(crop_key, x, crop, "crop") if crop else x
    x = flip_images(flip_key, x) if flip else x
    if own is None:
        return x
    changed = own(own_key, with_pixels_scaled(x))
    before, after = jax.tree.map(jnp.shape, (x, changed))
    if after != before:
        raise InputError(f"augment must keep the shape {before}, but gave {after}.")

    def stored(old: jax.Array, new: jax.Array) -> jax.Array:
        new = jnp.round(255 * new).clip(0, 255) if old.dtype == jnp.uint8 else new
        return new.astype(old.dtype)

    return jax.tree.map(stored, x, changed)


def require_movable(spec: Spec, option: str) -> None:
    """Refuses to move pixels away from their own labels."""
    x, y, _ = jax.eval_shape(spec.padding)
    require_one_array(x, f"`{option}`")
    if any(leaf.shape[1:2] == x.shape[1:2] for leaf in jax.tree.leaves(y)):
        raise InputError(
            f"`{option}` would move the inputs, but not their positions' labels. Drop it."
        )


def _require_images(x: jax.Array, option: str) -> None:
    if x.ndim < 3:
        raise InputError(f"{option} needs images, not inputs of shape {x.shape[1:]}. Drop it.")


def flip_images(key: Key, x: jax.Array) -> jax.Array:
    _require_images(x, "flip")
    mirrored = jax.random.bernoulli(key, shape=(len(x), *[1] * (x.ndim - 1)))
    return jnp.where(mirrored, x[:, :, ::-1], x)


def shift_images(key: Key, x: jax.Array, pixels: int, option: str = "shift") -> jax.Array:
    """Moves each image by up to `pixels` along each axis, and fills the gap with zeros."""
    _require_images(x, option)
    padded = jnp.pad(x, [(0, 0), *[(pixels, pixels)] * 2, *[(0, 0)] * (x.ndim - 3)])

    def crop(image: jax.Array, corner: jax.Array) -> jax.Array:
        return lax.dynamic_slice(
            image, (*corner, *[jnp.zeros_like(corner[0])] * (x.ndim - 3)), x.shape[1:]
        )

    return jax.vmap(crop)(padded, jax.random.randint(key, (len(x), 2), 0, 2 * pixels + 1))


def drop_inputs(key: Key, x: jax.Array, rate: Numeric) -> jax.Array:
    """Zeroes each value with chance `rate`, in 256ths, and scales the rest to keep the mean."""
    # Random bits are most of the cost, so each word serves four values.
    words = jax.random.bits(key, (-(-x.size // 4),), jnp.uint32)
    draws = lax.bitcast_convert_type(words, jnp.uint8).ravel()[: x.size].reshape(x.shape)
    dropped = jnp.floor(rate * BYTE)
    return jnp.where(draws >= dropped, x * BYTE / (BYTE - dropped), 0)
