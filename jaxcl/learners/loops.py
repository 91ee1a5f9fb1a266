"""A loop whose count is traced, and that can still be differentiated and keep a GPU busy."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from jaxcl.models.jaxprs import as_traced, evaluate, without_constants
from jaxcl.types import Numeric, Tree

Body = Callable[[jax.Array, Tree], Tree]
LONGEST_STRETCH = 512
"""A GPU asks its host once in so many turns, so it takes fewer spare ones than that."""


def settled(carry: Tree, after: Callable[[Tree], Tree]) -> Tree:
    """`carry` with the types that a loop's body gives it. `after(carry)` has those types.

    Inside `shard_map`, a type includes the devices over which the value varies.
    """

    def promoted(leaf: Any, like: Any) -> Any:
        own, axes = jax.typeof(leaf), like.manual_axis_type
        if own.weak_type and (own.dtype != like.dtype or not like.weak_type):
            leaf = jnp.array(leaf, like.dtype)
        if axes is not None and (lacking := axes.varying - own.manual_axis_type.varying):
            leaf = lax.pcast(leaf, tuple(lacking), to="varying")
        return leaf

    while True:
        before, carry = carry, jax.tree.map(promoted, carry, after(carry))
        if all(a is b for a, b in zip(*map(jax.tree.leaves, (before, carry)), strict=True)):
            return carry


def repeat(
    count: Numeric,
    most: int,
    body: Body,
    carry: Tree,
    *,
    checkpoint: bool = True,
    skip: bool = False,
    never_ask: bool = False,
) -> Tree:
    """`lax.fori_loop(0, count, body, carry)`, for a `count` of at most `most`.

    A loop with a traced count has no reverse mode, and makes a GPU wait for its host in every turn.
    So the derivative, and a GPU, take spare turns, which take the last again and discard it. Where
    those would be many, `skip` them, which costs a derivative a copy of the carry in every turn.
    With `never_ask`, a GPU takes them all the same. With `checkpoint`, only each turn's carry is
    kept.
    """
    body, first = jax.jit(body, inline=True), np.int32(0)
    is_static, count = isinstance(count, int) and count == most, jnp.asarray(count, jnp.int32)
    if getattr(jax.typeof(count).manual_axis_type, "varying", None):  # as the carry then will
        carry = jax.tree.map(functools.partial(jnp.where, count > 0), carry, carry)
    carry = settled(carry, functools.partial(body.eval_shape, first))
    closed = jax.make_jaxpr(body)(first, carry)
    leaves, structure = jax.tree.flatten(carry)
    # What a turn leaves alone, such as a buffer, stays outside the loop.
    pairs = list(zip(closed.jaxpr.invars[1:], closed.jaxpr.outvars, strict=True))
    changes = [before is not after for before, after in pairs]
    closed_over = without_constants(closed)
    writes = _writes(closed_over, _chosen(pairs, changes, True))

    def merged(changing: list[Any], fixed: list[Any]) -> list[Any]:
        sources = {True: iter(changing), False: iter(fixed)}
        return [next(sources[is_changing]) for is_changing in changes]

    # Under jit, so that the loops below share one trace.
    @jax.jit
    def turn(outside: Tree, is_due: jax.Array, index: jax.Array, changing: list[Any]) -> list[Any]:
        captured, fixed = outside
        function = jaxpr_as_fun(ClosedJaxpr(closed_over, captured))
        if any(writes):
            rule = functools.partial(_dropping, writes, is_due)
            function = functools.partial(evaluate, rule, closed_over, captured)
        # In float64 mode, a loop of a static length counts in 64 bits.
        return _chosen(function(index.astype(np.int32), *merged(changing, fixed)), changes, True)

    def if_due(count: jax.Array, outside: Tree, index: jax.Array, changing: list[Any]) -> list[Any]:
        is_due = index < count
        after = turn(outside, is_due, jnp.clip(count - 1, 0, index), changing)
        each = zip(writes, after, changing, strict=True)
        return [new if write else jnp.where(is_due, new, old) for write, new, old in each]

    def as_counted(count: Numeric, outside: Tree, changing: list[Any]) -> list[Any]:
        return lax.fori_loop(first, count, lambda i, c: turn(outside, i < count, i, c), changing)

    def with_spare_turns(count: jax.Array, outside: Tree, changing: list[Any]) -> list[Any]:
        return _in_stretches(count, most, functools.partial(if_due, count, outside), changing)

    @jax.custom_jvp
    def loop(*arguments: Tree) -> list[Any]:
        if is_static:
            return as_counted(np.int32(most), *arguments[1:])
        if skip and not never_ask:
            return as_counted(*arguments)
        return lax.platform_dependent(*arguments, cpu=as_counted, default=with_spare_turns)

    def scan(count: jax.Array, outside: Tree, changing: list[Any]) -> list[Any]:
        def one(changing: list[Any], index: jax.Array) -> tuple[list[Any], None]:
            take = functools.partial(turn, outside, np.True_, index)
            if is_static:
                return take(changing), None
            if skip:
                return lax.cond(index < count, take, lambda same: same, changing), None
            return if_due(count, outside, index, changing), None

        kept = jax.checkpoint(one, prevent_cse=False) if checkpoint else one
        return lax.scan(kept, changing, jnp.arange(most, dtype=jnp.int32))[0]

    loop.defjvp(functools.partial(varying_jvp, scan), symbolic_zeros=True)
    fixed = _chosen(leaves, changes, False)
    changing = loop(count, (closed.consts, fixed), _chosen(leaves, changes, True))
    return jax.tree.unflatten(structure, merged(changing, fixed))


def _in_stretches(count: jax.Array, most: int, body: Body, carry: Tree) -> Tree:
    """At least `count` turns, in as many stretches of a static length as that takes."""
    stretches = max(-(-most // LONGEST_STRETCH), 1)
    length, first = np.int32(-(-most // stretches)), np.int32(0)

    def stretch(number: Numeric, carry: Tree) -> Tree:
        return lax.fori_loop(first, length, lambda i, c: body(number * length + i, c), carry)

    if stretches == 1:
        return stretch(first, carry)
    return lax.fori_loop(first, -(-count // length), stretch, carry)


def _writes(jaxpr: Jaxpr, pairs: list[Any]) -> list[JaxprEqn | None]:
    """For each array before and after a turn, any `at[rows].set` that alone changes it."""
    found = {
        (id(equation.invars[0]), id(equation.outvars[0])): equation
        for equation in jaxpr.eqns
        if equation.primitive is lax.scatter_p
        and equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        and getattr(equation.invars[1].aval, "dtype", None) == np.int32
        and getattr(equation.invars[1].aval, "size", 0) > 0
    }
    return [found.get((id(before), id(after))) for before, after in pairs]


def _dropping(writes: list[Any], is_due: jax.Array, equation: JaxprEqn, inputs: list[Any]) -> Tree:
    """A spare turn writes to a row that does not exist. To discard its buffer would copy it."""
    if any(equation is write for write in writes):
        inputs[1] = jnp.where(is_due, inputs[1], -1)
    return as_traced(equation, inputs)


def _chosen(leaves: list[Any], flags: list[bool], wanted: bool) -> list[Any]:
    return [leaf for leaf, flag in zip(leaves, flags, strict=True) if flag == wanted]


def varying_jvp(function: Callable[..., Tree], primals: Tree, tangents: Tree) -> Tree:
    """`jax.jvp` in only the arguments that vary, so that no tangent is made for the data."""
    leaves, structure = jax.tree.flatten(primals)
    slopes = jax.tree.leaves(tangents)
    varying = {at: slope for at, slope in enumerate(slopes) if not isinstance(slope, SymbolicZero)}

    def of_varying(values: dict[int, Any]) -> Tree:
        given = [values.get(*entry) for entry in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, given))

    return jax.jvp(of_varying, ({at: leaves[at] for at in varying},), (varying,))
