"""Forgetting and transfer, from the accuracy matrix."""

from typing import NamedTuple

import numpy as np


class Transfer(NamedTuple):
    """Forgetting, and transfer to earlier and to later tasks.

    In the formulas, a(i, j) is the accuracy on task j after task i, and T is the last task.
    """

    forgetting: float
    """The paper's measure: the mean over j < T of max over i < T of a(i, j) − a(T, j)."""
    backward_transfer: float
    """The mean over j < T of a(T, j) − a(j, j)."""
    forward_transfer: float
    """The mean over j > 1 of a(j − 1, j) − a(0, j), where row 0 is the untrained model."""


def transfer(accuracy: np.ndarray, untrained: np.ndarray) -> Transfer:
    """`accuracy[i, j]` is on task j after task i, for at least two tasks."""
    final = accuracy[-1, :-1]
    return Transfer(
        float((accuracy[:-1, :-1].max(0) - final).mean()),
        float((final - accuracy.diagonal()[:-1]).mean()),
        float((accuracy.diagonal(1) - untrained[1:]).mean()),
    )
