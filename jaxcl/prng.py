"""Random numbers that a CPU compiles or draws faster, as `benchmarks/generators.py` measures.

There, JAX makes each hash a loop of about eight kernels. Here it is one kernel, with the same bits.
The generators are those of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl

from jaxcl.types import Key, Numeric, Tree

DEFAULT = "threefry2x32"
ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
PARITY = np.uint32(0x1BD11BDA)
GOLDEN = np.uint32(0x9E3779B9)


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


def _counters(shape: tuple[int, ...]) -> jax.Array:
    if math.prod(shape) > 2**32:
        raise NotImplementedError("this key gives at most 2³² numbers at once.")
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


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
    a, b = _hash(key, _counters(shape))
    if width == 64:
        return a.astype(np.uint64) << 32 | b.astype(np.uint64)
    return lax.optimization_barrier((a ^ b).astype(f"uint{width}"))


_UNROLLED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl=DEFAULT)),
    split=lambda key, shape: _hashed_key(key, _counters(shape)),
    random_bits=_random_bits,
    fold_in=lambda key, data: _hashed_key(key, jnp.asarray(data, np.uint32)),
    name="jaxcl_threefry2x32",
    tag="jaxcl_fry",
)


# √2 erfinv(x) / x is within 1e-5 of this ratio of cubics in −log(1 − x²), a minimax fit up to 15.3.
NUMERATOR = (0.0080241579, 0.075656574, 0.42209262, 1.2533111)
DENOMINATOR = (0.00041974993, 0.028033803, 0.074879925, 1.0)


def normal_noise(key: Key, draws: int, like: Tree) -> Tree:
    """For each array, `draws` of its shape from N(0, 1), for the steps of `vi` and its like.

    The hash is quick, and only statistically random. No certificate rests on it: the engine makes
    its own draws, with `gaussian_draw`.
    """
    leaves, structure = jax.tree.flatten(like)
    ends = np.cumsum([leaf.size for leaf in leaves], dtype=int).tolist()
    first, second = jax.random.bits(unrolled(key), (2, draws, 1), np.uint32)
    bits = mixed(mixed(_counters((1, max(ends, default=0))) * GOLDEN + first) ^ second)
    # The centres of 2²³ equal parts of (−1, 1).
    uniform = ((bits >> 9).astype(np.int32) * 2 + (1 - 2**23)).astype(np.float32) * 2.0**-23
    noise = _as_normal(uniform)
    each = zip(leaves, ends, strict=True)
    parts = (noise[:, end - leaf.size : end].reshape(draws, *leaf.shape) for leaf, end in each)
    return jax.tree.unflatten(structure, parts)


@jax.jit
def mixed(word: jax.Array) -> jax.Array:
    """MurmurHash3's last step."""
    word = (word ^ word >> 16) * np.uint32(0x85EBCA6B)
    word = (word ^ word >> 13) * np.uint32(0xC2B2AE35)
    return word ^ word >> 16


def _as_normal(uniform: jax.Array) -> jax.Array:
    """Ends in a division, which XLA does not copy into each kernel that reads the result."""
    depth = -jnp.log(1 - uniform * uniform)
    above, below = (
        ((a * depth + b) * depth + c) * depth + d for a, b, c, d in (NUMERATOR, DENOMINATOR)
    )
    return uniform * above / below


def fast_key(words: jax.Array) -> Key:
    """JAX's `philox4x32` key, which before JAX 0.12 does not compile in a sharded program.

    A stored `vcl` model keeps its draws as such keys, so their bits are part of the model.
    """
    is_shardable = jax.__version_info__ >= (0, 12)
    return jax.random.wrap_key_data(words, impl="philox4x32" if is_shardable else _PHILOX)


def philox(key: jax.Array, position: int, counts: jax.Array) -> tuple[jax.Array, ...]:
    """The four output words, for a counter with `counts` at `position` and zeros elsewhere."""

    def product(multiplier: int, word: jax.Array) -> tuple[jax.Array, jax.Array]:
        with jax.enable_x64(True):
            high = (word.astype(np.uint64) * np.uint64(multiplier) >> np.uint64(32)).astype(
                np.uint32
            )
        return high, word * np.uint32(multiplier)

    a, b, c, d = (counts if index == position else jnp.zeros_like(counts) for index in range(4))
    first, second = key[0], key[1]
    for _ in range(10):
        (a_high, a_low), (c_high, c_low) = product(0xD2511F53, a), product(0xCD9E8D57, c)
        a, b, c, d = c_high ^ b ^ first, c_low, a_high ^ d ^ second, a_low
        first, second = first + np.uint32(0x9E3779B9), second + np.uint32(0xBB67AE85)
    return a, b, c, d


@jax.jit
def _philox_fold_in(key: jax.Array, data: jax.Array) -> jax.Array:
    return jnp.stack(philox(key, 3, jnp.asarray(data, np.uint32))[:2], axis=-1)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _philox_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    a, b, c, d = philox(key, 1, _counters(shape))
    if width == 64:
        return a.astype(np.uint64) << 32 | b.astype(np.uint64)
    return (a ^ b ^ c ^ d).astype(f"uint{width}")


_PHILOX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="philox4x32")),
    split=lambda key, shape: _philox_fold_in(key, _counters(shape)),
    random_bits=_philox_bits,
    fold_in=_philox_fold_in,
    name="jaxcl_philox4x32",
    tag="jaxcl_philox",
)
