"""Arithmetic that runs in two modes: float64 NumPy on the host, and JAX when traced."""

from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcl.types import Numeric, Tree

# Results are raised by this many rounding errors: several times what any formula here commits.
MARGIN_IN_ULPS = 128

# Below this size, x − ln(1 + x) is summed as a series, since the difference would cancel.
SERIES_BELOW = 0.1
SERIES_TERMS = 17


def namespace(*values: Tree) -> ModuleType:
    """`jax.numpy` if any value is being traced, otherwise `numpy`."""
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))
    return jnp if traced else np


def margin(value: Numeric) -> float:
    """The relative amount by which a result of this value's precision is raised."""
    return MARGIN_IN_ULPS * float(np.finfo(value.dtype).eps)


def round_up(value: Numeric) -> Numeric:
    return value + margin(value) * abs(value)


def log1p_remainder(x: Numeric) -> Numeric:
    """x − ln(1 + x), for |x| < `SERIES_BELOW`. Other x give a finite value to be discarded."""
    x = namespace(x).where(abs(x) < SERIES_BELOW, x, 0)
    total = 0 * x
    for power in range(SERIES_TERMS, 1, -1):
        total = 1 / power - x * total
    return x * x * total


def largest_root(excess: Callable[[Numeric], Numeric], upper: Numeric) -> Numeric:
    """The largest x in [0, `upper`] with `excess(x)` ≤ 0, approached from above.

    `excess` is increasing and elementwise. Gradients come from the implicit function theorem,
    and mean nothing where the result is `upper` itself.
    """
    xp = namespace(upper)
    steps = np.finfo(upper.dtype).nmant + 16

    def halve(function: Callable[[Numeric], Numeric], bracket: Tree) -> Tree:
        low, high = bracket
        middle = (low + high) / 2
        # A NaN compares false, which moves the bracket up: the safe side.
        beyond = function(middle) > 0
        return xp.where(beyond, low, middle), xp.where(beyond, middle, high)

    if xp is np:
        bracket = np.zeros_like(upper), upper
        for _ in range(steps):
            bracket = halve(excess, bracket)
        return bracket[1]

    def solve(function: Callable[[Numeric], Numeric], top: Numeric) -> Numeric:
        start = jnp.zeros_like(top), top
        return lax.fori_loop(0, steps, lambda _, bracket: halve(function, bracket), start)[1]

    def divide_by_slope(linear: Callable[[Numeric], Numeric], y: Numeric) -> Numeric:
        return y / jnp.maximum(linear(jnp.ones_like(y)), np.finfo(y.dtype).eps ** 2)

    return lax.custom_root(excess, lax.stop_gradient(upper), solve, divide_by_slope)
