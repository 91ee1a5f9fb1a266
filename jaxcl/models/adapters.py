"""A user's own Linen, NNX or Equinox model, or plain functions, as a `Model`.

Every adapter runs the network as at test time and discards changes to its state, so nothing but
the trained weights can depend on a bound sample.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict, Unpack

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import errors as flax_errors

from jaxcl.errors import InputError
from jaxcl.models.checkpoints import UNKNOWN_DATA
from jaxcl.models.heads import as_float, mask_classes, with_heads
from jaxcl.types import Key, Model, Spec, TaskInfo, Tree, Weights


class Options(TypedDict, total=False):
    """What the other adapters pass on to `from_functions`."""

    heads: str | None
    frozen: bool
    name: str
    pretrained_on: str | None


def from_functions(
    init: Callable[[Key, jax.Array], Tree],
    apply: Callable[..., jax.Array],
    *,
    has_state: bool = False,
    heads: str | None = None,
    frozen: bool = False,
    name: str = "custom",
    pretrained_on: str | None = None,
) -> Model:
    """A model from `init(key, x) -> params` and `apply(params, x) -> outputs`.

    `x` is a batch, with pixels scaled to [0, 1].

    Args:
        has_state: `init` gives `(params, state)`, and `apply(params, state, x)` takes both. The
            state is never trained.
        heads: `None` if the outputs are the logits. If they are features, `"shared"` adds one
            linear head and `"task"` one for each task.
        frozen: trains those heads alone.
        pretrained_on: the data that the initial weights have seen.
    """
    if frozen and heads is None:
        raise InputError('a frozen model needs a head to train: add heads="shared" or "task".')

    def run(weights: Weights, x: jax.Array) -> jax.Array:
        params = weights.frozen["params"] if frozen else weights.shared
        outputs = apply(params, weights.frozen["state"], x) if has_state else apply(params, x)
        if not isinstance(outputs, jax.Array) or outputs.ndim < 2 or len(outputs) != len(x):
            raise InputError(
                f"the model {name!r} must give one array with a row for each example, but for a "
                f"batch of {len(x)} it gave the shape {jax.tree.map(jnp.shape, outputs)}."
            )
        return outputs

    def init_weights(key: Key, x: jax.Array) -> Weights:
        params, state = init(key, x) if has_state else (init(key, x), None)
        if frozen:
            return Weights({}, frozen={"params": params, "state": state})
        _require_trainable(params, name)
        return Weights(params, frozen={"state": state} if has_state else None)

    def features(weights: Weights, x: jax.Array, squaring: bool) -> jax.Array:
        return run(weights, x).reshape(len(x), -1)

    def init_whole(key: Key, spec: Spec) -> Weights:
        example = jnp.zeros((1, *spec.input_shape))
        weights = init_weights(key, example)
        if (shape := jax.eval_shape(run, weights, example).shape[1:]) != (spec.classes,):
            raise InputError(
                f"the model {name!r} gives outputs of shape {shape}, but the stream has "
                f'{spec.classes} classes. Change its last layer, or add heads="shared".'
            )
        return weights

    def apply_whole(weights: Weights, info: TaskInfo, x: jax.Array) -> jax.Array:
        return mask_classes(run(weights, as_float(x)), info)

    if heads is None:
        return Model(init_whole, apply_whole, name=name, pretrained_on=pretrained_on)
    return with_heads(init_weights, features, heads, name)._replace(pretrained_on=pretrained_on)


def from_linen(
    module: nn.Module,
    variables: Mapping[str, Tree] | None = None,
    *,
    arguments: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Model:
    """A model from a Linen module. Only its `params` collection is trained.

    `variables` replace the random initial ones. `arguments` go to every call, as in
    `{"train": False}`. Other options are those of `from_functions`.
    """
    if not isinstance(module, nn.Module):
        raise InputError("from_linen needs an instance of flax.linen.Module, such as Net().")
    arguments = dict(arguments or {})

    def init(key: Key, x: jax.Array) -> tuple[Tree, Tree]:
        initial = module.init(key, x, **arguments) if variables is None else variables
        state = dict(jax.tree.map(jnp.asarray, initial))
        return state.pop("params", {}), state

    def apply(params: Tree, state: Tree, x: jax.Array) -> Any:
        try:
            return module.apply({"params": params, **state}, x, **arguments)
        except (flax_errors.ModifyScopeVariableError, flax_errors.InvalidRngError):
            raise InputError(
                f"{type(module).__name__} updates its state or draws random numbers, as batch "
                "norm and dropout do in training. Put it in test mode, for example with "
                'arguments={"train": False}.'
            ) from None
        except (
            flax_errors.ApplyScopeInvalidVariablesTypeError,
            flax_errors.ScopeParamShapeError,
            flax_errors.ScopeParamNotFoundError,
            flax_errors.ScopeCollectionNotFound,
        ) as error:
            reason = str(error).partition(" (https")[0]
            raise InputError(
                f"the variables do not fit {type(module).__name__}: {reason} Give all that its "
                "`init` returns for these inputs."
            ) from None

    return _adapt(init, apply, module, variables is not None, options)


def from_nnx(module: Any, **options: Unpack[Options]) -> Model:
    """A model from an NNX module, or from a function `rngs -> module`.

    A function gives each seed its own initial weights. Only `nnx.Param` variables are trained.
    Options are those of `from_functions`.
    """
    from flax import nnx

    given = isinstance(module, nnx.Module)

    def build(key: Key) -> Any:
        built = nnx.clone(module) if given else module(nnx.Rngs(key))
        if not isinstance(built, nnx.Module):
            raise InputError("from_nnx needs an nnx.Module, or a function from nnx.Rngs to one.")
        built.eval()
        return built

    template = build(jax.random.key(0))
    graph, *parts = nnx.split(template, nnx.Param, ...)

    def init(key: Key, x: jax.Array) -> tuple[Tree, Tree]:
        _, *fresh = nnx.split(build(key), nnx.Param, ...)
        return _arrays_by_path(fresh[0]), _arrays_by_path(fresh[1])

    def apply(params: Tree, state: Tree, x: jax.Array) -> jax.Array:
        return nnx.merge(graph, _with_arrays(parts[0], params), _with_arrays(parts[1], state))(x)

    return _adapt(init, apply, template, given, options)


def from_equinox(module: Any, **options: Unpack[Options]) -> Model:
    """A model from an Equinox module, or from a function `key -> module`.

    The module takes one example. A stateful one comes as the pair `(module, state)`, and is called
    as `module(x, state)`. Its floating-point arrays are trained, and its state is not. Options
    are those of `from_functions`.
    """
    import equinox as eqx

    given = isinstance(module, eqx.Module | tuple)

    def build(key: Key) -> tuple[Tree, Tree]:
        built = module if given else module(key)
        network, state = built if isinstance(built, tuple) else (built, None)
        if not isinstance(network, eqx.Module):
            raise InputError("from_equinox needs an eqx.Module, or a function from a key to one.")
        if state is None and jax.tree.leaves(eqx.nn.State(network)):
            raise InputError(
                f"{type(network).__name__} has state, such as batch-norm statistics. Give the "
                "pair that eqx.nn.make_with_state returns."
            )
        params, rest = eqx.partition(eqx.nn.inference_mode(network), eqx.is_inexact_array)
        return params, (rest, state)

    parts = build(jax.random.key(0))

    def init(key: Key, x: jax.Array) -> tuple[Tree, Tree]:
        params, fixed = build(key)
        return _arrays_by_path(params), _arrays_by_path(fixed)

    def apply(params: Tree, fixed: Tree, x: jax.Array) -> jax.Array:
        rest, state = _with_arrays(parts[1], fixed)
        network = eqx.combine(_with_arrays(parts[0], params), rest)
        return jax.vmap(lambda one: network(one) if state is None else network(one, state)[0])(x)

    return _adapt(init, apply, parts[0], given, options)


def _adapt(
    init: Callable[[Key, jax.Array], Tree],
    apply: Callable[..., jax.Array],
    module: object,
    has_weights: bool,
    options: Options,
) -> Model:
    # Weights that come ready-made may have been trained on anything.
    defaults: Options = {
        "name": type(module).__name__,
        "pretrained_on": UNKNOWN_DATA if has_weights else None,
    }
    return from_functions(init, apply, has_state=True, **(defaults | options))


def _require_trainable(params: Tree, name: str) -> None:
    for path, leaf in jax.tree.leaves_with_path(params):
        if not (hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)):
            raise InputError(
                f"the parameter {jax.tree_util.keystr(path)} of the model {name!r} is not an "
                "array of floats, so it cannot be trained. Make it part of the state."
            )


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _arrays_by_path(tree: Tree) -> dict[str, jax.Array]:
    """A framework's tree as a plain dictionary, which any optimiser or file format takes."""
    return {
        jax.tree_util.keystr(path): jax.random.key_data(leaf) if _is_key(leaf) else jnp.array(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
        if isinstance(leaf, jax.Array | np.ndarray)
    }


def _with_arrays(template: Tree, arrays: Mapping[str, jax.Array]) -> Tree:
    """Undoes `_arrays_by_path`. Leaves that are not arrays come from `template`."""

    def restore(path: Any, leaf: Any) -> Any:
        value = arrays.get(jax.tree_util.keystr(path), leaf)
        if _is_key(leaf):
            return jax.random.wrap_key_data(value, impl=jax.random.key_impl(leaf))
        return value

    return jax.tree.map_with_path(restore, template)
