"""The weights in a learner's state. Those that never change are kept once for all runs."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcl.errors import InputError, local_path
from jaxcl.models.low_rank import adapters_in
from jaxcl.types import Learner, TaskInfo, Tree, Weights


def _is_weights(node: Any) -> bool:
    return isinstance(node, Weights)


def weights_in(tree: Tree) -> list[Weights]:
    return list(filter(_is_weights, jax.tree.leaves(tree, is_leaf=_is_weights)))


def trainable_weights(state: Tree, task: TaskInfo | None = None) -> Weights:
    """A learner's weights without the frozen ones, and with one head: the task's, or the first."""
    if not (found := weights_in(state)):
        raise InputError("the learner's state holds no Weights.")
    head = np.array([0 if task is None else int(task.head)])
    heads = jax.tree.map(lambda leaf: leaf[head % len(leaf)], found[0].heads)
    return Weights(found[0].shared, heads)


def weights_to_hand_on(state: Tree, task: TaskInfo | None) -> Weights:
    """`trainable_weights`, as another run's `initial_weights`."""
    if any(adapters_in(weights.frozen) for weights in weights_in(state)):
        raise InputError(
            "this run keeps earlier tasks' adapters outside the weights that train, so "
            "`initial_weights` would lose them. Extend the run instead."
        )
    return trainable_weights(state, task)


def export(learner: Learner, state: Tree, folder: str | os.PathLike[str]) -> None:
    if (plain := learner.plain) is None or plain.model.export is None or plain.predict_latest:
        raise InputError("only a language_model that a method such as sgd trained can be exported.")
    plain.model.export(plain.weights(state), local_path(folder))


def sharing_frozen(tree: Tree, first: Tree) -> Tree:
    """`tree`, with the very arrays of `first` wherever its frozen weights equal those."""

    def share(own: Any, other: Any) -> Any:
        return other if own is other or np.array_equal(_bits(own), _bits(other)) else own

    def on_node(own: Any, other: Any) -> Any:
        if not _is_weights(own):
            return own
        return own._replace(frozen=jax.tree.map(share, own.frozen, other.frozen))

    return jax.tree.map(on_node, tree, first, is_leaf=_is_weights)


def _bits(leaf: jax.Array) -> jax.Array:
    return (
        jax.random.key_data(leaf)
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        else leaf
    )


def passed_through(traced: Any, arguments: Tree, among: int) -> tuple[int | None, ...]:
    """For each output of a traced function, the leaf of `arguments` that it returns untouched.

    Only the first `among` leaves count, and any other output gives `None`.
    """
    jaxpr = traced.jaxpr.jaxpr
    # What the function closes over may come before its arguments.
    inputs = jaxpr.invars[len(jaxpr.invars) - len(jax.tree.leaves(arguments)) :]
    places = {id(variable): place for place, variable in enumerate(inputs[:among])}
    return tuple(places.get(id(variable)) for variable in jaxpr.outvars)


def computed_part(outputs: Tree, sources: Sequence[int | None]) -> list[Any]:
    """The leaves of `outputs`, with `None` for those that were passed through."""
    leaves = jax.tree.leaves(outputs)
    return [leaf if source is None else None for leaf, source in zip(leaves, sources, strict=True)]


def completed(
    computed: Sequence[Any], sources: Sequence[int | None], inputs: Sequence[Any]
) -> list[Any]:
    """Undoes `computed_part`."""
    return [leaf if at is None else inputs[at] for leaf, at in zip(computed, sources, strict=True)]
