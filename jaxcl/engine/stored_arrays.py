"""A pytree as named arrays on the host, and back."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.tree_util import GetAttrKey

from jaxcl.errors import InputError
from jaxcl.types import Tree

Copies: TypeAlias = dict[int, Any]
"""Arrays that have been moved, by the originals' ids, so that one held twice is moved once."""


def flatten(tree: Tree, copies: Copies | None = None) -> dict[str, np.ndarray]:
    """A pytree's arrays, by their paths and in their order."""
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(path): _once(_to_host, leaf, copies) for path, leaf in leaves}


def unflatten(like: Tree, arrays: Mapping[str, np.ndarray], copies: Copies | None = None) -> Tree:
    """Undoes `flatten`, given a tree of the same shapes.

    A field of a named tuple may have been renamed since: it is then known by its place.
    """
    leaves, structure = jax.tree.flatten_with_path(like)
    names = {_name(path) for path, _ in leaves}
    arrays = dict(_migrated(name, array, names) for name, array in arrays.items())
    others = (name for name in arrays if name not in names)
    restored = []
    for path, leaf in leaves:
        if (name := _name(path)) not in arrays:
            name = next(others, "")
            if not _differs_in_fields_only(path, name):
                raise _mismatch(_name(path))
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
    if unused := next(others, None):
        raise _mismatch(unused)
    return jax.tree.unflatten(structure, restored)


def _migrated(name: str, array: np.ndarray, names: set[str]) -> tuple[str, np.ndarray]:
    """A schedule-free run that stored `z` stored its training weights. It goes on from those."""
    lead = re.sub(r"(optimizer_state/(.*?/)??)z/", r"\1lead/", name, count=1)
    return (lead, np.zeros_like(array)) if name not in names and lead in names else (name, array)


def _once(move: Callable[[Any], Any], array: Any, copies: Copies | None) -> Any:
    copies = {} if copies is None else copies
    if id(array) not in copies:
        copies[id(array)] = move(array)
    return copies[id(array)]


def _differs_in_fields_only(path: Any, name: str) -> bool:
    pattern = ("[^/]+" if isinstance(key, GetAttrKey) else re.escape(_name([key])) for key in path)
    return re.fullmatch("/".join(pattern), name) is not None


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
