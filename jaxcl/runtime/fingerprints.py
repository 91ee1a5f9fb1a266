"""A digest of all that a trace can depend on, where that can be known without tracing.

It follows functions through their closures, defaults and globals. Only jaxcl's code and that of its
libraries can be followed so, since anyone else's may read a file or a clock. That has no digest.
"""

import functools
import hashlib
import marshal
import operator
import os
import pickle
import sys
import types
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import flax
import jax
import numpy as np
import psutil
from flax.ids import FlaxId
from jax.extend.core import Primitive

LIBRARIES = ("jaxcl", "jax", "jaxlib", "flax", "optax", "chex")
"""An edit to any of their files changes every digest."""
STABLE = {"numpy", "ml_dtypes", "builtins", "abc", "collections", "contextlib", "copyreg", "enum"}
STABLE |= {"dataclasses", "functools", "itertools", "logging", "math", "operator", "re", "types"}
STABLE |= {"typing", "inspect", "numbers", "_collections", "_functools", "_operator"}
MOST_BYTES = 2**26
PLAIN = {bool, int, float, str, bytes, type(None), tuple, list, dict, pickle.PickleBuffer}
WRAPPERS = type(jax.jit(abs)), type(functools.cache(abs)), staticmethod, classmethod
METHODS = types.FunctionType, property, functools.cached_property, *WRAPPERS
MADE_IN_C = 1 << 8
"""The flag of a class that cannot be changed."""
STARTED = psutil.Process().create_time()
"""Taken now, since a forked process runs the text that its parent read."""

_first_seen: dict[str, list[Any] | None] = {}


def fingerprint(value: Any, stand_ins: Mapping[int, Any] | None = None) -> str | None:
    """Of `value`, JAX's settings and the libraries, or `None` if anything in it is unknown.

    Args:
        value: functions, with whatever else their trace depends on.
        stand_ins: by `id`, what describes an object in place of its code and contents.
    """
    if (files := _library_files()) is None or _was_patched_meanwhile():
        return None
    device, mesh = jax.local_devices()[0], str(jax.sharding.get_abstract_mesh())
    devices = device.platform, device.device_kind, device.client.platform_version, mesh
    settings, digest = (jax.config.values, repr(flax.config)), _Digest()
    digest.write(ascii([files, sys.version, np.__version__, settings, devices]).encode())
    try:
        _Follower(digest, stand_ins or {}).follow(value)
    except Exception:  # An object may raise anything as it is pickled.
        return None
    return digest.hash.hexdigest()


@functools.cache
def _library_files() -> str | None:
    """`None` if a file is newer than this process, which may then be running its earlier text."""
    firsts = [str(__import__(name).__file__) for name in LIBRARIES]
    files = sorted(
        os.path.join(folder, name)  # noqa: PTH118 (a fifth of the time)
        for first in firsts
        for folder, _, names in os.walk(Path(first).parent)
        for name in names
        if name.endswith((".py", ".so", ".pyd"))
    )
    try:
        stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, firsts + files)]
    except OSError:  # a library in an archive, or an editor's link to nothing
        return None
    if max(changed for *_, changed in stamps) / 1e9 >= STARTED:
        return None
    return hashlib.sha256(ascii([files, stamps]).encode()).hexdigest()


def _was_patched_meanwhile() -> bool:
    """Whether a library's global was replaced or reloaded. `jax.jit` keeps traces from before."""
    for name, module in sys.modules.copy().items():
        if "._" not in name and name.partition(".")[0] in LIBRARIES:
            values = list(getattr(module, "__dict__", {}).values())
            before = _first_seen.get(name, values)
            is_same = before is not None and all(map(operator.is_, before, values))
            _first_seen[name] = values if is_same else None
    return None in _first_seen.values()


class _Digest:
    def __init__(self) -> None:
        self.hash, self._size = hashlib.sha256(), 0

    def write(self, content: Any) -> None:
        self._size += memoryview(content).nbytes
        if self._size > MOST_BYTES:
            raise pickle.PicklingError("too large to be worth following")
        self.hash.update(content)


