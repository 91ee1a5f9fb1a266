"""Public names that are imported on first use."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any


def on_first_use(module: str, homes: Mapping[str, Sequence[str]]) -> Callable[[str], Any]:
    """A `__getattr__` for `module`. `homes` lists the names that each of jaxcl's modules has."""

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in names:
                return getattr(import_module(f"jaxcl.{home}"), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
