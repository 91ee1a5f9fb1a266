"""A Flax NNX module as a `Model`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxcl.errors import InputError
from jaxcl.models.adapters.modules import (
    Call,
    SharedOptions,
    adapt,
    arrays_by_path,
    is_key,
    warn_of_test_mode,
    with_arrays,
)
from jaxcl.options import recorded
from jaxcl.types import Key, Model, Tree


@recorded(SharedOptions)
def from_nnx(
    module: Any,
    *,
    arguments: Mapping[str, Any] | None = None,
    training_mode: bool | Mapping[str, Any] | None = None,
    activations: Callable[[Any, jax.Array], Mapping[str, jax.Array]] | None = None,
    **options: Any,
) -> Model:
    """A model from an NNX module, or from a function `rngs -> module`.

    A function gives each seed its own initial weights. Only `nnx.Param` variables are trained.

    Args:
        module: the module, its class, or that function.
        arguments, training_mode: as for `from_linen`. Training also calls `module.train()`.
        activations: `activations(module, x)` gives the layers' activations by name.
        options: those of `from_functions`.
    """
    from flax import nnx

    is_made = isinstance(module, nnx.Module)

    def build(key: Key) -> Any:
        built = nnx.clone(module) if is_made else _made_by(module, nnx.Rngs(key))
        if not isinstance(built, nnx.Module):
            raise InputError("from_nnx needs an nnx.Module, or a function from nnx.Rngs to one.")
        return built

    template = build(jax.random.key(0))
    if training_mode is None and any(_is_training(node) for _, node in nnx.iter_graph(template)):
        warn_of_test_mode(template)
    template.eval()
    graph, *parts = nnx.split(template, nnx.Param, ...)

    def init(key: Key, x: Tree, given: Tree) -> tuple[Tree, ...]:
        return given or tuple(map(arrays_by_path, nnx.split(build(key), nnx.Param, ...)[1:]))

    def merged(params: Tree, state: Tree, key: Key | None = None) -> Any:
        others = with_arrays(parts[1], state)
        others = others if key is None else _reseeded(others, key)
        return nnx.merge(graph, with_arrays(parts[0], params), others)

    def call(network: Any, x: Tree, training: bool, key: Key) -> Any:
        asked = Call(arguments, training_mode)
        return network(x, **asked.keywords(network, training, key, rngs=nnx.Rngs(key)))

    def apply(params: Tree, state: Tree, x: Tree) -> jax.Array:
        return call(merged(params, state), x, False, jax.random.key(0))

    def apply_training(params: Tree, state: Tree, x: Tree, key: Key) -> tuple[Any, Tree]:
        state_key, call_key = jax.random.split(key)
        network = merged(params, state, state_key)
        network.train()
        outputs = call(network, x, True, call_key)
        moved = arrays_by_path(nnx.split(network, (nnx.Param, nnx.RngState), ...)[-1])
        return outputs, {name: moved.get(name, value) for name, value in state.items()}

    def each_layer(params: Tree, state: Tree, x: Tree) -> Mapping[str, jax.Array]:
        assert activations is not None
        return activations(merged(params, state), x)

    def own_trees(params: Tree) -> list[Tree]:
        state = with_arrays(parts[0], params)
        return [state, nnx.to_pure_dict(state)]

    return adapt(
        template,
        init,
        (lambda: tuple(map(arrays_by_path, parts))) if is_made else None,
        options,
        own_trees=own_trees,
        apply=apply,
        apply_training=apply_training if training_mode else None,
        activations=activations and each_layer,
    )


def _made_by(make: Callable[..., Any], rngs: Any) -> Any:
    """Flax's own modules take `rngs` by keyword only."""
    # A module's metaclass hides the signature of its constructor.
    constructor = make.__init__ if isinstance(make, type) else make  # type: ignore[misc]
    parameter = inspect.signature(constructor).parameters.get("rngs")
    by_keyword = parameter is not None and parameter.kind is parameter.KEYWORD_ONLY
    return make(rngs=rngs) if by_keyword else make(rngs)


def _is_training(layer: Any) -> bool:
    drops = getattr(layer, "rate", 0) or getattr(layer, "dropout_rate", 0)
    if hasattr(layer, "deterministic") and drops:
        return not layer.deterministic
    return not getattr(layer, "use_running_average", True)


def _reseeded(state: Tree, key: Key) -> Tree:
    leaves, structure = jax.tree.flatten(state)
    fresh = (
        jax.random.split(jax.random.fold_in(key, place), leaf.shape) if is_key(leaf) else leaf
        for place, leaf in enumerate(leaves)
    )
    return jax.tree.unflatten(structure, fresh)
