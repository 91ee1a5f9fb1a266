"""A stream's options as plain JSON, by which a stored run tells its own stream from another."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np


def changed_fields(options: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    values = ((field, getattr(options, field.name)) for field in dataclasses.fields(options))
    return {field.name: plain(value) for field, value in values if value != field.default}


def own_attributes(stream: object, inherited: Collection[str]) -> dict[str, Any]:
    """The plain public attributes of a stream, and of those of its classes that are not ours."""
    kind = type(stream)
    found: dict[str, Any] = {}
    for owner in reversed(kind.__mro__):
        if not owner.__module__.startswith("jaxcl."):
            found |= vars(owner)
    found |= vars(stream)
    described = {
        name: plain(value)
        for name, value in found.items()
        if not (name.startswith("_") or name in inherited)
        # What a cached property holds depends on whether it has been read yet.
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }
    return {name: value for name, value in sorted(described.items()) if value is not None}


def plain(value: Any) -> Any:
    """`value` as JSON holds it: an array by its hash, and `None` for what is not plain data."""
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        if array.ndim == 0 or array.dtype.hasobject:
            return plain(array.tolist())
        return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    if isinstance(value, tuple | list | range):
        return list(map(plain, value))
    return value if isinstance(value, int | str) else None
