"""Traced programs on disk, so that a later process neither traces nor lowers them again."""

import functools
import hashlib
import os
import pickle
import threading
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import jax

from jaxcl.lazy import without_collections
from jaxcl.runtime.fingerprints import fingerprint
from jaxcl.types import Tree

MOST_KEPT = 1000
LARGEST_BYTES = 2**22
CHECKSUM_BYTES = hashlib.sha256().digest_size
UNFIT_SETTINGS = "disable_jit", "debug_nans", "debug_infs", "default_device"
"""A kept trace cannot be stepped through, and runs only on the default backend."""

Result = TypeVar("Result")
Name = Callable[..., str | None]
"""From a function's arguments, a digest of all that its trace depends on, if that is known."""


class _Listening(type):
    def __subclasscheck__(cls, category: type) -> bool:
        if not issubclass(category, DeprecationWarning | PendingDeprecationWarning):
            _heard.warnings = _count_warnings() + 1
        return False


class _NoWarning(Warning, metaclass=_Listening):
    """A filter for it hears each warning and matches none. `catch_warnings` is not for threads."""


_heard = threading.local()


def _count_warnings() -> int:
    return getattr(_heard, "warnings", 0)


def keeps_traces() -> bool:
    return _folder() is not None


def name_for(value: Any, arguments: Tree, stand_ins: Mapping[int, Any] | None = None) -> str | None:
    """The `fingerprint` of `value`, traced with `arguments`. Without a cache there is none."""
    if not keeps_traces():
        return None
    return fingerprint((value, jax.tree.structure(arguments), kinds_of(arguments)), stand_ins)


def kinds_of(arrays: Tree) -> list[Any]:
    kinds = map(jax.typeof, jax.tree.leaves(arrays))
    return [(kind.shape, str(kind.dtype), kind.weak_type) for kind in kinds]


def remembered(name: str | None, compute: Callable[[], Result]) -> Result:
    """`compute()`, or what it gave under this name before. A file that is not whole is a miss.

    What warned is not kept, so that a later process warns too.
    """
    if name is None or (folder := _folder()) is None:
        with without_collections():
            return compute()
    path = folder / hashlib.sha256(name.encode()).hexdigest()
    with suppress(Exception):
        stored = path.read_bytes()
        if hashlib.sha256(content := stored[CHECKSUM_BYTES:]).digest() == stored[:CHECKSUM_BYTES]:
            with suppress(OSError):
                os.utime(path)
            # As with compiled programs, whoever can write to the cache can run code here.
            return pickle.loads(content)
    warnings.simplefilter("default", _NoWarning)
    before = _count_warnings()
    with without_collections():
        result = compute()
    if _count_warnings() == before:
        with suppress(Exception):  # It only saves time.
            _store(path, result)
    return result


def _store(path: Path, result: Any) -> None:
    # A tree's structure may hold an object that only equals itself.
    if len(content := pickle.dumps(result)) > LARGEST_BYTES or pickle.loads(content) != result:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(hashlib.sha256(content).digest() + content)
    own = path.parent.glob("[0-9a-f]" * len(path.name))  # The folder may have been a user's.
    for old in sorted(own, key=lambda file: -file.stat().st_mtime)[MOST_KEPT:]:
        old.unlink()


def kept(function: Callable[..., Tree], name: Name | None = None, **options: Any) -> Any:
    """`jax.jit(function, **options)`, for the host alone: it has no derivative and no `vmap`.

    By default a trace is known by the `fingerprint` of `function`.
    """

    # JAX traces this once for each kind of arguments and settings, as it would the function.
    @functools.wraps(function, assigned=["__name__"], updated=[])
    def call(*arguments: Tree) -> Tree:
        own = name_for(function, arguments) if name is None else name(*arguments)
        own = own and f"{own} program {kinds_of(arguments)}"
        found = own and remembered(own, lambda: _exported(function, arguments))
        if not found:
            with without_collections():
                return function(*arguments)
        program, structure = found
        return structure.unflatten(jax.export.deserialize(program).call(jax.tree.leaves(arguments)))

    return jax.jit(call, **options)


def _exported(function: Callable[..., Tree], arguments: Tree) -> tuple[bytearray, Any] | None:
    """With flat arguments and results, since `jax.export` stores only registered pytrees."""
    leaves, structure = jax.tree.flatten(arguments)
    structures = []

    @jax.jit
    def flat(leaves: list[jax.Array]) -> list[jax.Array]:
        given = jax.tree.unflatten(structure, leaves)
        results, result_structure = jax.tree.flatten(function(*given))
        structures.append(result_structure)
        return results

    kinds = [
        jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)
        for kind in map(jax.typeof, leaves)
    ]
    flat.trace(kinds)  # so that the function's own errors are not taken for those below
    try:
        return jax.export.export(flat)(kinds).serialize(), structures[0]
    except Exception:  # a callback, a kernel that may change, or a key of our own
        return None


def _folder() -> Path | None:
    """Inside JAX's cache, if that is local. Of several devices, results would keep one."""
    settings = jax.config.values
    cache = settings["jax_compilation_cache_dir"]
    is_unfit = any(settings[f"jax_{name}"] for name in UNFIT_SETTINGS)
    if not cache or "://" in str(cache) or is_unfit or jax.device_count() > 1:
        return None
    return Path(cache) / "traces" if settings["jax_enable_compilation_cache"] else None
