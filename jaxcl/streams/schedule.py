"""Which examples of its pools each task gets, as a pure function of the run's key.

A task's bound sample is its own stretch of the shuffled bound pool, so no two tasks share one.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl import prng
from jaxcl.bounds.premises import SEEN
from jaxcl.errors import InputError
from jaxcl.streams.roles import Pools, Roles, Sizes
from jaxcl.streams.shuffles import earlier_alike, shuffled, uniform_order
from jaxcl.types import PADDING, Key, Numeric

TASKS_TESTED = 64
"""Under `seen`, a sample may be too small to reach every task. The test still reaches this many."""
TRAIN, TEST, BOUND, LABELS, MIXING, CLASSES = (np.uint32(2**32 - use) for use in range(1, 7))
"""The uses of a run's key. A task's description takes the task's number, which is smaller."""


class Lists(NamedTuple):
    """Lists of ids, end to end."""

    ids: Numeric
    starts: Numeric
    counts: Numeric

    @classmethod
    def of(cls, lists: Sequence[np.ndarray]) -> "Lists":
        counts = np.array(list(map(len, lists)), np.int32)
        return cls(
            np.concatenate(lists, dtype=np.int32), counts.cumsum(dtype="i4") - counts, counts
        )

    def regrouped(self, rows: jax.Array) -> "Lists":
        """As many lists, with each id in the one that `rows` gives, or in none. They keep order."""
        counts = jnp.bincount(rows, length=len(self.counts)).astype(jnp.int32)
        ids = jnp.asarray(self.ids)[jnp.argsort(rows, stable=True)]
        return Lists(ids, counts.cumsum(dtype=jnp.int32) - counts, counts)

    def take(self, row: Numeric, places: jax.Array, key: Key | None, *salts: Numeric) -> jax.Array:
        """From a list, shuffled if there is a `key`. Places past its end start again."""
        count = jnp.maximum(self.counts[row], 1)
        places = places % count if key is None else shuffled(key, places % count, count, *salts)
        return self.ids[self.starts[row] + places]


class Tables(NamedTuple):
    """The pools of the tasks in one period, after which they come round again."""

    train: Lists
    bound: Lists
    """Equally many lists for each task: one for each of its `strata`, and then empty ones."""
    test: Lists
    reserve: Lists
    strata: Numeric
    """1, or with class quotas the number of classes."""
    families: Numeric
    """The first task that draws on the same examples."""
    turns: Numeric
    """How many tasks before it do."""
    skipped: Numeric
    """How many places at the start of the bound pool are gone."""
    set_aside: Numeric | None
    """Under `seen`: for each family and task, the places that the tasks before it may take."""


