"""Makes an i.i.d. sequence of a pool that was built with equally many examples of each class.

Such a pool is not i.i.d. in any order: the classes that were rare so far must come up later, and an
online learner could profit from that. So each label is drawn at random, and gets the next example
of its class.
"""

import math

import numpy as np

CAVEAT = (
    "The data was balanced by class, so labels were drawn at random, and this is for classes that "
    "are equally common."
)
AS_SCORED = "The data was balanced by class, so this is for the class shares that were scored."
"""Training counts then tell of the others. Given all labels, the examples are still independent."""
CHANCE = 1e-3
DEVIATIONS = 4.5
"""A default sample leaves each class this much room, so that it hardly ever runs out."""


def has_quotas(labels: np.ndarray) -> bool:
    """Whether the classes are equal in size, or more nearly so than chance would make them."""
    counts = np.unique(labels, return_counts=True)[1]
    if len(counts) < 2 or counts.max() < 2:
        return False
    # Chernoff's bound on the lower tail of Pearson's statistic.
    spread = min(counts.var(ddof=1) / counts.mean(), 1)
    return (spread * math.exp(1 - spread)) ** ((len(counts) - 1) / 2) < CHANCE


def capacity(labels: np.ndarray) -> int:
    """The largest n for which each of C classes has n/C + `DEVIATIONS` √(n/C) examples."""
    counts, half = np.unique(labels, return_counts=True)[1], DEVIATIONS / 2
    return int(len(counts) * (math.sqrt(counts.min() + half**2) - half) ** 2)
