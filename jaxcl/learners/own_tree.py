"""Shows an optimiser the user's own tree of parameters, which its masks and labels mirror.

Outside, the optimiser's state keeps the structure of what the learner trains, so parts and stored
runs see the same state whatever the optimiser was shown.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import optax

from jaxcl.errors import InputError
from jaxcl.models.pytrees import nodes_of, places_of
from jaxcl.types import Tree, Weights

View: TypeAlias = Tree
"""A tree as the optimiser sees it. Each leaf is an array's place among the trained ones."""
OwnTrees: TypeAlias = Callable[[Tree], Sequence[Tree]]
MISFITS = (ValueError, TypeError, LookupError, AttributeError, AssertionError)
"""What a mask, or the user's function that makes one, raises on another tree than its own."""


class Group(NamedTuple):
    """An optimiser that steps in each of the views. They share its counts."""

    optimizer: optax.GradientTransformation
    views: list[View]


def is_masked(node: Any) -> bool:
    return isinstance(node, optax.MaskedNode)


def on_own_tree(
    optimizer: optax.GradientTransformation,
    own_trees: OwnTrees | None,
    for_heads: optax.GradientTransformation,
) -> optax.GradientTransformation:
    """`optimizer`, for any tree of `Weights`. `for_heads` trains heads that its masks leave out."""

    def groups_for(parameters: Tree) -> list[Group] | None:
        return _groups(optimizer, for_heads, own_trees or (lambda shared: [shared]), parameters)

    def init(parameters: Tree) -> optax.OptState:
        if (groups := groups_for(parameters)) is None:
            return optimizer.init(parameters)
        states = [
            _stored([each.init(_shown(view, parameters)) for view in views], views, parameters)
            for each, views in groups
        ]
        return states[0] if len(groups) == 1 else tuple(states)

    def update(gradient: Tree, state: Tree, parameters: Tree = None, **extras: Any) -> Tree:
        if (groups := groups_for(parameters)) is None:
            stepping = optax.with_extra_args_support(optimizer)
            return stepping.update(gradient, state, parameters, **extras)
        updates, states = gradient, []
        for (each, views), held in zip(groups, state if groups[1:] else [state], strict=True):
            steps = [_step(each, view, gradient, held, parameters, extras) for view in views]
            for view, (moves, _) in zip(views, steps, strict=True):
                updates = _with_shown(updates, view, moves)
            states.append(_stored([after for _, after in steps], views, parameters))
        return updates, states[0] if len(groups) == 1 else tuple(states)

    return optax.GradientTransformationExtraArgs(init, update)


def _groups(
    optimizer: optax.GradientTransformation,
    for_heads: optax.GradientTransformation,
    own_trees: OwnTrees,
    parameters: Tree,
) -> list[Group] | None:
    """The first arrangement that the optimiser fits. `None` stands for `parameters` as they are."""
    reasons = []

    def state_on(view: View) -> Tree:
        try:
            return [jax.eval_shape(optimizer.init, _shown(view, parameters))]
        except MISFITS as error:
            reasons.append(str(error).partition("\n")[0])
            return None

    places = places_of(parameters)
    as_they_are = functools.cache(lambda: state_on(places))
    for own, added in _arrangements(places, own_trees):
        if len(own + added) == 1:
            # A bare array has no names to show.
            if isinstance(own[0], int) and as_they_are():
                return None
        # With no mask to satisfy, a global norm should take in all the arrays at once.
        elif as_they_are() and not nodes_of(optax.MaskedState, as_they_are()):
            return None
        if all(map(state_on, own)):
            if all(map(state_on, added)):
                return [Group(optimizer, own + added)]
            return [Group(optimizer, own), Group(for_heads, added)]
    if as_they_are():
        return None
    trees = [own[0] for own, _ in _arrangements(places, own_trees)] or [places]
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(trees[0])]
    raise InputError(
        f"the optimizer does not fit the model's parameters ({reasons[0]:.300}). Let its masks "
        f"and labels mirror them: {', '.join(names):.500}."
    )


