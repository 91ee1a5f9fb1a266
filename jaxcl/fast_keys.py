"""Philox keys that also work in a program on several devices.

On a CPU, Philox makes noise several times faster than JAX's default generator. JAX's own Philox
takes the high word of a product with `lax.mulhi`, which before jax 0.12 fails to compile in any
sharded program. There, with several devices, this one widens the factors instead. It gives the
same bits, more slowly.

The generator is Philox4x32-10 of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl

JAXS_OWN_SHARDS = jax.__version_info__ >= (0, 12)
ROUNDS = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (np.uint32(0x9E3779B9), np.uint32(0xBB67AE85))

Words = tuple[jax.Array, ...]


def fast_key(words: jax.Array) -> jax.Array:
    """Keys from uint32 words of shape (..., 2), with the bits of JAX's `philox4x32` keys."""
    needs_ours = jax.device_count() > 1 and not JAXS_OWN_SHARDS
    return jax.random.wrap_key_data(words, impl=_PHILOX if needs_ours else "philox4x32")


def _product(multiplier: int, word: jax.Array) -> Words:
    """The high and the low word."""
    with jax.enable_x64(True):
        high = (word.astype(np.uint64) * np.uint64(multiplier) >> np.uint64(32)).astype(np.uint32)
    return high, word * np.uint32(multiplier)


def philox(key: jax.Array, position: int, counts: jax.Array) -> Words:
    """The four output words, for a counter with `counts` at `position` and zeros elsewhere."""
    a, b, c, d = (counts if index == position else jnp.zeros_like(counts) for index in range(4))
    first, second = key[0], key[1]
    for _ in range(ROUNDS):
        (a_high, a_low), (c_high, c_low) = _product(MULTIPLIERS[0], a), _product(MULTIPLIERS[1], c)
        a, b, c, d = c_high ^ b ^ first, c_low, a_high ^ d ^ second, a_low
        first, second = first + KEY_STEPS[0], second + KEY_STEPS[1]
    return a, b, c, d


def counters(shape: tuple[int, ...]) -> jax.Array:
    if math.prod(shape) > 2**32:
        raise NotImplementedError("this key gives at most 2³² numbers at once.")
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _seed(seed: jax.Array) -> jax.Array:
    return jax.random.key_data(jax.random.key(seed, impl="philox4x32"))


@jax.jit
def _fold_in(key: jax.Array, data: jax.Array) -> jax.Array:
    return jnp.stack(philox(key, 3, jnp.asarray(data, np.uint32))[:2], axis=-1)


def _split(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _fold_in(key, counters(shape))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _random_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    a, b, c, d = philox(key, 1, counters(shape))
    if width == 64:
        return a.astype(np.uint64) << 32 | b.astype(np.uint64)
    return (a ^ b ^ c ^ d).astype(f"uint{width}")


_PHILOX = define_prng_impl(
    key_shape=(2,),
    seed=_seed,
    split=_split,
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="jaxcl_philox4x32",
    tag="jaxcl_philox",
)
