"""A frozen transformer with weights that a method adds, under the model's kind of heads."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import optax

from jaxcl.errors import InputError
from jaxcl.learners.training import Trained
from jaxcl.models.heads import with_heads
from jaxcl.models.wrapping import training_with
from jaxcl.types import Additions, Encoded, Key, Model, Spec, TaskInfo, Tree, Weights

PRETRAINED = "pretrained"
"""Its place in `Weights.frozen`."""

Encode = Callable[[Additions], Encoded]
"""The pretrained transformer, on one batch."""


class Shapes(NamedTuple):
    depth: int
    width: int
    features: int
    dtype: Any
    blank: jax.Array
    """As in `Backbone`."""


def encoder_of(model: Model, frozen: Tree, x: Tree) -> Encode:
    assert model.backbone is not None
    return functools.partial(model.backbone.apply, frozen[PRETRAINED], x)


def extension(
    name: str,
    init: Callable[[Key, Shapes], Weights],
    features: Callable[[Encode, Weights], jax.Array],
) -> Callable[[Model], Model]:
    """For `Part.extend`. `init` gives the added weights, of which any frozen are a dictionary."""

    def extend(model: Model) -> Model:
        def init_trunk(key: Key, spec: Spec) -> Weights:
            if model.backbone is None:
                raise InputError(
                    f"{name} adds to a pretrained transformer, and the model {model.name} is none. "
                    "Use the model transformer, unwrapped."
                )
            frozen = {PRETRAINED: model.backbone.init(spec)}
            plain = jax.eval_shape(encoder_of(model, frozen, spec.padding().x), Additions())
            depth, *_, width = plain.attended.shape
            features, blank = plain.features, model.backbone.blank(frozen[PRETRAINED])
            own = init(key, Shapes(depth, width, features.shape[-1], features.dtype, blank))
            return own._replace(frozen=frozen | (own.frozen or {}))

        def apply(weights: Weights, _: TaskInfo, x: Tree) -> jax.Array:
            return features(encoder_of(model, weights.frozen, x), weights)

        kept = "name", "pretrained_on", "pretrained", "history", "options", "backbone"
        trunk = Model(init_trunk, apply, **{field: getattr(model, field) for field in kept})
        if model.backbone and (rounded := model.backbone.for_training):
            trunk = training_with(trunk, lambda own: own | {PRETRAINED: rounded(own[PRETRAINED])})
        headed = with_heads(trunk, model.backbone.heads if model.backbone else "shared")

        def init_whole(key: Key, spec: Spec) -> Weights:
            """Classes that never train against each other would keep their starting noise."""
            weights = headed.init(key, spec)
            return weights._replace(heads=optax.tree.zeros_like(weights.heads))

        return headed._replace(init=init_whole)

    return extend


def refuse_earlier_runs(name: str, training: Mapping[str, Any]) -> None:
    if isinstance(training.get("initial_weights"), Trained):
        raise InputError(
            f"{name} keeps earlier tasks outside the weights that train, so `initial_weights` "
            "would lose them. Extend the run instead."
        )
