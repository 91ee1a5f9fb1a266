"""Random orders as pure functions, for lists whose lengths may be traced."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcl import prng
from jaxcl.types import Key, Numeric

ROUNDS = 24


def shuffled(key: Key, places: jax.Array, count: Numeric, salt: Numeric = 0) -> jax.Array:
    """Where `places` go under a random permutation of `range(count)`, one for each `salt`.

    It costs nothing for the places that are not asked for. This is the swap-or-not shuffle of
    Hoang, Morris and Rogaway (2012). It is always a permutation, but only nearly uniform, so it is
    for i.i.d. pools, in which every order is sound.
    """
    words = jax.random.bits(prng.unrolled(key), (ROUNDS, 2), jnp.uint32)
    count, salt = (
        jnp.asarray(count).astype(jnp.uint32),
        _mixed(jnp.asarray(salt).astype(jnp.uint32)),
    )

    def swap_or_not(place: jax.Array, words: jax.Array) -> tuple[jax.Array, None]:
        pivot = lax.rem(_mixed(words[0] ^ salt), count)
        partner = jnp.where(pivot >= place, pivot, pivot + count) - place
        swaps = _mixed(_mixed(words[1] ^ salt) ^ jnp.maximum(place, partner)) >> 31
        return jnp.where(swaps == 1, partner, place), None

    # Under `shard_map`, the carry must vary over the same devices from the start.
    first = places.astype(jnp.uint32) + 0 * (words[0, 0] + count + salt)
    return lax.scan(swap_or_not, first, words)[0].astype(jnp.int32)


def uniform_order(key: Key, count: Numeric, width: int) -> jax.Array:
    """A uniform permutation of `range(count)`, and then the rest of `range(width)`.

    It is for where a bound rests on the subset being uniform. It does not depend on `width`.
    """
    places = jnp.arange(width, dtype=jnp.int32)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(prng.unrolled(key), places)
    ranks = jax.vmap(lambda key: jax.random.bits(key, (2,), jnp.uint32))(keys)
    return lax.sort((places >= count, ranks[:, 0], ranks[:, 1], places), num_keys=3)[-1]


def earlier_alike(labels: jax.Array) -> jax.Array:
    """For each entry, how many before it have the same label."""
    order, places = jnp.argsort(labels, stable=True), jnp.arange(len(labels))
    is_first = labels[order] != jnp.roll(labels[order], 1)
    return jnp.zeros_like(places).at[order].set(places - lax.cummax(jnp.where(is_first, places, 0)))


def _mixed(word: jax.Array) -> jax.Array:
    """MurmurHash3's last step."""
    word = (word ^ word >> 16) * np.uint32(0x85EBCA6B)
    word = (word ^ word >> 13) * np.uint32(0xC2B2AE35)
    return word ^ word >> 16
