"""The examples that shaped a learner before a run, and whether a stream would certify on those."""

import hashlib
from dataclasses import dataclass

import numpy as np

from jaxcl.data.copies import TOLERATED_SHARE
from jaxcl.data.dataset import Dataset
from jaxcl.data.examples import row_keys
from jaxcl.data.trees import leaves


@dataclass(frozen=True, eq=False)
class SeenExamples:
    labels: str
    """A hash of the data set's, which tells that ids mean the same in another form of it."""
    ids: np.ndarray
    contents: np.ndarray
    """A hash of each of those examples, which finds them in any other data set."""

    @classmethod
    def of(cls, dataset: Dataset, ids: np.ndarray) -> "SeenExamples":
        return cls(_labels(dataset), ids, row_keys(dataset.x, ids))

    def overlap(self, dataset: Dataset, ids: np.ndarray) -> int:
        """How many of these examples it has seen."""
        shared, fits = int(np.isin(ids, self.ids).sum()), self.ids.max(initial=0) < len(dataset)
        if fits and np.array_equal(row_keys(dataset.x, self.ids), self.contents):
            return shared
        if shared and _labels(dataset) == self.labels:
            return shared
        if dataset.allow_repeats:
            return 0
        equal = np.isin(np.unique(row_keys(dataset.x, ids)), self.contents).sum()
        # Public data sets hold a few accidental copies.
        return int(equal) if equal > TOLERATED_SHARE * min(len(ids), len(self.ids)) else 0


def _labels(dataset: Dataset) -> str:
    return hashlib.sha256(b"".join(y.tobytes() for y in leaves(dataset.y))).hexdigest()
