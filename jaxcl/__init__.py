"""Continual learning in JAX, with risk certificates."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxcl import bounds, data, engine, learners, models, oracle, streams, types
    from jaxcl.bounds import Certificate, Ledger, certify, samples_needed
    from jaxcl.engine import DivergenceError, Run, extend, run, sweep
    from jaxcl.errors import InputError, RunError
    from jaxcl.features import with_features
    from jaxcl.store import read_ledger, write_ledger
    from jaxcl.types import Loss

__all__ = [
    "Certificate",
    "DivergenceError",
    "InputError",
    "Ledger",
    "Loss",
    "Run",
    "RunError",
    "bounds",
    "certify",
    "data",
    "engine",
    "extend",
    "learners",
    "models",
    "oracle",
    "read_ledger",
    "run",
    "samples_needed",
    "streams",
    "sweep",
    "types",
    "with_features",
    "write_ledger",
]

# Names are imported on first use, so that `jaxcl --help` does not wait for JAX.
_HOMES = {
    "bounds": ("Certificate", "Ledger", "certify", "samples_needed"),
    "engine": ("DivergenceError", "Run", "extend", "run", "sweep"),
    "errors": ("InputError", "RunError"),
    "features": ("with_features",),
    "store": ("read_ledger", "write_ledger"),
    "types": ("Loss",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jaxcl.{home}"), name)
    if name in __all__:
        return import_module(f"jaxcl.{name}")
    raise AttributeError(f"module 'jaxcl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
