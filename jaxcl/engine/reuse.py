"""Notices bound examples that were not fresh, from the ids that a stream gives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.errors import InputError
from jaxcl.types import PADDING


class Usage(NamedTuple):
    """Which examples one task used."""

    sample: jax.Array
    """Ids, with `PADDING` for the rows that are masked out. So for the test."""
    test: jax.Array
    reused: jax.Array
    """How many bound examples the learner had been given before, or got twice."""
    strays: jax.Array
    """How many ids belong to no example."""


def after_use(seen: jax.Array, ids: dict[str, jax.Array]) -> tuple[jax.Array, Usage]:
    """`seen` tells for each base example whether the learner has had it. It may be empty."""
    reused = strays = jnp.zeros((), jnp.int32)
    if len(seen):
        places = {role: jnp.where(own == PADDING, len(seen), own) for role, own in ids.items()}
        before = seen.at[places["train"]].set(True, mode="drop")
        seen = before.at[places["sample"]].set(True, mode="drop")
        reused += (ids["sample"] != PADDING).sum(dtype=jnp.int32) - (seen & ~before).sum(dtype="i4")
        strays += sum(
            ((own < PADDING) | (own >= len(seen))).sum(dtype="i4") for own in ids.values()
        )
    return seen, Usage(ids["sample"], ids["test"], reused, strays)


class Audit(NamedTuple):
    """A run's usage so far, on the host."""

    seen: np.ndarray
    reused: int = 0
    first_reuse: int | None = None
    """The task in which it first happened, from 0."""

    def after(self, usage: Usage, seen: np.ndarray, start: int) -> "Audit":
        """The audit once the tasks in `usage`, numbered from `start`, have run."""
        if usage.strays.any():
            raise InputError(
                f"the stream gives ids outside its {len(seen):,} examples, in task "
                f"{start + usage.strays.nonzero()[0][0] + 1}."
            )
        if (empty := (usage.sample == PADDING).all(1)).any():
            raise InputError(f"task {start + empty.argmax() + 1} has no bound example: drop it.")
        first = self.first_reuse
        if first is None and usage.reused.any():
            first = start + int(usage.reused.nonzero()[0][0])
        return Audit(seen, self.reused + int(usage.reused.sum()), first)

    @property
    def failed_premises(self) -> dict[int, str]:
        if self.first_reuse is None:
            return {}
        return {
            1: f"{self.reused:,} bound examples had been used before, the first in task "
            f"{self.first_reuse + 1}, so the samples are not fresh"
        }