def _arrangements(places: View, own_trees: OwnTrees) -> Iterator[tuple[list[View], list[View]]]:
    """Views of the user's tree, and of the heads that jaxcl adds. `vi` trains two of each."""
    nodes = jax.tree.leaves(places, is_leaf=lambda node: isinstance(node, Weights))
    if not (models := nodes_of(Weights, places)):
        return
    loose = [node for node in nodes if not isinstance(node, Weights)]
    others = [{"heads": loose}] if loose else []
    heads = [{"heads": each.heads} if jax.tree.leaves(each.heads) else {} for each in models]
    if not jax.tree.leaves(models[0].shared):
        if heads[0]:
            yield heads, others
        return
    for own in zip(*(own_trees(each.shared) for each in models), strict=True):
        if heads[0] and isinstance(own[0], dict) and "heads" not in own[0]:
            yield [tree | head for tree, head in zip(own, heads, strict=True)], others
        yield list(own), [*filter(None, heads), *others]


def _step(
    optimizer: Any, view: View, gradient: Tree, state: Tree, parameters: Tree, extras: Any
) -> tuple[Tree, optax.OptState]:
    shown, extras = _shown(view, parameters), dict(extras)
    if objective := extras.get("value_fn"):
        extras["value_fn"] = lambda tried: objective(_with_shown(parameters, view, tried))
        extras["grad"] = _shown(view, extras["grad"])

    def restored(like: Any, node: Any) -> Any:
        if (mirror := _mirror(like, view, parameters)) is None:
            return node
        return jax.tree.map(_entries(places_of(parameters), node).__getitem__, mirror)

    state = jax.tree.map(
        restored,
        jax.eval_shape(optimizer.init, shown),
        state,
        is_leaf=lambda node: _mirror(node, view, parameters) is not None,
    )
    stepping = optax.with_extra_args_support(optimizer)
    return stepping.update(_shown(view, gradient), state, shown, **extras)


def _stored(states: list[optax.OptState], views: list[View], parameters: Tree) -> optax.OptState:
    """The views' states as one, in which what mirrored the views mirrors `parameters`."""

    def mirrors(node: Any) -> bool:
        return _mirror(node, views[0], parameters) is not None

    def joined(*nodes: Any) -> Any:
        if not mirrors(nodes[0]):
            return nodes[0]
        entries: dict[int, Any] = {}
        for node, view in zip(nodes, views, strict=True):
            entries |= _entries(_mirror(node, view, parameters), node)
        return jax.tree.map(lambda at: entries.get(at, optax.MaskedNode()), places_of(parameters))

    return jax.tree.map(joined, *states, is_leaf=mirrors)


def _mirror(node: Any, view: View, parameters: Tree) -> View | None:
    """`view` with the node's masks, if this node of a state has an entry for each of its arrays."""

    def masked_alike(node: Any, view: View) -> View:
        if is_masked(node):
            return node
        if isinstance(view, int) and not isinstance(node, tuple):
            return view
        (nodes, structure), (views, expected) = _children(node), _children(view)
        if structure != expected:
            raise LookupError
        return structure.unflatten(map(masked_alike, nodes, views))

    # A bare array has no structure to tell it from a count.
    is_bare = isinstance(view, int) and not is_masked(node)
    if is_bare and getattr(node, "shape", None) != _shown(view, parameters).shape:
        return None
    try:
        return masked_alike(node, view)
    except LookupError:
        return None


def _children(tree: Tree) -> tuple[list[Any], Any]:
    return jax.tree.flatten(tree, is_leaf=lambda node: node is not tree)


def _entries(view: View, tree: Tree) -> dict[int, Any]:
    """What `tree` has at each of the view's places, which may be more than an array."""
    entries: dict[int, Any] = {}
    jax.tree.map(entries.__setitem__, view, tree)
    return entries


def _shown(view: View, tree: Tree) -> Tree:
    return jax.tree.map(jax.tree.leaves(tree).__getitem__, view)


def _with_shown(tree: Tree, view: View, shown: Tree) -> Tree:
    """`tree`, with the arrays of `view` from `shown`."""
    return jax.tree.map(_entries(view, shown).get, places_of(tree), tree)
