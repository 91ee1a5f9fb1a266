"""Published weights from a safetensors file, with their shapes and values checked."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from jaxcl.errors import InputError

FLOATS = ("F16", "BF16", "F32", "F64")


class Tensors(NamedTuple):
    source: object
    """What messages call the file."""
    file: Any
    names: dict[str, str]
    """The name under which each tensor is stored."""

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.file.get_slice(self.names[name]).get_shape())

    def read(self, name: str, *shape: int) -> np.ndarray:
        """As float32. −1 in the shape stands for any size."""
        if name not in self.names:
            raise self.fault(name, "is missing")
        own = self.shape(name)
        if len(own) != len(shape) or any(n not in (-1, m) for n, m in zip(shape, own, strict=True)):
            raise self.fault(name, f"has the shape {own}, not {shape}")
        if (dtype := self.file.get_slice(self.names[name]).get_dtype()) not in FLOATS:
            raise self.fault(name, f"has the type {dtype}")
        with np.errstate(over="ignore"):
            array = self.file.get_tensor(self.names[name]).astype(np.float32, copy=False)
        if not np.isfinite(array).all() or (name.endswith("running_var") and (array < 0).any()):
            raise self.fault(name, "has an impossible value")
        return array

    def fault(self, name: str, problem: str) -> InputError:
        return InputError(f"{self.source}: the tensor {name} {problem}. Use other weights.")


@contextlib.contextmanager
def opened(path: Path, source: object) -> Iterator[Tensors]:
    try:
        with safe_open(path, "np") as file:
            yield Tensors(source, file, {name: name for name in file.keys()})  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{source}: cannot read {path.name} as a safetensors file ({error}). Download or save "
            "it again."
        ) from None
