"""Plain functions as a `Model`. The other adapters are built on this one."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.errors import InputError
from jaxcl.models.adapters.convolutions import with_fast_convolutions
from jaxcl.models.heads import with_heads, without_heads
from jaxcl.models.inputs import count_rows, with_pixels_scaled
from jaxcl.options import recorded
from jaxcl.types import Key, Model, Spec, TaskInfo, Tree, Weights


@recorded()
def from_functions(
    init: Callable[[Key, Tree], Tree],
    apply: Callable[..., Tree],
    *,
    has_state: bool = False,
    heads: str | None = None,
    frozen: bool = False,
    name: str = "custom",
    pretrained_on: str | None = None,
    apply_training: Callable[..., Any] | None = None,
    activations: Callable[..., Mapping[str, jax.Array]] | None = None,
) -> Model:
    """A model from `init(key, x) -> params` and `apply(params, x) -> outputs`.

    `x` is a batch: an array or a pytree of them, in the stream's types but with pixels scaled to
    [0, 1]. Where a lone array holds whole numbers as floats, a network that cannot take those, such
    as one that looks up token ids, gets them as int32.

    Outputs have a row for each example, and for a dictionary of targets the same keys. Single
    numbers need no last axis. Weights and outputs may be bfloat16 or float16.

    `heads` take their shape from the targets, with a head for each array of a dictionary. With
    targets by position, features of shape (rows, length, ...) share one head, and others get
    weights for each position. A task's mask of classes applies only to targets that are one array.

    Args:
        has_state: `init` gives `(params, state)`, and `apply(params, state, x)` takes both. No
            gradient changes the state.
        heads: `None` if the outputs are the logits, or the numbers predicted. If they are
            features, `"shared"` adds one linear head and `"task"` one for each task.
        frozen: trains those heads alone.
        name: what reports and folders call the model.
        pretrained_on: the data that the initial weights have seen.
        apply_training: `apply` for training steps, with a key after `x`. With `has_state`, it
            gives `(outputs, state)`.
        activations: takes `apply`'s arguments, and gives the layers' activations by name.
    """
    if frozen and heads is None:
        raise InputError('a frozen model needs a head to train: add heads="shared" or "task".')

    def held(weights: Weights) -> list[Tree]:
        params = weights.frozen["params"] if frozen else weights.shared
        return [params, weights.frozen["state"]] if has_state else [params]

    def call(function: Any, weights: Weights, x: Tree, *more: Any) -> Any:
        return with_fast_convolutions(
            lambda: _on_inputs(lambda x: function(*held(weights), x, *more), x)[0]
        )

    def run(weights: Weights, _: TaskInfo, x: Tree) -> Tree:
        return _one_row_each(call(apply, weights, x), x, name)

    def train(weights: Weights, _: TaskInfo, x: Tree, key: Key) -> tuple[Tree, Tree]:
        result = call(apply_training, weights, x, key)
        if not has_state:
            return _one_row_each(result, x, name), weights.frozen
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError(f"apply_training of the model {name!r} must give (outputs, state).")
        return _one_row_each(result[0], x, name), {**weights.frozen, "state": result[1]}

    def start(key: Key, x: Tree) -> Weights:
        params, state = init(key, x) if has_state else (init(key, x), None)
        if frozen:
            weights = Weights({}, frozen={"params": params, "state": state})
        else:
            _require_trainable(params, name)
            weights = Weights(params, frozen={"state": state} if has_state else None)
        jax.eval_shape(apply, *held(weights), x)
        return weights

    def init_weights(key: Key, spec: Spec) -> Weights:
        weights, as_ids = _on_inputs(lambda x: start(key, x), spec.padding().x)
        if as_ids and not spec.whole_inputs:
            raise InputError(
                f"the model {name!r} takes integers, but its inputs are not whole numbers below "
                "2²⁴. Give it ids in an array of integers, with a learner that does not scale its "
                "inputs."
            )
        return weights

    trunk = Model(init_weights, run, name=name, pretrained_on=pretrained_on)._replace(
        apply_training=apply_training and train,
        activations=activations and (lambda weights, _, x: call(activations, weights, x)),
    )
    return without_heads(trunk) if heads is None else with_heads(trunk, heads)


def _on_inputs(function: Callable[[Tree], Any], x: Tree) -> tuple[Any, bool]:
    """The result, and whether it took `x` as ids, which only the network can tell."""
    try:
        return function(with_pixels_scaled(x)), False
    except InputError:
        raise
    # Each framework refuses float ids in its own way.
    except (TypeError, ValueError, IndexError, AssertionError, RuntimeError) as refusal:
        try:
            return function(x.astype(jnp.int32)), True
        except InputError:
            raise
        except Exception:
            raise refusal from None


def _one_row_each(outputs: Tree, x: Tree, name: str) -> Tree:
    """A single number for each example gets the last axis that all other outputs have."""
    rows, shapes = count_rows(x), [jnp.shape(leaf) for leaf in jax.tree.leaves(outputs)]
    if {shape[:1] for shape in shapes} != {(rows,)}:
        raise InputError(
            f"the model {name!r} must give one array, or a pytree of them, with a row for each "
            f"example, but for a batch of {rows} it gave {jax.tree.map(jnp.shape, outputs)}."
        )
    return jax.tree.map(lambda leaf: leaf[:, None] if leaf.ndim == 1 else leaf, outputs)


def _require_trainable(params: Tree, name: str) -> None:
    for path, leaf in jax.tree.leaves_with_path(params):
        if not (hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)):
            raise InputError(
                f"the parameter {jax.tree_util.keystr(path)} of the model {name!r} is not an "
                "array of floats, so it cannot be trained. Make it part of the state."
            )
