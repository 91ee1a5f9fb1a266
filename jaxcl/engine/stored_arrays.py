"""A pytree as named arrays on the host, and back."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxcl.errors import InputError
from jaxcl.store.migrations.runs import with_todays_names
from jaxcl.types import Tree

Copies: TypeAlias = dict[int, Any]
"""Arrays that have been moved, by the originals' ids, so that one held twice is moved once."""


def flatten(tree: Tree, copies: Copies | None = None) -> dict[str, np.ndarray]:
    """A pytree's arrays, by their paths and in their order."""
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(path): _once(_to_host, leaf, copies) for path, leaf in leaves}


def unflatten(like: Tree, arrays: Mapping[str, np.ndarray], copies: Copies | None = None) -> Tree:
    """Undoes `flatten`, given a tree of the same shapes."""
    leaves, structure = jax.tree.flatten_with_path(like)
    names = {_name(path) for path, _ in leaves}
    arrays = with_todays_names(arrays, names)
    if odd := names ^ arrays.keys():
        raise _mismatch(min(odd))
    restored = []
    for path, leaf in leaves:
        name = _name(path)
        raw = jax.eval_shape(jax.random.key_data, leaf) if _is_key(leaf) else leaf
        # NumPy has no bfloat16 of its own, so those bits are stored as integers.
        as_bits = np.dtype(raw.dtype).kind == "V"
        stored = arrays[name]
        if stored.shape != raw.shape or (
            as_bits != (stored.dtype == np.uint16) and stored.dtype != raw.dtype
        ):
            raise _mismatch(name)

        def to_device(
            stored: np.ndarray, leaf: Any = leaf, dtype: Any = raw.dtype, as_bits: bool = as_bits
        ) -> Any:
            array = jax.device_put(
                stored.view(dtype) if as_bits else stored.astype(dtype, copy=False)
            )
            return jax.random.wrap_key_data(array, dtype=leaf.dtype) if _is_key(leaf) else array

        restored.append(_once(to_device, stored, copies))
    return jax.tree.unflatten(structure, restored)


def _once(move: Callable[[Any], Any], array: Any, copies: Copies | None) -> Any:
    copies = {} if copies is None else copies
    if id(array) not in copies:
        copies[id(array)] = move(array)
    return copies[id(array)]


def _mismatch(name: str) -> InputError:
    return InputError(
        f"the stored model does not fit this learner, at {name}: use the learner that made it."
    )


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_host(leaf: Any) -> np.ndarray:
    array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return array.view(f"u{array.itemsize}") if array.dtype.kind == "V" else array
