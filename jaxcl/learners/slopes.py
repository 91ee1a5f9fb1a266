"""Finite derivatives through any optimiser's step.

A weight with no gradient, as behind a dead unit or a blank pixel, has moments of 0. Roots, norms
and ratios have no slope there, and one such weight would make every derivative NaN.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.extend import core

from jaxcl.learners.loops import varying_jvp
from jaxcl.models.jaxprs import as_traced, evaluate, without_constants
from jaxcl.types import Tree

SINGULAR = {"sqrt": 0, "rsqrt": 0, "cbrt": 0, "log": 0, "pow": 0, "integer_pow": 0, "div": 1}
"""Operations that may have no slope where this operand is 0."""
LARGEST_GAIN = 1e9
"""A larger power only ever scales a gradient of 0, and would multiply its slope at each step."""
SECOND_MOMENTS = {"nu", "nu_max", "sum_of_squares", "v", "n", "e_g", "exp_avg_sq", "grad_sum_sq"}


def with_finite_slopes(
    update: Callable[[Tree, optax.OptState], Tree], gradient: Tree, state: optax.OptState
) -> Tree:
    """`update(gradient, state)`, whose operations have the slope 0 wherever they have none."""
    gradient = _held_if_never_moved(gradient, state)
    closed, shapes = jax.make_jaxpr(lambda: update(gradient, state), return_shape=True)()
    jaxpr = without_constants(closed)

    @jax.custom_jvp
    def step(constants: list[Any]) -> list[Any]:
        return core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, constants))()

    def with_slopes(primals: Tree, tangents: Tree) -> Tree:
        guarded = functools.partial(evaluate, _guarded, jaxpr)
        return step(*primals), varying_jvp(guarded, primals, tangents)[1]

    step.defjvp(with_slopes, symbolic_zeros=True)
    return jax.tree.unflatten(jax.tree.structure(shapes), step(closed.consts))


def _guarded(equation: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
    name, options = equation.primitive.name, equation.params

    def inside(closed: core.ClosedJaxpr) -> Callable[..., list[Any]]:
        return functools.partial(evaluate, _guarded, closed.jaxpr, closed.consts)

    if name == "jit":
        return inside(options["jaxpr"])(*inputs)
    if name == "cond":
        return lax.switch(inputs[0], list(map(inside, options["branches"])), *inputs[1:])
    if name not in SINGULAR or options.get("y", -1) >= 0:
        return as_traced(equation, inputs)
    operand = inputs[place := SINGULAR[name]]
    if not (isinstance(operand, jax.core.Tracer) and jnp.issubdtype(operand.dtype, jnp.floating)):
        return as_traced(equation, inputs)
    (flat,) = as_traced(equation, lax.stop_gradient(inputs))
    is_void = jnp.isnan(flat) | ((name != "div") & (abs(flat) > LARGEST_GAIN))
    # Below this the operand's square, by which the slope divides, rounds to 0.
    has_slope = (abs(operand) > float(jnp.finfo(operand.dtype).tiny) ** 0.5) & ~is_void
    # Even in a branch that is not chosen, all must be finite, since it is multiplied by 0.
    harmless = [*inputs[:place], jnp.where(has_slope, operand, 1), *inputs[place + 1 :]]
    (sloped,) = as_traced(equation, harmless)
    return [jnp.where(has_slope, sloped, jnp.where(is_void, 0, flat))]


def _held_if_never_moved(gradient: Tree, state: optax.OptState) -> Tree:
    """Adam would multiply any change in such a gradient by 1/ε at each step, and overflow."""
    moments = {
        path[place:]: leaf
        for path, leaf in jax.tree.leaves_with_path(state)
        for place, entry in enumerate(path, 1)
        if getattr(entry, "name", None) in SECOND_MOMENTS
    }

    def held(path: Any, leaf: Any) -> Any:
        if path not in moments or moments[path].shape != leaf.shape:
            return leaf
        never_moved = moments[path] < float(jnp.finfo(moments[path].dtype).tiny) ** 0.7
        return jnp.where(never_moved & (leaf == 0), lax.stop_gradient(leaf), leaf)

    return jax.tree.map_with_path(held, gradient)
