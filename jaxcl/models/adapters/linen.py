"""A Flax Linen module as a `Model`."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import flax.linen as nn
import jax
from flax import errors

from jaxcl.errors import InputError
from jaxcl.models.adapters.modules import (
    MODES,
    Call,
    SharedOptions,
    adapt,
    warn_of_test_mode,
)
from jaxcl.models.pytrees import path_name
from jaxcl.options import recorded
from jaxcl.types import Key, Model, Tree

TEST_MODE = 'Put it in test mode, for example with arguments={"train": False}.'


@recorded(SharedOptions)
def from_linen(
    module: nn.Module,
    variables: Mapping[str, Tree] | None = None,
    *,
    arguments: Mapping[str, Any] | None = None,
    training_mode: bool | Mapping[str, Any] | None = None,
    **options: Any,
) -> Model:
    """A model from a Linen module. Only its `params` collection is trained.

    Args:
        module: it takes a batch. A required `train`, `deterministic` or `key` is filled in.
        variables: replace the random initial ones.
        arguments: keywords for every call.
        training_mode: `True` uses dropout and batch statistics in training steps, by setting the
            module's `train`, `training` or `deterministic`. For a switch of another name, give
            the keywords of a training call.
        options: those of `from_functions`.
    """
    if not isinstance(module, nn.Module):
        raise InputError("from_linen needs an instance of flax.linen.Module, such as Net().")

    def bound_call(training: bool, key: Key) -> tuple[Any, dict[str, Any]]:
        keywords = Call(arguments, training_mode).keywords(module, training, key)
        if not training_mode:
            return module, keywords
        # A mode is an argument or an attribute, and Linen refuses to have both.
        attributes: dict[str, Any] = {
            name: MODES[name] == training
            for name in MODES.keys() & {field.name for field in dataclasses.fields(module)}
            if getattr(module, name) is not None or name not in keywords
        }
        others = {name: value for name, value in keywords.items() if name not in attributes}
        return module.clone(**attributes), others

    def call(params: Tree, state: Tree, x: Tree, **settings: Any) -> Any:
        tested, keywords = bound_call(False, jax.random.key(0))
        with _explained(module):
            return tested.apply({"params": params, **state}, x, **settings, **keywords)

    def init(key: Key, x: Tree, given: Tree) -> tuple[Tree, Tree]:
        tested, keywords = bound_call(False, jax.random.key(0))
        with _explained(module):
            state = dict(tested.init(key, x, **keywords) if given is None else given)
        params = state.pop("params", {})
        if training_mode is None and not arguments and _has_modes(call, params, state, x):
            warn_of_test_mode(module)
        return params, state

    def apply_training(params: Tree, state: Tree, x: Tree, key: Key) -> tuple[Any, Tree]:
        trained, keywords = bound_call(True, key)
        # Linen draws from `params` for any stream of random numbers that it is not given.
        settings = {"rngs": {"params": key}, "mutable": list(state)}
        outputs, moved = trained.apply({"params": params, **state}, x, **settings, **keywords)
        return outputs, {**state, **moved}

    def activations(params: Tree, state: Tree, x: Tree) -> dict[str, jax.Array]:
        _, captured = call(params, state, x, capture_intermediates=True, mutable="intermediates")
        leaves = jax.tree.leaves_with_path(captured["intermediates"])
        return {name: leaf for path, leaf in leaves if (name := _layer_name(path))}

    return adapt(
        module,
        init,
        None if variables is None else lambda: dict(variables),
        options,
        own_trees=lambda params: [params, {"params": params}],
        apply=call,
        apply_training=apply_training if training_mode else None,
        activations=activations,
    )


def _layer_name(path: Any) -> str:
    """`Dense_0` for that layer's output, and `Dense_0/1` if it is called a second time."""
    name = path_name(path).removesuffix("/0")
    return "/".join(word for word in name.split("/") if word != "__call__")


def _has_modes(call: Callable[..., Any], *arguments: Any) -> bool:
    found = []

    def notice(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        rate = layer.rate if isinstance(layer, nn.Dropout) else getattr(layer, "dropout_rate", 0)
        found.append(isinstance(layer, nn.BatchNorm) or bool(rate))
        return method(*args, **kwargs)

    with nn.intercept_methods(notice):
        jax.eval_shape(lambda: call(*arguments))
    return any(found)


@contextmanager
def _explained(module: nn.Module) -> Iterator[None]:
    name = type(module).__name__
    try:
        yield
    except (errors.ModifyScopeVariableError, errors.InvalidRngError):
        raise InputError(
            f"{name} updates its state or draws random numbers, as batch norm and dropout do in "
            f"training. {TEST_MODE} With training_mode=True, it is switched for you."
        ) from None
    except (
        errors.ApplyScopeInvalidVariablesTypeError,
        errors.ScopeParamShapeError,
        errors.ScopeParamNotFoundError,
        errors.ScopeCollectionNotFound,
    ) as error:
        reason = str(error).partition(" (https")[0]
        raise InputError(
            f"the variables do not fit {name}: {reason} Give all that its `init` returns for "
            "these inputs."
        ) from None
    except ValueError as error:
        if "must be passed to the constructor or at call time" not in str(error):
            raise
        raise InputError(f"a layer of {name} has no mode: {error} {TEST_MODE}") from None
