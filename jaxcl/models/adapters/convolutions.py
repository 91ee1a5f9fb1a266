"""Swaps a user's convolutions for forms that are fast in a CPU's scan and under a GPU's `vmap`."""

import functools
import math
import typing
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jax.extend.core import primitives

from jaxcl.models.convolution import convolution_by_products, shifts
from jaxcl.models.jaxprs import as_traced, evaluate
from jaxcl.models.native_convolution import with_grouped_slope
from jaxcl.types import Tree


def with_fast_convolutions(function: Callable[[], Tree]) -> Tree:
    """`function()`, which differs only in its rounding."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(closed.jaxpr, closed.consts))


def _convolves(equation: core.JaxprEqn) -> bool:
    inner = (each for jaxpr in core.jaxprs_in_params(equation.params) for each in jaxpr.eqns)
    return equation.primitive is primitives.conv_general_dilated_p or any(map(_convolves, inner))


def _evaluate(jaxpr: core.Jaxpr, constants: Sequence[Any], *arguments: Any) -> list[Any]:
    if not any(map(_convolves, jaxpr.eqns)):
        return core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, constants))(*arguments)
    return evaluate(_apply, jaxpr, constants, *arguments)


def _apply(equation: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
    primitive, options = equation.primitive, equation.params
    if _convolves(equation):
        if primitive is primitives.jit_p:
            return _evaluate(options["jaxpr"].jaxpr, options["jaxpr"].consts, *inputs)
        if primitive is primitives.remat_p:
            inner = functools.partial(_evaluate, options["jaxpr"], ())
            return jax.checkpoint(inner, policy=options["policy"])(*inputs)
        if primitive is primitives.conv_general_dilated_p and _is_supported(equation):
            return [_by_platform(equation, *inputs)]
        if jax.default_backend() == "cpu":
            warnings.warn(
                "on a CPU, XLA's convolutions are slow inside a scan. jaxcl replaces those of one "
                "or two dimensions, but not in a loop, a branch or a custom derivative of your "
                "own. There, call jaxcl.models.conv2d.",
                stacklevel=1,
            )
    return as_traced(equation, inputs)


def _by_platform(equation: core.JaxprEqn, x: jax.Array, kernel: jax.Array) -> jax.Array:
    options, result = equation.params, typing.cast(Any, equation.outvars[0].aval)

    def on_a_cpu() -> jax.Array:
        return _convolution(x, kernel, **options).astype(result.dtype)

    def native() -> jax.Array:
        if options["feature_group_count"] > 1:
            return as_traced(equation, [x, kernel])[0]
        return with_grouped_slope(x, kernel, **options)

    return lax.platform_dependent(cpu=on_a_cpu, default=native)


def _is_supported(equation: core.JaxprEqn) -> bool:
    result: Any = equation.outvars[0].aval
    is_plain = equation.params["batch_group_count"] == 1 and result.size > 0
    return is_plain and result.ndim in (3, 4) and jnp.issubdtype(result.dtype, jnp.floating)


def _convolution(x: jax.Array, kernel: jax.Array, **options: Any) -> jax.Array:
    """From the parameters of `lax.conv_general_dilated`."""
    (batch, channels, *sides), (outputs, inputs, *window), order = options["dimension_numbers"]
    # The transforms in `convolve` would lose too much in 16 bits.
    wide = jnp.promote_types(x.dtype, jnp.float32)
    x = _spread(x.transpose(*sides, batch, channels), options["lhs_dilation"], options["padding"])
    no_padding = [(0, 0)] * len(sides)
    kernel = _spread(
        kernel.transpose(*window, inputs, outputs), options["rhs_dilation"], no_padding
    )
    strides, groups = options["window_strides"], options["feature_group_count"]
    if len(sides) == 1:
        x, kernel, strides = x[None], kernel[None], strides * 2
    stride = math.gcd(*strides)
    result = _in_groups(x.astype(wide), kernel.astype(wide), stride, groups)
    result = result[:: strides[0] // stride, :: strides[1] // stride]
    result = result[0] if len(sides) == 1 else result
    return jnp.moveaxis(result, range(result.ndim), (*order[2:], *order[:2]))


def _spread(x: jax.Array, dilations: Sequence[int], pads: Sequence[Sequence[int]]) -> jax.Array:
    spatial = [(low, high, gap - 1) for (low, high), gap in zip(pads, dilations, strict=True)]
    return lax.pad(x, jnp.zeros((), x.dtype), [*spatial, (0, 0, 0), (0, 0, 0)])


def _in_groups(x: jax.Array, kernel: jax.Array, stride: int, groups: int) -> jax.Array:
    if groups == 1:
        return convolution_by_products(x, kernel, stride)
    if kernel.shape[2] == 1:  # depthwise, which mixes no channels
        x = jnp.repeat(x, kernel.shape[3] // groups, axis=3)
        pairs = zip(
            shifts(x, kernel.shape[:2], stride),
            kernel.reshape(-1, 1, 1, 1, x.shape[3]),
            strict=True,
        )
        return functools.reduce(jnp.add, (shifted * weights for shifted, weights in pairs))
    apart = (a.reshape(*a.shape[:3], groups, -1) for a in (x, kernel))
    result = jax.vmap(functools.partial(convolution_by_products, stride=stride), 3, 3)(*apart)
    return result.reshape(*result.shape[:3], -1)
