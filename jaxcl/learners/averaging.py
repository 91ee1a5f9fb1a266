"""Optimisers that take their gradients elsewhere than at the weights that are to be evaluated.

A learner only ever holds the evaluation weights: those are scored, saved and changed by parts. The
optimiser's state holds how far training has run ahead of them, which stays true when a part moves
the weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from optax.contrib import ScheduleFreeState

from jaxcl.learners.own_tree import is_masked
from jaxcl.models.pytrees import map_nodes, nodes_of
from jaxcl.types import Tree, Weights


class Averaging(NamedTuple):
    """optax's `ScheduleFreeState`, but for its last field."""

    b1: Any
    weight_sum: Any
    step_count: Any
    max_lr: Any
    base_optimizer_state: optax.OptState
    lead: Tree
    """z − x, for the evaluation weights x. Training is at y = x + (1 − b1) · lead."""


def with_leads(state: optax.OptState, training: Tree) -> optax.OptState:
    """optax's own state, at these training weights, as a learner keeps it."""

    def relative(own: ScheduleFreeState) -> Averaging:
        lead = _unmasked(lambda z, y: ((z - y) / own.b1).astype(z.dtype), own.z, training)
        return Averaging(*own._replace(z=lead))

    return map_nodes(ScheduleFreeState, relative, state)


def without_leads(state: optax.OptState, training: Tree) -> optax.OptState:
    """Undoes `with_leads`."""

    def absolute(own: Averaging) -> ScheduleFreeState:
        z = _unmasked(lambda lead, y: (y + own.b1 * lead).astype(lead.dtype), own.lead, training)
        return ScheduleFreeState(*own._replace(lead=z))

    return map_nodes(Averaging, absolute, state)


def head_start(state: optax.OptState, like: Tree) -> Tree:
    """The training weights less the evaluation weights, or `None` where they are always equal."""
    if not (averages := nodes_of(Averaging, state)):
        return None
    total = optax.tree.zeros_like(like)
    for own in averages:
        total = jax.tree.map(
            lambda lead, rest, b1=own.b1: rest if is_masked(lead) else rest + (1 - b1) * lead,
            own.lead,
            total,
            is_leaf=is_masked,
        )
    return total


def for_another_head(state: optax.OptState, weights: Weights) -> optax.OptState:
    """Where each task swaps in a head of its own, that head owes nothing to the last one's lead."""
    if all(len(bank) == 1 for bank in jax.tree.leaves(weights.heads)):
        return state

    def level(lead: Weights) -> Weights:
        return lead._replace(heads=optax.tree.zeros_like(lead.heads))

    return map_nodes(
        Averaging, lambda own: own._replace(lead=map_nodes(Weights, level, own.lead)), state
    )


def _unmasked(function: Callable[[Any, Any], Any], tree: Tree, other: Tree) -> Tree:
    return jax.tree.map(
        lambda leaf, beside: leaf if is_masked(leaf) else function(leaf, beside),
        tree,
        other,
        is_leaf=is_masked,
    )
