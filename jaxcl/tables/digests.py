"""Hashes of what rows say, whatever the file's format and the order of its rows and columns."""

import hashlib
from collections.abc import Iterable

import numpy as np

from jaxcl.tables.columns import Categories


def cell_digests(column: np.ndarray | Categories) -> np.ndarray:
    """64 bits for each cell."""
    if isinstance(column, Categories):
        hashes = b"".join(
            hashlib.blake2b(v.encode(), digest_size=8).digest() for v in column.values
        )
        # The code of a missing value, −1, picks the zero at the end.
        return np.frombuffer(hashes + bytes(8), "<u8")[column.codes]
    if column.dtype.kind == "f":
        # Adding 0 makes −0 and 0 alike; a missing value hashes as it does in a column of text.
        return np.where(np.isnan(column), 0, ~(column + 0.0).view(np.uint64))
    return column.astype(np.uint64)


def row_digests(columns: Iterable[np.ndarray | Categories], start: np.ndarray) -> np.ndarray:
    """Folds the columns into `start`, with the mixing step of SplitMix64."""
    digests = start.astype(np.uint64)
    for column in columns:
        digests = (digests ^ cell_digests(column)) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            digests = (digests ^ (digests >> np.uint64(shift))) * np.uint64(factor)
    return digests


def data_hash(digests: np.ndarray) -> str:
    return hashlib.sha256(np.sort(digests).astype("<u8").tobytes()).hexdigest()
