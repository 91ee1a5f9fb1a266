"""JAX's default keys, bit for bit, in a form that a CPU compiles four times faster.

There, JAX makes each hash a loop of about eight kernels. Here it is one kernel. The generator is
Threefry2x32-20 of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl

from jaxcl.types import Key, Numeric

DEFAULT = "threefry2x32"
ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
PARITY = np.uint32(0x1BD11BDA)


def unrolled(key: Key) -> Key:
    """A key with the same draws. Keep it from users' code, since `random.poisson` refuses it."""
    is_default = jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and (
        jax.random.key_impl(key) == DEFAULT and jax.config.values["jax_threefry_partitionable"]
    )
    if not is_default or jax.default_backend() != "cpu":
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_UNROLLED)


def fold_in(key: Key, data: Numeric) -> Key:
    """`jax.random.fold_in`."""
    return _like(key, jax.random.fold_in(unrolled(key), data))


def split(key: Key, count: int = 2) -> Key:
    """`jax.random.split`."""
    return _like(key, jax.random.split(unrolled(key), count))


def _like(original: Key, key: Key) -> Key:
    if key.dtype == original.dtype:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=DEFAULT)


def _hash(key: jax.Array, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    schedule = key[0], key[1], key[0] ^ key[1] ^ PARITY
    a, b = key[0], counts + key[1]
    for turn in range(5):
        for left in ROTATIONS[turn % 2]:
            a = lax.add(a, b)
            b = lax.bitwise_xor(a, _rotated(b, left))
        a, b = a + schedule[(turn + 1) % 3], b + schedule[(turn + 2) % 3] + np.uint32(turn + 1)
    return a, b


def _rotated(word: jax.Array, left: int) -> jax.Array:
    wrapped = lax.shift_right_logical(word, np.uint32(32 - left))
    return lax.bitwise_or(lax.shift_left(word, np.uint32(left)), wrapped)


@jax.jit
def _hashed_key(key: jax.Array, counts: jax.Array) -> jax.Array:
    # Without the barrier, XLA would compile this hash again inside each kernel that uses the key.
    return lax.optimization_barrier(jnp.stack(_hash(key, counts), axis=-1))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _random_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    a, b = _hash(key, counters(shape))
    if width == 64:
        return a.astype(np.uint64) << 32 | b.astype(np.uint64)
    return lax.optimization_barrier((a ^ b).astype(f"uint{width}"))


_UNROLLED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl=DEFAULT)),
    split=lambda key, shape: _hashed_key(key, counters(shape)),
    random_bits=_random_bits,
    fold_in=lambda key, data: _hashed_key(key, jnp.asarray(data, np.uint32)),
    name="jaxcl_threefry2x32",
    tag="jaxcl_fry",
)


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
def _philox_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    a, b, c, d = philox(key, 1, counters(shape))
    if width == 64:
        return a.astype(np.uint64) << 32 | b.astype(np.uint64)
    return (a ^ b ^ c ^ d).astype(f"uint{width}")


_PHILOX = define_prng_impl(
    key_shape=(2,),
    seed=_seed,
    split=_split,
    random_bits=_philox_bits,
    fold_in=_fold_in,
    name="jaxcl_philox4x32",
    tag="jaxcl_philox",
)
