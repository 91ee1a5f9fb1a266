"""Examples as rows of numbers, in memory or on disk, and hashes of those rows."""

import hashlib
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from jaxcl.data.trees import leaves
from jaxcl.types import Tree

VALUES_AT_ONCE = 2**18
SAMPLED_ROWS, SAMPLED_VALUES = 2000, 2**21


class Examples(Protocol):
    """An array, or anything else that reads the examples with given ids."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, ids: np.ndarray, /) -> np.ndarray: ...


class Rows:
    """Some of the examples, which are read only when asked for."""

    def __init__(self, x: Examples, ids: np.ndarray) -> None:
        self._x, self._ids = x, ids
        self.shape, self.dtype = (len(ids), *x.shape[1:]), x.dtype

    def __getitem__(self, ids: np.ndarray, /) -> np.ndarray:
        return self._x[self._ids[ids]]


class _SideBySide:
    """Several arrays as one, in which an example has a row of all its values."""

    def __init__(self, arrays: Sequence[Examples]) -> None:
        self._widths = [(each, math.prod(each.shape[1:])) for each in arrays]
        self.shape = arrays[0].shape[0], sum(width for _, width in self._widths)
        self.dtype = np.dtype(np.float32)

    def __getitem__(self, ids: np.ndarray, /) -> np.ndarray:
        parts = [each[ids].reshape(len(ids), width) for each, width in self._widths]
        return np.concatenate(parts, axis=1, dtype=self.dtype)


def as_one(x: Tree) -> Examples:
    first, *others = leaves(x)
    return _SideBySide([first, *others]) if others else first


def chosen(x: Examples, ids: np.ndarray) -> Examples:
    """These examples. Those on disk stay there."""
    return x[ids] if type(x) is np.ndarray else Rows(x, ids)


def are_texts(x: Tree) -> bool:
    return not isinstance(x, Mapping) and len(x.shape) == 1 and x.dtype.kind in "OTU"


def bare(text: str) -> str:
    """A text without its case and spacing."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def row_keys(x: Tree, ids: np.ndarray) -> np.ndarray:
    """64 bits for each of these examples, which are equal for copies."""
    if are_texts(x := as_one(x)):
        hashes = (hashlib.sha256(bare(text).encode()).digest()[:8] for text in x[ids].tolist())
        return np.frombuffer(b"".join(hashes), np.uint64)
    # The cache has hashed its rows already.
    known = getattr(x, "checksums", None)
    return digests(x, [slice(None)], ids)[0] if known is None else known[ids]


def batches(x: Examples, ids: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """The examples, or those with `ids`, a few at a time."""
    ids = np.arange(x.shape[0]) if ids is None else ids
    step = max(VALUES_AT_ONCE // math.prod(x.shape[1:]), 1)
    return (np.asarray(x[ids[start : start + step]]) for start in range(0, len(ids), step))


def blocks(x: Examples, ids: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Those `batches` flat, and as a model gets them."""
    for block in batches(x, ids):
        with np.errstate(over="ignore"):
            block = block if block.dtype == np.uint8 else block.astype(np.float32, copy=False)
        yield block.reshape(len(block), -1)


def sample_rows(x: Examples, ids: np.ndarray, values: int = SAMPLED_VALUES) -> np.ndarray:
    """Rows from all along `ids`, in their order, and few enough to study."""
    count = min(max(values // math.prod(x.shape[1:]), 16), SAMPLED_ROWS, len(ids))
    chosen = np.sort(np.random.RandomState(0).permutation(len(ids))[:count])
    return np.concatenate(list(blocks(x, ids[chosen])))


def digests(
    x: Examples, parts: Sequence[np.ndarray | slice], ids: np.ndarray | None = None
) -> np.ndarray:
    """64 bits for each part of each row. The digest of several parts is the sum of theirs."""
    factors = np.random.RandomState(0).randint(2**64, size=math.prod(x.shape[1:]), dtype=np.uint64)
    found = []
    for block in blocks(x, ids):
        if block.dtype != np.uint8:
            # Adding 0 makes −0 and 0 alike. The shift gives round numbers low bits that differ.
            block = np.where(np.isnan(block), np.float32("nan"), block + 0).view(np.uint32)
            block = block ^ (block >> 16)
        found.append([np.einsum("ij,j->i", block[:, part], factors[part]) for part in parts])
    return np.concatenate(found, axis=1)
