"""A loop whose count is traced, and that can still be differentiated in reverse."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxcl.models.jaxprs import without_constants
from jaxcl.types import Numeric, Tree

Body = Callable[[jax.Array, Tree], Tree]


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
) -> Tree:
    """`lax.fori_loop(0, count, body, carry)`, for a `count` of at most `most`.

    A loop with a traced count has no reverse mode. So its derivative is that of a scan over `most`
    turns, in which the spare ones take the last again and discard it. To `skip` them costs a copy
    of the carry in every turn. With `checkpoint`, only each turn's carry is kept.
    """
    body, first = jax.jit(body, inline=True), np.int32(0)
    carry = settled(carry, functools.partial(body.eval_shape, first))
    closed = jax.make_jaxpr(body)(first, carry)
    leaves, structure = jax.tree.flatten(carry)
    # What a turn leaves alone, such as a buffer, stays outside the loop.
    pairs = zip(closed.jaxpr.invars[1:], closed.jaxpr.outvars, strict=True)
    changes = [before is not after for before, after in pairs]

    def merged(changing: list[Any], fixed: list[Any]) -> list[Any]:
        sources = {True: iter(changing), False: iter(fixed)}
        return [next(sources[is_changing]) for is_changing in changes]

    def turn(outside: Tree, index: jax.Array, changing: list[Any]) -> list[Any]:
        captured, fixed = outside
        function = jaxpr_as_fun(ClosedJaxpr(closed_over, captured))
        return _chosen(function(index, *merged(changing, fixed)), changes, True)

    @jax.custom_jvp
    def loop(count: Numeric, outside: Tree, changing: list[Any]) -> list[Any]:
        stop = jnp.asarray(count, jnp.int32)
        return lax.fori_loop(first, stop, functools.partial(turn, outside), changing)

    def scan(count: Numeric, outside: Tree, changing: list[Any]) -> list[Any]:
        def one(changing: list[Any], index: jax.Array) -> tuple[list[Any], None]:
            take = functools.partial(turn, outside, index)
            if is_static:
                return take(changing), None
            if skip:
                return lax.cond(index < count, take, lambda same: same, changing), None
            after = turn(outside, jnp.clip(count - 1, 0, index).astype(index.dtype), changing)
            return jax.tree.map(functools.partial(jnp.where, index < count), after, changing), None

        kept = jax.checkpoint(one, prevent_cse=False) if checkpoint else one
        return lax.scan(kept, changing, jnp.arange(most, dtype=jnp.int32))[0]

    loop.defjvp(functools.partial(varying_jvp, scan), symbolic_zeros=True)
    closed_over, is_static = without_constants(closed), isinstance(count, int) and count == most
    fixed = _chosen(leaves, changes, False)
    changing = loop(count, (closed.consts, fixed), _chosen(leaves, changes, True))
    return jax.tree.unflatten(structure, merged(changing, fixed))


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