@dataclass(frozen=True, eq=False)
class Schedule:
    roles: Roles
    sizes: Sizes
    tasks: int
    tables: Tables

    @classmethod
    def of(
        cls,
        roles: Roles,
        sizes: Sizes,
        pools: Sequence[Pools],
        families: np.ndarray,
        strata: Sequence[Sequence[np.ndarray]],
    ) -> "Schedule":
        """`pools` and the bound `strata` are for one period, and `families` for all tasks."""
        train, _, test, reserve = map(Lists.of, zip(*pools, strict=True))
        counts, firsts = np.array(list(map(len, strata))), families[: len(pools)]
        nothing = np.zeros(0, np.int32)
        bound = [ids for own in strata for ids in [*own, *[nothing] * (counts.max() - len(own))]]
        turns = np.array([(firsts[:task] == first).sum() for task, first in enumerate(firsts)])
        set_aside = None
        if roles.scope == SEEN:
            each = np.array([_most_taken(families, first, sizes.sample) for first in firsts])
            set_aside = (each.cumsum(1) - each).astype(np.int32)
        numbers = (array.astype(np.int32) for array in (counts, firsts, turns, 0 * turns))
        tables = Tables(train, Lists.of(bound), test, reserve, *numbers, set_aside)  # type: ignore[call-arg]
        return cls(roles, sizes, len(families), tables)

    def ids(self, key: Key, task: jax.Array, role: str, tables: Tables) -> jax.Array:
        """The ids of the task's examples in a role, filled up with `PADDING`."""
        if self.is_mixed(role):
            return self._mixed_ids(key, task, role, tables)
        places, period = jnp.arange(getattr(self.sizes, role)), len(tables.families)
        row = task % period
        turn = tables.turns[row] + task // period
        if role == "reserve":
            return tables.reserve.take(row, turn * len(places) + places, None)
        if role == "test" or (role == "train" and self.roles.holds_out):
            lists, takes_all = getattr(tables, role), len(places) >= self._largest(role)
            use = TEST if role == "test" else TRAIN
            ids = lists.take(row, places, None if takes_all else key, use, task)
            return jnp.where(places < lists.counts[row], ids, PADDING)
        offset = self._stride - self.sizes.sample if role == "sample" else 0
        return self._bound_ids(key, task, row, turn, offset + places, tables)

    def is_mixed(self, role: str) -> bool:
        """Whether the examples come from all the tasks so far."""
        return self.roles.scope == SEEN and role in ("sample", "test")

    def mixture(self, key: Key, task: jax.Array, role: str) -> tuple[jax.Array, jax.Array]:
        """Some of the tasks so far, and for each example the place of its own among those.

        Each task gets an equal quota, and the remainder goes to tasks drawn at random. A fixed
        remainder would weigh some tasks more, and could certify too low an error.
        """
        slots = min(self.tasks, max(self.sizes.sample, TASKS_TESTED))
        order = uniform_order(prng.fold_in(prng.fold_in(key, MIXING), task), task + 1, self.tasks)[
            :slots
        ]
        rows = jnp.arange(getattr(self.sizes, role))
        return jnp.minimum(order, task), rows % jnp.minimum(task + 1, slots)

    def without(self, is_spent: np.ndarray, finished: int) -> Tables:
        """The tables for a run whose first tasks drew in another way, and spent these examples."""
        tables, period = self.tables, len(self.tables.families)
        families = tables.families[np.arange(self.tasks) % period]
        taken, needed = (
            np.bincount(some, minlength=period)[tables.families] * self._stride
            for some in (families[:finished], families)
        )
        if tables.set_aside is not None:
            taken = tables.set_aside[:, min(finished, self.tasks - 1)]
        elif (needed > tables.bound.counts.reshape(period, -1).sum(1)).any():
            return tables  # Its samples are not fresh in any case.
        lists = np.split(tables.bound.ids, tables.bound.starts[1:])
        left = np.array([(~is_spent[ids]).sum() for ids in lists], np.int32)
        ids = np.concatenate([ids[np.argsort(is_spent[ids], kind="stable")] for ids in lists])
        bound = Lists(ids, tables.bound.starts, left)
        return tables._replace(bound=bound, skipped=taken.astype(np.int32))

    @property
    def _stride(self) -> int:
        """How many examples a task takes from the bound pool."""
        return self.sizes.sample + (0 if self.roles.holds_out else self.sizes.train)

    def _largest(self, role: str) -> int:
        return getattr(self.tables, role).counts.max()

    def _bound_ids(
        self,
        key: Key,
        task: jax.Array,
        row: jax.Array,
        turn: jax.Array,
        places: jax.Array,
        tables: Tables,
    ) -> jax.Array:
        bound, family = tables.bound, tables.families[row]
        most = len(bound.counts) // len(tables.families)
        start = 0 if self.roles.protocol == "paper" else turn * self._stride - tables.skipped[row]
        # Only `online` may run out. It then draws again, which the engine's audit reports.
        is_fresh = start + self._stride <= bound.counts.reshape(-1, most)[row].sum()
        again, start = jnp.where(is_fresh, 0, task + 1), jnp.where(is_fresh, start, 0)
        if most == 1:
            return bound.take(row, start + places, key, BOUND, again, family)
        # With class quotas, each label is drawn at random, and gets the next example of its class.
        label_key, everywhere = (
            functools.reduce(prng.fold_in, (LABELS, again, family), key),
            len(bound.ids),
        )
        labels = jax.random.randint(prng.unrolled(label_key), (everywhere,), 0, tables.strata[row])
        taken = jnp.zeros(most, int).at[labels].add((jnp.arange(everywhere) < start).astype(int))
        own = labels[start + places]
        places, salts = taken[own] + earlier_alike(own), family * most + own
        return bound.take(row * most + own, places, key, BOUND, again, salts)

    def _mixed_ids(self, key: Key, task: jax.Array, role: str, tables: Tables) -> jax.Array:
        numbers, slots = self.mixture(key, task, role)
        rows = numbers[slots] % len(tables.families)
        families = tables.families[rows]
        places = earlier_alike(families)
        if role == "test":
            return tables.test.take(rows, places, key, TEST, task, families)
        assert tables.set_aside is not None
        places += tables.set_aside[rows, task] - tables.skipped[rows]
        return tables.bound.take(rows, places, key, BOUND, 0, families)


def _most_taken(families: np.ndarray, family: int, samples: int) -> np.ndarray:
    """Under `seen`: for each task, the most examples that it can take from a family's pool."""
    members, so_far = np.cumsum(families == family), np.arange(1, len(families) + 1)
    return np.minimum(members * -(-samples // so_far), samples)


def largest_mixed_sample(families: np.ndarray, room: dict[int, int], wanted: int) -> int:
    """The most fresh bound examples that every task can have under `seen`, given each family's."""
    fits, too_many = 0, room[0] + 1
    while too_many - fits > 1:
        size = (fits + too_many) // 2
        is_met = all(_most_taken(families, each, size).sum() <= room[each] for each in room)
        fits, too_many = (size, too_many) if is_met else (fits, size)
    if fits < wanted:
        fewer = f"at most {fits:,} samples, or " * (fits > 0)
        raise InputError(
            f"under the scope seen every task draws on all before it, and the bound pool is too "
            f"small for {wanted:,} fresh examples a task. Use {fewer}fewer tasks, or a larger "
            "bound_pool."
        )
    return fits
