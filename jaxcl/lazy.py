"""Public names that are imported on first use, and as quickly as can be."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any


@contextmanager
def without_collections() -> Iterator[None]:
    """Importing and tracing make millions of objects that stay, which Python keeps examining."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def on_first_use(module: str, homes: Mapping[str, Sequence[str]]) -> Callable[[str], Any]:
    """A `__getattr__` for `module`. `homes` lists the names that each of jaxcl's modules has."""

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in names:
                return getattr(import_module(f"jaxcl.{home}"), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
