"""Runs a traced program with some of its operations replaced."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend import core

Rule = Callable[[core.JaxprEqn, list[Any]], list[Any]]


def evaluate(rule: Rule, jaxpr: core.Jaxpr, constants: Sequence[Any], *arguments: Any) -> list[Any]:
    """`rule(equation, inputs)` gives each operation's outputs."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, core.Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, rule(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)


def as_traced(equation: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
    """The rule that changes nothing."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def without_constants(closed: core.ClosedJaxpr) -> core.Jaxpr:
    """From JAX 0.12 on, `closed.jaxpr` holds its constants, and so keeps their tracers alive."""
    return core.ClosedJaxpr(closed.jaxpr, [each.aval for each in closed.jaxpr.constvars]).jaxpr
