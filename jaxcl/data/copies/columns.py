"""Which of a row's columns tell rows apart, and how they are shared out among its parts."""

import numpy as np

MAX_COMPARED_COLUMNS = 256
CLOSE_CORRELATION = 0.7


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
