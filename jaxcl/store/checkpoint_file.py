"""One checkpoint: JSON and arrays in a safetensors file, under a checksum of the whole file."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from jaxcl.errors import InputError
from jaxcl.types import Tree

FORMAT_VERSION = 1
DOCUMENT, ARRAY = "document", "$array"
BLANK_CHECKSUM = b"0" * 64
CHECKSUM = re.compile(rb'"sha256":"([0-9a-f]{64})"')


class DamagedError(ValueError):
    """The bytes are not those that were written."""


def encode(content: Mapping[str, Any]) -> bytes:
    """`content` is JSON, in which any value may also be a NumPy array."""
    arrays: dict[str, np.ndarray] = {}

    def pack(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            # safetensors saves other layouts with wrong values, and says nothing.
            arrays[name] = np.asarray(value, order="C")
            return {ARRAY: name}
        if isinstance(value, Mapping):
            return {key: pack(entry, f"{name}/{key}") for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return [pack(entry, f"{name}/{index}") for index, entry in enumerate(value)]
        return value

    document = json.dumps({"format": FORMAT_VERSION} | pack(content, ""), allow_nan=False)
    arrays[DOCUMENT] = np.frombuffer(document.encode(), np.uint8)
    blank = safetensors.numpy.save(arrays, {"sha256": BLANK_CHECKSUM.decode()})
    return blank.replace(BLANK_CHECKSUM, hashlib.sha256(blank).hexdigest().encode(), 1)


def decode(file: bytes, source: object) -> dict[str, Any]:
    found = CHECKSUM.search(file)
    blank = b"" if found is None else file.replace(found[1], BLANK_CHECKSUM, 1)
    if found is None or hashlib.sha256(blank).hexdigest().encode() != found[1]:
        raise DamagedError
    arrays = safetensors.numpy.load(file)
    content = json.loads(
        arrays[DOCUMENT].tobytes(),
        object_hook=lambda entry: arrays[entry[ARRAY]] if ARRAY in entry else entry,
    )
    if (version := content.pop("format")) != FORMAT_VERSION:
        raise InputError(
            f"{source} has format {version}, and this jaxcl reads format {FORMAT_VERSION}. "
            "Upgrade jaxcl."
        )
    return content


def flatten(tree: Tree) -> dict[str, np.ndarray]:
    """A pytree's arrays, by their paths."""
    return {_name(path): _to_host(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten(like: Tree, arrays: Mapping[str, np.ndarray]) -> Tree:
    """Undoes `flatten`, given a tree of the same shapes."""
    unused = set(arrays)

    def restore(path: Any, leaf: Any) -> Any:
        name = _name(path)
        raw = jax.eval_shape(jax.random.key_data, leaf) if _is_key(leaf) else leaf
        stored = arrays.get(name)
        if stored is None or (stored.shape, stored.itemsize) != (raw.shape, raw.dtype.itemsize):
            raise _mismatch(name)
        unused.remove(name)
        if _is_key(leaf):
            return jax.random.wrap_key_data(jax.device_put(stored), dtype=leaf.dtype)
        return jax.device_put(stored.view(raw.dtype))

    tree = jax.tree.map_with_path(restore, like)
    if unused:
        raise _mismatch(min(unused))
    return tree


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
    # NumPy has no bfloat16 of its own, so those bits are stored as integers.
    return array.view(f"u{array.itemsize}") if array.dtype.kind == "V" else array
