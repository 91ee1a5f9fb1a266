"""Hashes of rows and of their parts, and how a row's columns are shared out among the parts."""

import hashlib
import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

VALUES_AT_ONCE = 2**18
SAMPLED_ROWS, SAMPLED_VALUES = 2000, 2**21
MAX_COMPARED_COLUMNS = 256
CLOSE_CORRELATION = 0.7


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


def chosen(x: Examples, ids: np.ndarray) -> Examples:
    """These examples. Those on disk stay there."""
    return x[ids] if type(x) is np.ndarray else Rows(x, ids)


def are_texts(x: Examples) -> bool:
    return len(x.shape) == 1 and x.dtype.kind in "OTU"


def bare(text: str) -> str:
    """A text without its case and spacing."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def row_keys(x: Examples, ids: np.ndarray) -> np.ndarray:
    """64 bits for each of these examples, which are equal for copies."""
    if are_texts(x):
        hashes = (hashlib.sha256(bare(text).encode()).digest()[:8] for text in x[ids].tolist())
        return np.frombuffer(b"".join(hashes), np.uint64)
    # The cache has hashed its rows already.
    known = getattr(x, "checksums", None)
    return digests(x, [slice(None)], ids)[0] if known is None else known[ids]


def blocks(x: Examples, ids: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """The rows, or those with `ids`, a few at a time: flat, and as a model gets them."""
    ids = np.arange(x.shape[0]) if ids is None else ids
    step = max(VALUES_AT_ONCE // math.prod(x.shape[1:]), 1)
    for start in range(0, len(ids), step):
        block = np.asarray(x[ids[start : start + step]])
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


def counters(sample: np.ndarray) -> np.ndarray:
    """Which columns could be an id or a time: they are in order, or are distinct whole numbers."""
    steps = np.diff(sample.astype(float), axis=0)
    in_order = (steps >= 0).all(0) != (steps <= 0).all(0)
    distinct = (np.diff(np.sort(sample, axis=0), axis=0) > 0).all(0)
    return in_order | (distinct & (sample == np.floor(sample)).all(0))


class Columns:
    """What samples of the different rows, and of the repeated ones, tell of `kept` columns."""

    def __init__(self, sample: np.ndarray, repeated: np.ndarray, kept: np.ndarray) -> None:
        self.kept = kept
        shares = (np.unique(c, return_counts=True)[1] / len(sample) for c in sample.T[kept])
        self.bits = np.array([-np.log2(share) @ share for share in shares])
        self.leaders = np.arange(len(kept))
        """For each column, the first one that it closely follows, which may be itself."""
        if len(kept) <= MAX_COMPARED_COLUMNS:
            ranks = [np.unique(column, return_inverse=True)[1] for column in repeated.T[kept]]
            self._find_leaders(np.array(ranks))

    def _find_leaders(self, ranks: np.ndarray) -> None:
        with np.errstate(invalid="ignore", divide="ignore"):
            correlated = abs(np.atleast_2d(np.corrcoef(ranks))) > CLOSE_CORRELATION
        for column in range(len(ranks)):
            free = self.leaders == np.arange(len(ranks))
            others = np.flatnonzero(free & correlated[column])
            if free[column] and len(others := others[others > column]):
                # Correlated columns with many levels still differ freely in their last digits.
                steps = np.diff(ranks[others][:, np.argsort(ranks[column], kind="stable")])
                self.leaders[others[np.median(abs(steps), axis=1) <= 1]] = column

    @property
    def finest(self) -> int:
        return int(self.kept[self.bits.argmax()])

    def parts(self, most: int, least_bits: float = 0.0) -> list[np.ndarray]:
        """Runs of columns that vary about equally. A column stays with the one that it follows."""
        bits = np.zeros(len(self.kept))
        np.maximum.at(bits, self.leaders, self.bits)
        count = max(min(most, int(bits.sum() / least_bits)), 1) if least_bits else most
        middles = (np.cumsum(bits) - bits / 2) / bits.sum()
        numbers = np.minimum(middles * count, count - 1).astype(int)[self.leaders]
        return [self.kept[numbers == number] for number in np.unique(numbers)]
