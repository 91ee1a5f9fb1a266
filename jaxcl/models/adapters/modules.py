"""What the adapters of Linen, NNX and Equinox modules share."""

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.errors import InputError
from jaxcl.models.adapters.functions import from_functions
from jaxcl.types import UNKNOWN_DATA, Key, Model, Spec, Tree, Weights

# The usual names of a module's mode, with their values in training.
MODES = {
    **dict.fromkeys(("train", "training", "is_training", "is_train"), True),
    **dict.fromkeys(("deterministic", "use_running_average", "inference"), False),
}
KEYS = ("key", "rng")


@dataclass(frozen=True, kw_only=True)
class SharedOptions:
    """What these adapters pass on to `from_functions`."""

    heads: str | None = None
    """`shared` or `task` adds linear heads, if the outputs are features."""
    frozen: bool = False
    """Trains those heads alone."""
    name: str | None = None
    """What reports and folders call the model."""
    pretrained_on: str | None = None
    """The data that ready-made weights have seen."""


def adapt(
    module: object,
    init: Callable[[Key, Tree, Tree], Tree],
    ready_made: Callable[[], Tree] | None,
    options: Mapping[str, Any],
    own_trees: Callable[[Tree], Sequence[Tree]],
    **functions: Any,
) -> Model:
    """`init(key, x, given)` gets the arrays of `ready_made()`, or `None` if it is to draw them."""
    # Weights that come ready-made may have been trained on anything.
    defaults = {"name": type(module).__name__, "pretrained_on": ready_made and UNKNOWN_DATA}

    def starting_from(given: Tree) -> Model:
        start = functools.partial(init, given=given)  # type: ignore[call-arg]
        return from_functions(start, **functions, has_state=True, **{**defaults, **options})

    def init_weights(key: Key, spec: Spec) -> Weights:
        given = ready_made and jax.tree.map(jnp.asarray, spec.pretrained or ready_made())
        return starting_from(given).init(key, spec)

    return starting_from(None)._replace(
        init=init_weights, own_trees=own_trees, pretrained=ready_made
    )


class Call(NamedTuple):
    """How a user asked for a module to be called."""

    arguments: Mapping[str, Any] | None
    training_mode: bool | Mapping[str, Any] | None

    def keywords(
        self, module: Any, training: bool, key: Key, positional: int = 1, **random: Any
    ) -> dict[str, Any]:
        """For a call with `positional` arguments. Modes and keys that it needs are filled in."""
        keywords, random = dict(self.arguments or {}), dict.fromkeys(KEYS, key) | random
        for name, parameter in [*inspect.signature(module).parameters.items()][positional:]:
            variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            lacking = parameter.default is parameter.empty and not (variadic or name in keywords)
            if name in MODES and (self.training_mode or lacking):
                keywords[name] = MODES[name] == training
            elif name in random and (training or lacking):
                keywords[name] = random[name]
            elif lacking:
                raise InputError(
                    f"{type(module).__name__} needs the argument {name!r}. Give its value at test "
                    f"time, as in arguments={{{name!r}: ...}}."
                )
        if training and isinstance(self.training_mode, Mapping):
            keywords |= self.training_mode
        return keywords


def warn_of_test_mode(module: object) -> None:
    warnings.warn(
        f"{type(module).__name__} has dropout or batch norm, but trains as at test time. Pass "
        "training_mode=True to use them in training, or training_mode=False to keep it so.",
        stacklevel=5,
    )


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def arrays_by_path(tree: Tree) -> dict[str, jax.Array]:
    """A framework's tree as a plain dictionary, which any optimiser or file format takes."""
    return {
        jax.tree_util.keystr(path): jax.random.key_data(leaf) if is_key(leaf) else jnp.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
        if isinstance(leaf, jax.Array | np.ndarray)
    }


def with_arrays(template: Tree, arrays: Mapping[str, jax.Array]) -> Tree:
    """Undoes `arrays_by_path`. Leaves that are not arrays come from `template`."""

    def restore(path: Any, leaf: Any) -> Any:
        value = arrays.get(jax.tree_util.keystr(path), leaf)
        if is_key(leaf):
            return jax.random.wrap_key_data(value, impl=jax.random.key_impl(leaf))
        return value

    return jax.tree.map_with_path(restore, template)
