"""The examples that shaped a learner before a run, and whether a stream would certify on those."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxcl.data.copies import TOLERATED_SHARE
from jaxcl.data.dataset import Dataset
from jaxcl.data.examples import row_keys
from jaxcl.data.trees import leaves


@dataclass(frozen=True)
class Picked:
    """Weights that may have been picked, by their certificates, from among so many runs."""

    among: int


@dataclass(frozen=True, eq=False)
class SeenExamples:
    labels: str
    """A hash of the data set's, which tells that ids mean the same in another form of it."""
    ids: np.ndarray
    contents: np.ndarray
    """A hash of each of those examples, which finds them in any other data set."""
    groups: list[str]
    """The names of their groups, which do so too."""
    originals: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    """As `contents`, for any images or texts behind them, which stay when the features change."""

    @classmethod
    def of(cls, dataset: Dataset, ids: np.ndarray) -> "SeenExamples":
        groups = np.unique(_groups(dataset, ids)).tolist()
        return cls(
            _labels(dataset), ids, row_keys(dataset.x, ids), groups, _originals(dataset, ids)
        )

    def overlaps(self, dataset: Dataset, tasks: Sequence[np.ndarray]) -> bool:
        """Whether it has seen some of these tasks' examples."""
        ids, fits = np.concatenate(tasks), self.ids.max(initial=0) < len(dataset)
        is_shared = bool(np.isin(ids, self.ids).any())
        if fits and (
            np.array_equal(row_keys(dataset.x, self.ids), self.contents)
            or (
                len(self.originals)
                and np.array_equal(_originals(dataset, self.ids), self.originals)
            )
        ):
            return is_shared or bool(np.isin(_groups(dataset, ids), self.groups).any())
        if is_shared and _labels(dataset) == self.labels:
            return True
        if dataset.allow_repeats:
            return False

        def share(ids: np.ndarray) -> float:
            equal = np.isin(np.unique(row_keys(dataset.x, ids)), self.contents).sum()
            alike = np.isin(np.unique(_originals(dataset, ids)), self.originals).sum()
            related = np.isin(_groups(dataset, ids), self.groups).sum()
            return int(max(equal, alike, related)) / max(min(len(ids), len(self.ids)), 1)

        # Public data sets hold a few accidental copies. A small task counts as much as a large one.
        return max(share(ids), sum(map(share, tasks)) / len(tasks)) > TOLERATED_SHARE


def _originals(dataset: Dataset, ids: np.ndarray) -> np.ndarray:
    return row_keys(dataset.x if dataset.made_from is None else dataset.made_from, ids)


def _groups(dataset: Dataset, ids: np.ndarray) -> np.ndarray:
    return np.array([] if dataset.groups is None else dataset.groups[ids], str)


def _labels(dataset: Dataset) -> str:
    return hashlib.sha256(b"".join(y.tobytes() for y in leaves(dataset.y))).hexdigest()