class _Follower(pickle.Pickler):
    """Pickling reaches all of an object's state. These bytes are hashed, and never loaded."""

    def __init__(self, digest: _Digest, stand_ins: Mapping[int, Any]) -> None:
        super().__init__(digest, protocol=5)
        self.fast = True  # so that equal values give equal bytes, whether or not they are shared
        self._stand_ins, self._numbers, self._code = stand_ins, dict[int, int](), list[Any]()
        self._modules: dict[FlaxId, int] = {}

    def follow(self, value: Any) -> None:
        self.dump(value)
        for each in self._code:  # It grows meanwhile.
            self.dump(_of_class(each) if isinstance(each, type) else _of_function(each))

    def persistent_id(self, value: Any) -> Any:
        if type(value) in PLAIN:
            return None
        if id(value) in self._stand_ins:
            return "stand-in", self._stand_ins[id(value)]
        if isinstance(value, types.FunctionType | type):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self._code)
                self._code.append(value)
            return "code", self._numbers[id(value)]
        if isinstance(value, FlaxId):  # It counts every module that the process has made.
            return "module", self._modules.setdefault(value, len(self._modules))
        if isinstance(value, types.BuiltinFunctionType):
            _require_known(value.__module__ or "builtins")
        _require_known(type(value).__module__)
        parts = _parts(value)
        return None if parts is None else (type(value), parts)


def _parts(value: Any) -> Any:
    """For the objects that do not pickle, or not in the same way in every process."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if value is jax.config or isinstance(value, type(jax.default_matmul_precision)):
        return getattr(value, "name", "")  # Every digest has the settings' values.
    if isinstance(value, types.ModuleType):
        return value.__name__, _require_known(value.__name__)
    if isinstance(value, Primitive):
        return value.name
    if isinstance(value, types.CodeType):
        return marshal.dumps(value, 2)  # Later versions tell which objects are shared.
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, WRAPPERS):
        return value.__wrapped__  # type: ignore[union-attr]
    if isinstance(value, property):
        return value.fget
    if isinstance(value, functools.cached_property):
        return value.func
    return dict(value) if isinstance(value, types.MappingProxyType) else None


@functools.cache
def _require_known(module: str) -> bool:
    """Whether it is jaxcl's own."""
    package = module.partition(".")[0]
    if package not in STABLE and package not in LIBRARIES:
        raise pickle.PicklingError(f"{module} may depend on anything")
    return package == "jaxcl"


def _of_class(kind: type) -> Any:
    name = kind.__module__, kind.__qualname__
    if not _require_known(kind.__module__):
        # A class that a library makes on request, as `nn.remat` does, holds its caller's code.
        if not _is_told_by_its_name(kind):
            raise pickle.PicklingError(f"{name} does not tell what the class is")
        return name
    members = {
        label: member
        for label, member in vars(kind).items()
        # A named tuple's `__new__` belongs to no module.
        if not label.startswith("_") or (isinstance(member, METHODS) and label != "__new__")
    }
    return name, kind.__bases__, members


@functools.cache
def _is_told_by_its_name(kind: type) -> bool:
    members = vars(sys.modules[kind.__module__]).values()
    return bool(kind.__flags__ & MADE_IN_C) or any(member is kind for member in members)


def _of_function(function: types.FunctionType) -> Any:
    # `functools.wraps` copies a function's names, but not those of its code and globals.
    code, scope = function.__code__, function.__globals__
    is_own = _require_known(scope.get("__name__", ""))
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    # A script may have replaced a global of ours, or an attribute of a library that we call.
    used = list(_used(scope, _names_in(code), set())) if is_own else []
    return code, function.__defaults__, function.__kwdefaults__, cells, used


@functools.cache
def _names_in(code: types.CodeType) -> list[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return sorted(set(code.co_names).union(*inner))


def _used(scope: Mapping[str, Any], names: Collection[str], entered: set[str]) -> Iterator[Any]:
    for name in names:
        if name.startswith("__") or name not in scope:
            continue
        if not isinstance(value := scope[name], types.ModuleType):
            yield name, value
        elif value.__name__.partition(".")[0] in LIBRARIES and value.__name__ not in entered:
            entered.add(value.__name__)
            yield from _used(vars(value), names, entered)
