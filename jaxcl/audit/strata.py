"""Draws rows by their mass: one from each stratum of equal mass, or else one after another.

Arrays may have leading axes, for independent audits.
"""

import math
from typing import NamedTuple

import numpy as np

TICKETS = 2**32
"""For each stratum. Whole tickets make a row's chance exactly what the bound takes it to be."""
LIGHTEST = 1e-9


class Strata(NamedTuple):
    order: np.ndarray
    """The rows, stratum by stratum, as positions in the flattened batch."""
    starts: np.ndarray
    """Where each stratum begins in `order`: (..., strata)."""
    tickets: np.ndarray
    """Each row's, in that order."""
    chances: np.ndarray
    """Each row's chance of being drawn, above 0. They sum to 1 in each stratum."""

    def reduce(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """One result for each stratum, of values that have the batch's shape."""
        reduced = operation.reduceat(values.ravel()[self.order], self.starts.ravel())
        return reduced.reshape(self.starts.shape)

    def draw(self, random: np.random.Generator, repeats: tuple[int, ...] = ()) -> np.ndarray:
        """One row of each stratum, independently, as positions along the last axis."""
        starts, running = self.starts.ravel(), self.tickets.cumsum()
        first = running[starts] - self.tickets[starts]
        winners = random.integers(first, np.append(first[1:], running[-1]), (*repeats, len(first)))
        rows = self.order[np.searchsorted(running, winners, "right")]
        return rows.reshape(repeats + self.starts.shape) % self.chances.shape[-1]


class Succession(NamedTuple):
    """For a single look. Each draw is from all the rows that are left, by their chances."""

    chances: np.ndarray
    """In the first draw. They sum to 1."""
    draws: int

    @classmethod
    def of(cls, mass: np.ndarray, labelled: int) -> "Succession":
        mass = mass / mass.sum(-1, keepdims=True).clip(np.finfo(float).tiny)
        mass = np.maximum(mass, LIGHTEST / mass.shape[-1])
        return cls(mass / mass.sum(-1, keepdims=True), min(labelled, mass.shape[-1]))

    def reduce(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """The whole batch's result, for each draw."""
        return operation.reduce(values, -1, keepdims=True).repeat(self.draws, -1)

    def draw(self, random: np.random.Generator, repeats: tuple[int, ...] = ()) -> np.ndarray:
        """In a race of exponential clocks, each row wins by its share of those that still run."""
        clocks = random.exponential(size=repeats + self.chances.shape) / self.chances
        return clocks.argsort(-1)[..., : self.draws]


def stratify(mass: np.ndarray, labelled: int) -> Strata:
    """A row's chance follows its mass. One that is heavy enough is a stratum by itself."""
    *audits, rows = mass.shape
    count, total = min(labelled, rows), mass.sum(-1, keepdims=True)
    mass = np.maximum(mass / np.where(total > 0, total, 1), LIGHTEST / rows)
    copies = np.arange(math.prod(audits)).reshape(*audits, 1)
    order = np.argsort(-mass, axis=-1, kind="stable") + rows * copies
    ordered = mass.ravel()[order]
    # The factor at which masses, each capped at 1, sum to the number of strata.
    tails = ordered[..., ::-1].cumsum(-1)[..., ::-1][..., :count]
    capped = np.minimum(ordered * (np.arange(count, 0, -1) / tails).max(-1, keepdims=True), 1)
    within = np.minimum((capped.cumsum(-1) - capped / 2).astype(int), count - 1)
    numbers, order = (within + count * copies).ravel(), order.ravel()
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    tickets = np.ceil(capped.ravel() * TICKETS).astype(np.int64)
    chances = np.empty(mass.size)
    chances[order] = tickets / np.add.reduceat(tickets, starts)[numbers]
    return Strata(order, starts.reshape(*audits, count), tickets, chances.reshape(mass.shape))
