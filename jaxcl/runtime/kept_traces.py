"""Traced programs on disk, so that a later process neither traces nor lowers them again."""

import functools
import hashlib
import pickle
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

Result = TypeVar("Result")
Name = Callable[..., str | None]
"""From a function's arguments, a digest of all that its trace depends on, if that is known."""


def name_for(value: Any, arguments: Tree, stand_ins: Mapping[int, Any] | None = None) -> str | None:
    """The `fingerprint` of `value`, traced with `arguments`. Without a cache there is none."""
    if _folder() is None:
        return None
    leaves, structure = jax.tree.flatten(arguments)
    kinds = [(kind.shape, str(kind.dtype), kind.weak_type) for kind in map(jax.typeof, leaves)]
    return fingerprint((value, structure, kinds), stand_ins)


def remembered(name: str | None, compute: Callable[[], Result]) -> Result:
    """`compute()`, or what it gave under this name before. A file that is not whole is a miss."""
    if name is None or (folder := _folder()) is None:
        with without_collections():
            return compute()
    path = folder / hashlib.sha256(name.encode()).hexdigest()
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(content := stored[CHECKSUM_BYTES:]).digest() == stored[:CHECKSUM_BYTES]:
            path.touch()
            # As with compiled programs, whoever can write to the cache can run code here.
            return pickle.loads(content)
    with without_collections():
        result = compute()
    with suppress(OSError, pickle.PicklingError, AttributeError, TypeError):  # It only saves time.
        if len(content := pickle.dumps(result)) <= LARGEST_BYTES:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(hashlib.sha256(content).digest() + content)
            for old in sorted(folder.iterdir(), key=lambda file: -file.stat().st_mtime)[MOST_KEPT:]:
                old.unlink()
    return result


def kept(function: Callable[..., Tree], name: Name | None = None, **options: Any) -> Any:
    """`jax.jit(function, **options)`, for the host alone: it has no derivative and no `vmap`.

    By default a trace is known by the `fingerprint` of `function`.
    """

    # JAX traces this once for each kind of arguments and settings, as it would the function.
    @functools.wraps(function, assigned=["__name__"], updated=[])
    def call(*arguments: Tree) -> Tree:
        own = name_for(function, arguments) if name is None else name(*arguments)
        found = own and remembered(f"{own} program", lambda: _exported(function, arguments))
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
        results, result_structure = jax.tree.flatten(function(*structure.unflatten(leaves)))
        structures.append(result_structure)
        return results

    kinds = [
        jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)
        for kind in map(jax.typeof, leaves)
    ]
    flat.trace(kinds)  # so that the function's own errors are not taken for those below
    try:
        return jax.export.export(flat)(kinds).serialize(), structures[0]
    except (NotImplementedError, ValueError, KeyError):  # a callback, or a kernel that may change
        return None


def _folder() -> Path | None:
    """Inside JAX's cache, if that is local. Of several devices, results would keep one."""
    settings = jax.config.values
    cache = settings["jax_compilation_cache_dir"]
    is_debugging = any(settings[f"jax_{name}"] for name in ("disable_jit", "debug_nans"))
    if not cache or "://" in str(cache) or is_debugging or jax.device_count() > 1:
        return None
    return Path(cache) / "traces" if settings["jax_enable_compilation_cache"] else None
