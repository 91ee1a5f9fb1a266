"""An audit's two pure steps: a uniform draw of rows, and their losses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcl.bounds.named_losses import POWERS


class Score(NamedTuple):
    losses: list[float]
    clipped: int | None
    """How many of a regression's losses were above the range."""
    missing_labels: int


def draw(seed: Sequence[int], ids: np.ndarray, labelled: int) -> list[int]:
    """The positions, in order, of `labelled` of the distinct `ids`, or of all if there are fewer.

    Nobody may know `seed` while making the predictions.
    """
    # Ordered by id first, so that the same rows are drawn from a file that was sorted since.
    shuffled = np.random.RandomState(seed).permutation(np.argsort(ids))
    return sorted(shuffled[:labelled].tolist())


def score(pairs: Sequence[tuple[Any, Any]], loss: str = "0-1", largest: float = 1.0) -> Score:
    """Scores each drawn row's prediction and label. If either is `None`, that is a full loss."""
    missing = sum(label is None for _, label in pairs)
    if loss not in POWERS:
        return Score([largest if None in p else float(p[0] != p[1]) for p in pairs], None, missing)
    power = POWERS[loss]
    # Compared before the power is taken, which could overflow.
    reach = largest ** (1 / power)
    errors = [reach if None in pair else abs(pair[0] - pair[1]) for pair in pairs]
    losses = [largest if error >= reach else min(error**power, largest) for error in errors]
    return Score(losses, sum(error > reach for error in errors), missing)
