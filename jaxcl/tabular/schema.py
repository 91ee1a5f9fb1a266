"""What is known of a table's features and classes, and how cells become a model's inputs.

A schema only grows, and in the order of the rows, so what it says of one window never depends on
a later one.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcl.tables.columns import Categories

ROWS_FOR_OWN_SCALE = 30
"""A window with fewer values in a column is scaled like the last one that had enough."""
LARGEST_INPUT = 1e15
"""Its square still fits a float32."""


@dataclass(frozen=True)
class Feature:
    name: str
    kind: str
    """`number`, `text`, or `empty` until a window has a value for it."""
    first_kind: str
    """Its kind in the first window. An `empty` one has inputs of both kinds, and uses one."""
    categories: Sequence[str] = ()
    moments: Sequence[float] | None = None
    """The mean and deviation of the last window with enough values."""

    def encode_categories(
        self, column: Categories, capacity: int
    ) -> tuple[np.ndarray, "Feature", int]:
        """Codes below `capacity`, NaN where missing; the grown feature; and how many overflow."""
        codes, known = extend_vocabulary(self.categories, column)
        coded = np.where(codes < 0, np.nan, np.minimum(codes, capacity - 1))
        grown = dataclasses.replace(self, categories=known[: capacity - 1])
        return coded, grown, len(known) - capacity

    def within_windows(
        self, values: np.ndarray, edges: np.ndarray, rescale: bool
    ) -> tuple[np.ndarray, "Feature"]:
        """Each value in deviations from its own window's mean; NaN until one is large enough."""
        present, starts, sizes = ~np.isnan(values), edges[:-1], np.diff(edges)
        counts = np.add.reduceat(present, starts, dtype=int)

        def mean(each: np.ndarray) -> np.ndarray:
            return np.add.reduceat(np.where(present, each, 0), starts) / np.maximum(counts, 1)

        means = mean(values)
        own = np.stack([means, np.sqrt(mean((values - means.repeat(sizes)) ** 2))], axis=1)
        windows = np.arange(len(counts))
        source = np.maximum.accumulate(
            np.where(rescale & (counts >= ROWS_FOR_OWN_SCALE), windows, -1)
        )
        earlier = np.array([self.moments or (np.nan, np.nan)])
        centre, spread = np.where(source[:, None] < 0, earlier, own[source]).T
        # What is left of a constant column is rounding.
        spread = np.where(spread > 1e-12 * abs(centre), spread, np.inf)
        moments = self.moments if source[-1] < 0 else own[source[-1]].tolist()
        scaled = (values - centre.repeat(sizes)) / spread.repeat(sizes)
        return scaled, dataclasses.replace(self, moments=moments)


@dataclass(frozen=True)
class Schema:
    features: Sequence[Feature]
    classes: Sequence[str] = ()

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Schema":
        return cls([Feature(**feature) for feature in stored["features"]], stored["classes"])


def extend_vocabulary(known: Sequence[str], column: Categories) -> tuple[np.ndarray, list[str]]:
    """Each cell's position in a vocabulary that gains new values as they appear; −1 if missing."""
    codes, first_rows = np.unique(column.codes, return_index=True)
    positions = {value: position for position, value in enumerate(known)}
    recoded = np.full(len(column.values) + 1, -1, np.int32)
    for code in codes[np.argsort(first_rows)].tolist():
        if code >= 0:
            recoded[code] = positions.setdefault(column.values[code], len(positions))
    return recoded[column.codes], list(positions)
