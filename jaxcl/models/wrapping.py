"""A model around another: one that keeps more frozen weights, or changes the inputs."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jaxcl.errors import InputError
from jaxcl.models.pytrees import path_name
from jaxcl.options import recorded
from jaxcl.types import Key, Model, Spec, TaskInfo, Tree, Weights

NAMES_LISTED = 12


def wrapped(
    model: Model,
    init: Callable[[Key, Spec], Weights],
    enter: Callable[[Weights, TaskInfo, Tree], tuple[Weights, Tree]],
    store: Callable[[Tree, Tree], Tree],
    leave: Callable[[Weights, jax.Array], jax.Array] = lambda weights, logits: logits,
) -> Model:
    """`model` in every mode that it has, between `enter` and `leave`.

    `enter` gives the inner weights and inputs, and `store(frozen, inner)` puts the inner model's
    frozen weights back.
    """

    def inside(
        function: Callable[..., Any], weights: Weights, info: TaskInfo, x: Tree, *key: Key
    ) -> Any:
        inner, x = enter(weights, info, x)
        return function(inner, info, x, *key)

    def with_logits(function: Any) -> Any:
        return function and (
            lambda weights, info, x: leave(weights, inside(function, weights, info, x))
        )

    def apply_training(weights: Weights, info: TaskInfo, x: Tree, key: Key) -> Tree:
        assert model.apply_training is not None
        logits, frozen = inside(model.apply_training, weights, info, x, key)
        return leave(weights, logits), store(weights.frozen, frozen)

    activations = model.activations
    return model._replace(
        init=init,
        backbone=None,
        export=None,
        apply=with_logits(model.apply),
        apply_squaring=with_logits(model.apply_squaring),
        apply_training=model.apply_training and apply_training,
        activations=activations
        and (lambda weights, info, x: inside(activations, weights, info, x)),
    )


def training_with(model: Model, rounded: Callable[[Tree], Tree] | None) -> Model:
    """A model whose training steps, and nothing else, see `rounded(weights.frozen)`."""
    if rounded is None:
        return model

    def apply_training(weights: Weights, info: TaskInfo, x: Tree, key: Key) -> Tree:
        outputs = model.apply(weights._replace(frozen=rounded(weights.frozen)), info, x)
        return outputs, weights.frozen

    return model._replace(apply_training=apply_training)


@recorded()
def train_only(model: Model, weights: str | Callable[[str], bool]) -> Model:
    """The model with only some `weights` trained, beside any heads. The others are frozen.

    Frozen weights cost no KL and no optimiser state. `weights` is a regular expression that is
    searched for in each weight's name, such as `Dense_1/kernel`, or a function of that name.

    Args:
        model: any model.

    >>> from jaxcl.models import mlp
    >>> from jaxcl.types import Spec
    >>> biases = train_only(mlp([5]), "bias").init(jax.random.key(0), Spec((3,), classes=2))
    >>> jax.tree.map(lambda leaf: leaf.shape, biases.shared)
    {'Dense_0': {'bias': (5,), 'kernel': None}}
    """
    try:
        trains = weights if callable(weights) else re.compile(weights).search
    except (re.error, TypeError) as error:
        raise InputError(f"weights must be a regular expression or a function: {error}.") from None

    def init(key: Key, spec: Spec) -> Weights:
        whole = model.init(key, spec)
        names = [path_name(path) for path, _ in jax.tree.leaves_with_path(whole.shared)]
        if not any(map(trains, names)) and (whole.heads is None or not callable(weights)):
            listed = ", ".join(names[:NAMES_LISTED]) + ", …" * (len(names) > NAMES_LISTED)
            raise InputError(f"train_only chooses none of the weights of {model.name!r}: {listed}.")
        trained = jax.tree.map_with_path(
            lambda path, leaf: leaf if trains(path_name(path)) else None, whole.shared
        )
        held = jax.tree.map(lambda leaf, own: leaf if own is None else None, whole.shared, trained)
        return Weights(trained, whole.heads, {"held": held, "model": whole.frozen})

    def enter(outer: Weights, info: TaskInfo | None, x: Tree) -> tuple[Weights, Tree]:
        shared = jax.tree.map(
            lambda trained, held: held if trained is None else trained,
            outer.shared,
            outer.frozen["held"],
            is_leaf=lambda node: node is None,
        )
        return Weights(shared, outer.heads, outer.frozen["model"]), x

    def export(outer: Weights, folder: Path) -> None:
        assert model.export is not None
        model.export(enter(outer, None, None)[0], folder)

    partly = wrapped(model, init, enter, lambda frozen, inner: {**frozen, "model": inner})
    return partly._replace(export=model.export and export)
