"""Plans are made on the host, by NumPy's generators. A traced key gets there by a callback."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from jaxcl.errors import InputError
from jaxcl.types import Key, Tree

Method = TypeVar("Method", bound=Callable[..., Any])


def seed_words(key: Key | np.ndarray) -> list[int]:
    """A concrete key's data. In a callback it comes as an array, and JAX must not be called."""
    with jax.ensure_compile_time_eval():
        return np.asarray(key if isinstance(key, np.ndarray) else jax.random.key_data(key)).tolist()


def on_host(function: Callable[[Any], Tree], key: Key) -> Tree:
    """`function(key)`, whose shapes must not depend on the key, also if that is traced."""
    is_traced = isinstance(key, jax.core.Tracer)
    with jax.ensure_compile_time_eval():
        example = function(jax.random.key(0) if is_traced else key)
    if not is_traced:
        return example
    shapes = jax.eval_shape(lambda tree: tree, example)

    def call(words: Any) -> Tree:
        result = function(np.asarray(words))
        return jax.tree.map(lambda leaf, like: np.asarray(leaf, like.dtype), result, shapes)

    return jax.pure_callback(call, shapes, jax.random.key_data(key), vmap_method="sequential")


def takes_traced_keys(plan: Method) -> Method:
    """Lets a stream's `plan` be called under `jit` and `vmap`."""

    @functools.wraps(plan)
    def traceable(self: Any, key: Key, start: int, stop: int) -> Tree:
        if isinstance(start, jax.core.Tracer) or isinstance(stop, jax.core.Tracer):
            raise InputError("start and stop set a plan's shapes, so they cannot be traced.")
        if not isinstance(key, jax.core.Tracer):
            return plan(self, key, start, stop)
        return on_host(lambda key: plan(self, key, start, stop), key)

    return cast(Method, traceable)
