"""An Equinox module as a `Model`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxcl.errors import InputError
from jaxcl.models.adapters.modules import (
    Call,
    SharedOptions,
    adapt,
    arrays_by_path,
    warn_of_test_mode,
    with_arrays,
)
from jaxcl.models.inputs import count_rows
from jaxcl.models.pytrees import nodes_of
from jaxcl.options import recorded
from jaxcl.types import Key, Model, Tree


@recorded(SharedOptions)
def from_equinox(
    module: Any,
    *,
    arguments: Mapping[str, Any] | None = None,
    training_mode: bool | Mapping[str, Any] | None = None,
    activations: Callable[[Any, jax.Array], Mapping[str, jax.Array]] | None = None,
    **options: Any,
) -> Model:
    """A model from an Equinox module, or from a function `key -> module`.

    The module takes one example. A stateful one comes as the pair `(module, state)`, and is called
    as `module(x, state)`. Its floating-point arrays are trained, and its state is not.

    Args:
        module: the module, that pair, or a function that makes either.
        arguments, training_mode: as for `from_linen`. Training leaves inference mode, with a `key`
            for each example. `BatchNorm` starts with variances of 0, so it needs a training step or
            statistics before it predicts.
        activations: takes the module and then the same arguments, and gives the layers' activations
            by name.
        options: those of `from_functions`.
    """
    import equinox as eqx

    is_made = isinstance(module, eqx.Module | tuple)

    def build(key: Key) -> tuple[Any, Tree]:
        built = module if is_made else module(key)
        network, state = built if isinstance(built, tuple) else (built, None)
        if not isinstance(network, eqx.Module):
            raise InputError("from_equinox needs an eqx.Module, or a function from a key to one.")
        if state is None and jax.tree.leaves(eqx.nn.State(network)):
            raise InputError(
                f"{type(network).__name__} has state, such as batch-norm statistics. Give the "
                "pair that eqx.nn.make_with_state returns."
            )
        return network, state

    def split(network: Any, state: Tree) -> tuple[Tree, Tree]:
        params, rest = eqx.partition(eqx.nn.inference_mode(network), eqx.is_inexact_array)
        return params, (rest, state)

    template = build(jax.random.key(0))
    parts = split(*template)
    norms = nodes_of(eqx.nn.BatchNorm, template[0])
    dropouts = [layer for layer in nodes_of(eqx.nn.Dropout, template[0]) if layer.p > 0]
    if training_mode is None and not all(layer.inference for layer in [*norms, *dropouts]):
        warn_of_test_mode(template[0])

    def init(key: Key, x: Tree, given: Tree) -> tuple[Tree, ...]:
        return given or tuple(map(arrays_by_path, split(*build(key))))

    def merged(params: Tree, fixed: Tree) -> tuple[Any, list[Tree]]:
        """The network, and what follows the example in a call."""
        rest, state = with_arrays(parts[1], fixed)
        return eqx.combine(with_arrays(parts[0], params), rest), [] if state is None else [state]

    def call(network: Any, state: list[Tree], one: Tree, training: bool, key: Key) -> Tree:
        keywords = Call(arguments, training_mode).keywords(network, training, key, 1 + len(state))
        result = network(one, *state, **keywords)
        return tuple(result) if state else (result, None)

    def apply(params: Tree, fixed: Tree, x: Tree) -> jax.Array:
        network, state = merged(params, fixed)
        return jax.vmap(lambda one: call(network, state, one, False, jax.random.key(0))[0])(x)

    def apply_training(params: Tree, fixed: Tree, x: Tree, key: Key) -> tuple[Any, Tree]:
        network, state = merged(params, fixed)
        network = eqx.nn.inference_mode(network, False)
        outputs, moved = jax.vmap(
            lambda one, key: call(network, state, one, True, key),
            out_axes=(0, None),
            axis_name=norms[0].axis_name if norms else "batch",
        )(x, jax.random.split(key, count_rows(x)))
        return outputs, {**fixed, **arrays_by_path((None, moved))}

    def each_layer(params: Tree, fixed: Tree, x: Tree) -> Mapping[str, jax.Array]:
        assert activations is not None
        network, state = merged(params, fixed)
        return jax.vmap(lambda one: activations(network, one, *state))(x)

    def own_trees(params: Tree) -> list[Tree]:
        # optax would call labels that are a module, so Equinox advises a list around both.
        return [network := with_arrays(parts[0], params), [network]]

    return adapt(
        template[0],
        init,
        (lambda: tuple(map(arrays_by_path, parts))) if is_made else None,
        options,
        own_trees=own_trees,
        apply=apply,
        apply_training=apply_training if training_mode else None,
        activations=activations and each_layer,
    )
