"""A pool of labelled examples, checked once when it is made."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from jaxcl.errors import InputError
from jaxcl.types import Numeric

# Public image sets hold a few accidental copies. More than this share means that files overlap.
TOLERATED_COPIES = 0.01
FLATTENED_IMAGE = 256
"""Rows at least this wide are checked for copies, as images are."""
MAX_CLASSES = 100_000
VALUES_CHECKED_AT_ONCE = 2**24
WORDNET_ID = re.compile(r"n\d{8}\b")
IMAGENET_NAME = re.compile(r"image[-_]?net|imagewoof|imagewang", re.IGNORECASE)


class Examples(Protocol):
    """An array, or anything else that reads the examples with given ids."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, ids: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples and their labels. An example's id is its position."""

    x: Examples
    y: np.ndarray
    """Labels from 0, as indices into `class_names`."""
    class_names: tuple[str, ...]
    name: str = "arrays"
    failed_premises: Mapping[int, str] = field(default_factory=dict)
    derived_from: str | None = None
    """A larger data set that these examples come from, and that pretrained weights may know."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.x, np.ndarray) and not isinstance(self.x, np.memmap)


def from_arrays(
    x: Numeric, y: Numeric, classes: int | Sequence[str] | None = None, *, name: str = "arrays"
) -> Dataset:
    """A data set from inputs and whole-number labels that count from 0.

    Inputs of type uint8 are pixels, and stay as they are. Others become float32. A `np.memmap`
    stays on disk, and is read a few tasks at a time. `classes` is their number or their names.
    """
    try:
        x, y = x if isinstance(x, np.memmap) else np.asarray(x), np.asarray(y)
    except ValueError:
        raise InputError(f"{name}: every example must have the same shape.") from None
    if x.dtype.kind not in "biuf" or y.dtype.kind not in "biuf":
        raise InputError(f"{name}: x and y must hold numbers, not {x.dtype} and {y.dtype}.")
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if x.ndim < 2 or y.ndim != 1 or len(x) != len(y) or x.size == 0:
        raise InputError(
            f"{name}: x has shape {x.shape} and y has shape {y.shape}. Give one row of x and "
            "one label for each example."
        )
    if x.dtype != np.uint8 and not isinstance(x, np.memmap):
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False)
    if x.dtype.kind == "f":
        _require_finite(x, name)

    names = None if classes is None else _class_names(classes)
    limit = MAX_CLASSES if names is None else len(names)
    if (outside := ~((y >= 0) & (y < limit) & (y == np.floor(y)))).any():
        raise InputError(
            f"{name}: example {outside.argmax()} has the label {y[outside][0]}, but labels must "
            f"be whole numbers from 0 to {limit - 1}."
        )
    names = names or _class_names(int(y.max()) + 1)
    if len(names) < 2:
        raise InputError(f"{name}: every example has the same label; two classes are needed.")
    return Dataset(x, y.astype(np.int32), names, name, _find_copies(x), origin(names))


def origin(class_names: Sequence[str], title: str = "") -> str | None:
    """`Dataset.derived_from`, as far as the names of the classes and of the data set tell."""
    if IMAGENET_NAME.search(title) or any(map(WORDNET_ID.match, class_names)):
        return "ImageNet"
    return None


def _require_finite(x: np.ndarray, name: str) -> None:
    step = max(VALUES_CHECKED_AT_ONCE // x[0].size, 1)
    for start in range(0, len(x), step):
        block = x[start : start + step]
        if (broken := ~np.isfinite(block).reshape(len(block), -1).all(1)).any():
            example = start + broken.argmax()
            raise InputError(f"{name}: example {example} has a value that is not finite.")


def _class_names(classes: int | Sequence[str]) -> tuple[str, ...]:
    return tuple(map(str, range(classes) if isinstance(classes, int | np.integer) else classes))


def _find_copies(x: np.ndarray) -> dict[int, str]:
    # Rows of a table repeat by chance, but images do not.
    if x.ndim < 3 and x.shape[1] < FLATTENED_IMAGE:
        return {}
    return premise_on_copies(len(x), len({hash(image.tobytes()) for image in x}))


def premise_on_copies(total: int, distinct: int) -> dict[int, str]:
    """Premise 1's failure, if so many images are copies that fresh ids are not fresh images."""
    if total - distinct <= TOLERATED_COPIES * total:
        return {}
    return {1: f"{total - distinct:,} of the data set's {total:,} images are copies of others"}
