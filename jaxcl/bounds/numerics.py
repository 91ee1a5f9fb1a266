"""Arithmetic that runs in two modes: float64 NumPy on the host, and JAX when traced.

JAX is imported only for traced values, so that a certificate on the host does not wait for it.
"""

import sys
from collections.abc import Callable
from types import ModuleType

import numpy as np

from jaxcl.types import Numeric, Tree

# Results are raised by this many rounding errors: several times what any formula here commits.
MARGIN_IN_ULPS = 128

# Below this size, x − ln(1 + x) is summed as a series, since the difference would cancel.
SERIES_BELOW = 0.1
SERIES_TERMS = 17

SECANT_STEPS = range(8, 24)


def namespace(*values: Tree) -> ModuleType:
    """`jax.numpy` if any value is being traced, otherwise `numpy`."""
    if sys.modules.get("jax") is None:
        return np
    import jax

    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))
    return jax.numpy if traced else np


def stop_gradient(value: Numeric) -> Numeric:
    if namespace(value) is np:
        return value
    from jax import lax

    return lax.stop_gradient(value)


def margin(value: Numeric) -> float:
    """The relative amount by which a result of this value's precision is raised."""
    return MARGIN_IN_ULPS * float(np.finfo(value.dtype).eps)


def round_up(value: Numeric) -> Numeric:
    return value + margin(value) * abs(value)


def log_sum_exp(logs: Numeric) -> Numeric:
    """Along the last axis."""
    xp = namespace(logs)
    peak = stop_gradient(logs.max(-1, keepdims=True))
    return peak[..., 0] + xp.log(xp.exp(logs - peak).sum(-1))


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
    steps = np.finfo(upper.dtype).nmant + 16
    if namespace(upper) is np:
        return _root_on_host(excess, upper, steps)
    import jax.numpy as jnp
    from jax import lax

    def solve(function: Callable[[Numeric], Numeric], top: Numeric) -> Numeric:
        def halve(_: Numeric, bracket: Tree) -> Tree:
            middle = sum(bracket) / 2
            return _narrow(bracket, middle, function(middle))

        return lax.fori_loop(0, steps, halve, (jnp.zeros_like(top), top))[1]

    def divide_by_slope(linear: Callable[[Numeric], Numeric], y: Numeric) -> Numeric:
        return y / jnp.maximum(linear(jnp.ones_like(y)), np.finfo(y.dtype).eps ** 2)

    return lax.custom_root(excess, lax.stop_gradient(upper), solve, divide_by_slope)


def _narrow(bracket: Tree, point: Numeric, excess: Numeric) -> Tree:
    """The top moves only to a point that is shown to be beyond the root. A NaN shows nothing."""
    xp = namespace(bracket, point, excess)
    return xp.where(excess > 0, bracket[0], point), xp.where(excess > 0, point, bracket[1])


def _root_on_host(excess: Callable[[Numeric], Numeric], upper: Numeric, steps: int) -> Numeric:
    """Bisection, with a few secant steps that usually finish the job in a third of the time."""
    low, high = np.zeros_like(upper), upper
    recent: list[tuple[Numeric, Numeric]] = []
    tolerance = margin(upper)
    for step in range(steps + len(SECANT_STEPS)):
        if (high - low <= tolerance * high).all():
            break
        point = (low + high) / 2
        if step in SECANT_STEPS:
            (before, was), (last, now) = recent
            with np.errstate(all="ignore"):
                guess = last - now * (last - before) / (now - was)
            # Aimed just past the root, so that both ends of the bracket close in.
            guess = guess * (1 + np.where(now > 0, -tolerance, tolerance) / 4)
            point = np.where((low < guess) & (guess < high), guess, point)
        recent = [*recent[-1:], (point, excess(point))]
        low, high = _narrow((low, high), *recent[-1])
    return high
