"""What it takes to drive any of optax's optimisers from one training loop."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcl.errors import InputError
from jaxcl.learners.slopes import with_finite_slopes
from jaxcl.models.pytrees import nodes_of, typed_like
from jaxcl.types import Tree

LINE_SEARCHES = (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)


def for_plain_parameters(optimizer: Any) -> optax.GradientTransformation:
    """`optax.lookahead` wants a pair of parameters. This keeps the slow ones in its state."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(
            "optimizer must be an optax optimiser, or a function from the learning rate to one, "
            f"such as optax.sgd; not {optimizer!r:.60}."
        )
    if not getattr(optimizer.init, "__qualname__", "").startswith("lookahead."):
        return optimizer

    # The state holds how far the slow weights lag, which still fits when a task swaps the head.
    def init(parameters: Tree) -> Tree:
        pair = optax.LookaheadParams.init_synced(parameters)
        return optimizer.init(pair), optax.tree.zeros_like(parameters)

    def update(gradient: Tree, state: Tree, parameters: Tree = None) -> Tree:
        inner, lag = state
        pair = optax.LookaheadParams(parameters, optax.tree.add(parameters, lag))
        (fast, slow), inner = optimizer.update(gradient, inner, pair)
        return fast, (inner, optax.tree.add(lag, optax.tree.sub(slow, fast)))

    return optax.GradientTransformation(init, update)


def held_still(optimizer: optax.GradientTransformation, parameters: Tree) -> set[int]:
    """The places of the arrays that a mask freezes: no gradient reaches their updates."""
    parameters = widened(parameters)
    state = optimizer.init(parameters)
    if not nodes_of(optax.MaskedState, state) or nodes_of(LINE_SEARCHES, state):
        return set()
    step = optax.with_extra_args_support(optimizer).update
    traced = jax.make_jaxpr(lambda g: step(g, state, parameters, value=0.0)[0])(parameters).jaxpr
    moves = _reached(traced, [True] * len(traced.invars))
    return {place for place, does in enumerate(moves) if not does}


def _reached(jaxpr: Any, inputs: list[bool]) -> list[bool]:
    """Which outputs are computed from the marked inputs. Choosing a branch does not count."""
    marked = set(map(id, itertools.compress(jaxpr.invars, inputs)))
    for equation in jaxpr.eqns:
        given = [id(each) in marked for each in equation.invars]
        outputs = [any(given)] * len(equation.outvars)
        if branches := equation.params.get("branches"):
            each_way = (_reached(branch.jaxpr, given[1:]) for branch in branches)
            outputs = list(map(any, zip(*each_way, strict=True)))
        marked.update(map(id, itertools.compress(equation.outvars, outputs)))
    return [id(each) in marked for each in jaxpr.outvars]


def widened(tree: Tree) -> Tree:
    """float16 as float32, in which a squared gradient and Adam's ε do not round to zero."""
    return jax.tree.map(
        lambda leaf: leaf.astype(jnp.float32) if jnp.result_type(leaf) == jnp.float16 else leaf,
        tree,
    )


def propose(
    optimizer: optax.GradientTransformation,
    gradient: Tree,
    state: optax.OptState,
    parameters: Tree,
    value: jax.Array,
    objective: Callable[[Tree], jax.Array],
) -> tuple[Tree, optax.OptState]:
    """The optimiser's update and state. `objective` is the function that `gradient` is of."""
    wide = widened(parameters)
    gradient, extras = typed_like(gradient, wide), {"value": value}
    if nodes_of(LINE_SEARCHES, state):
        extras = {
            "value": objective(parameters),
            "grad": gradient,
            "value_fn": lambda tried: objective(typed_like(tried, parameters)),  # type: ignore[dict-item]
        }
    step = functools.partial(optax.with_extra_args_support(optimizer).update, **extras)
    try:
        update, after = with_finite_slopes(lambda *given: step(*given, wide), gradient, state)
    except (AttributeError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"the optimizer cannot take a step from a gradient and a loss ({reason}). Use another; "
            "optax.lookahead must be the outermost."
        ) from error
    return update, typed_like(after, state)
