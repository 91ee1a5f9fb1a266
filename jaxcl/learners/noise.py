"""The Gaussian noise of a training step, which on a CPU takes as long as the rest of the step.

No certificate rests on it: the engine makes its own draws, with `gaussian_draw`.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxcl import prng
from jaxcl.learners.optimizers import typed_like
from jaxcl.prng import fast_key
from jaxcl.types import Gaussian, Key, Tree

# The single-precision polynomials of Giles, "Approximating the erfinv function": the coefficients
# for the centre and for the tails, from the highest power down.
COEFFICIENTS = (
    (2.81022636e-08, -0.000200214257),
    (3.43273939e-07, 0.000100950558),
    (-3.5233877e-06, 0.00134934322),
    (-4.39150654e-06, -0.00367342844),
    (0.00021858087, 0.00573950773),
    (-0.00125372503, -0.0076224613),
    (-0.00417768164, 0.00943887047),
    (0.246640727, 1.00167406),
    (1.50140941, 2.83297682),
)


def standard_noise(key: Key, draws: int, like: Tree) -> Tree:
    """For each array, `draws` of its shape: what `gaussian_draw` gives from Philox keys."""
    leaves, structure = jax.tree.flatten(like)

    def uniforms(key: Key) -> list[jax.Array]:
        pairs = zip(jax.random.split(key, len(leaves)), leaves, strict=True)
        return [_uniform(own, leaf) for own, leaf in pairs]

    def normals(uniforms: list[jax.Array]) -> list[jax.Array]:
        return [math.sqrt(2) * _inverse_erf(each) for each in uniforms]

    # The loops keep XLA from joining these steps into one slower kernel, and from making a bias's
    # noise again for each example.
    together = None if jax.default_backend() == "cpu" else draws
    keys = fast_key(jax.random.bits(prng.unrolled(key), (draws, 2), jnp.uint32))
    drawn = lax.map(uniforms, keys, batch_size=together)
    return jax.tree.unflatten(structure, lax.map(normals, drawn, batch_size=together))


def with_noise(gaussian: Gaussian, noise: Tree) -> Tree:
    drawn = optax.tree.add(gaussian.mean, optax.tree.mul(gaussian.scale, noise))
    return typed_like(drawn, gaussian.mean)


def _uniform(key: Key, like: jax.Array) -> jax.Array:
    dtype = jnp.promote_types(like.dtype, jnp.float32)
    return jax.random.uniform(key, like.shape, dtype, np.nextafter(dtype.type(-1), dtype.type(0)))


def _inverse_erf(x: jax.Array) -> jax.Array:
    if x.dtype != jnp.float32:
        return lax.erf_inv(x)
    # `lax.erf_inv` is this with `log1p`, which is slower and adds no precision here.
    depth = -jnp.log(1 - x * x)
    is_central = depth < 5
    place, total = jnp.where(is_central, depth - 2.5, jnp.sqrt(depth) - 3), jnp.zeros_like(x)
    for central, tail in COEFFICIENTS:
        total = total * place + jnp.where(is_central, np.float32(central), np.float32(tail))
    return total * x
