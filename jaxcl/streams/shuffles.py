"""Random orders as pure functions, for lists whose lengths may be traced."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcl import prng
from jaxcl.types import Key, Numeric

ROUNDS = 24


@jax.jit
def shuffled(key: Key, places: jax.Array, count: Numeric, *salts: Numeric) -> jax.Array:
    """Where `places` go under a random permutation of `range(count)`, one for each of the `salts`.

    It costs nothing for the places that are not asked for. This is the swap-or-not shuffle of
    Hoang, Morris and Rogaway (2012), with a hash that compiles quickly. It is always a permutation,
    but only nearly uniform, so it is for i.i.d. pools, in which every order is sound.
    """
    count, seed = jnp.asarray(count).astype(jnp.uint32), np.uint32(0)
    for word in (*jax.random.key_data(key), *salts):
        seed = prng.mixed(seed + jnp.asarray(word).astype(jnp.uint32))

    def swap_or_not(number: jax.Array, place: jax.Array) -> jax.Array:
        word = prng.mixed(seed + prng.GOLDEN * number.astype(jnp.uint32))
        pivot = lax.rem(word, count)
        partner = lax.select(pivot >= place, pivot - place, pivot + count - place)
        swaps = prng.mixed(prng.mixed(word) ^ lax.max(place, partner)) >= np.uint32(2**31)
        return lax.select(swaps, partner, place)

    # Under `shard_map`, the carry must vary over the same devices from the start.
    first = places.astype(jnp.uint32) + 0 * (seed + count)
    return lax.fori_loop(np.int32(0), np.int32(ROUNDS), swap_or_not, first).astype(jnp.int32)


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
