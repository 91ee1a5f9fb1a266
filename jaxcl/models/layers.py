"""Linen layers whose backward pass can square each example's weight gradient before summing.

That gives the diagonal Fisher at about the cost of an ordinary gradient, where `vmap` over
examples would build a whole gradient for each.
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.models.convolution import convolve, patches
from jaxcl.models.pooling import max_pool

Operation = Callable[[jax.Array, jax.Array], jax.Array]


def _squaring(operation: Operation, sum_of_squares: Callable[..., jax.Array]) -> Operation:
    """`operation(x, weight)`, with `sum_of_squares(x, weight, cotangent)` as weight gradient."""

    def backward(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, ...]:
        x, weight = saved
        (to_input,) = jax.vjp(lambda x: operation(x, weight), x)[1](cotangent)
        return to_input, sum_of_squares(x, weight, cotangent)

    wrapped = jax.custom_vjp(operation)
    wrapped.defvjp(lambda x, weight: (operation(x, weight), (x, weight)), backward)
    return wrapped


def _add(x: jax.Array, bias: jax.Array) -> jax.Array:
    return x + jnp.broadcast_to(bias, x.shape)


def _bias_squares(x: jax.Array, bias: jax.Array, cotangent: jax.Array) -> jax.Array:
    return (cotangent.reshape(-1, *cotangent.shape[-2:]).sum(0) ** 2).sum(0)


def _kernel_squares(x: jax.Array, kernel: jax.Array, cotangent: jax.Array) -> jax.Array:
    window, outputs = kernel.shape[:2], kernel.shape[-1]
    if jax.default_backend() != "cpu":
        gradients = jnp.einsum("hwbk,hwbo->bko", patches(x, window), cotangent)
        return (gradients**2).sum(0).reshape(kernel.shape)

    # One example at a time, whose gradient stays in the cache: several times faster on a CPU.
    few_inputs = kernel.size < outputs**2

    def add_example(total: jax.Array, index: jax.Array) -> tuple[jax.Array, None]:
        image, pulled = (lax.dynamic_slice_in_dim(a, index, 1, axis=2) for a in (x, cotangent))
        pair = (
            patches(image, window).reshape(-1, kernel.size // outputs),
            pulled.reshape(-1, outputs),
        )
        # The barriers keep XLA from folding the transposition or the square into a slow product.
        narrow, wide = pair if few_inputs else pair[::-1]
        return total + lax.optimization_barrier(
            lax.optimization_barrier(narrow.T) @ wide
        ) ** 2, None

    zeros = jnp.zeros(sorted([outputs, kernel.size // outputs]), cotangent.dtype)
    total = lax.scan(add_example, zeros, jnp.arange(x.shape[2]))[0]
    return (total if few_inputs else total.T).reshape(kernel.shape)


_add_squaring = _squaring(_add, _bias_squares)
_matmul_squaring = _squaring(jnp.matmul, lambda x, _, cotangent: (x**2).T @ cotangent**2)
_convolve_squaring = _squaring(lambda x, kernel: convolve(x, kernel), _kernel_squares)


def affine(x: jax.Array, kernel: jax.Array, bias: jax.Array, squaring: bool) -> jax.Array:
    if squaring:
        return _add_squaring(_matmul_squaring(x, kernel), bias)
    return _add(x @ kernel, bias)


class Dense(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array, squaring: bool) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        return affine(x, kernel, self.param("bias", nn.initializers.zeros, self.features), squaring)


class PooledConvolution(nn.Module):
    """An unpadded convolution, then 2 × 2 max-pooling, on (height, width, batch, channels)."""

    channels: int
    size: int

    @nn.compact
    def __call__(self, x: jax.Array, squaring: bool) -> jax.Array:
        shape = self.size, self.size, x.shape[-1], self.channels
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, self.channels)
        # The bias commutes with the maximum, and after it there is a quarter of the work.
        if squaring:
            return _add_squaring(max_pool(_convolve_squaring(x, kernel)), bias)
        return _add(max_pool(convolve(x, kernel)), bias)
