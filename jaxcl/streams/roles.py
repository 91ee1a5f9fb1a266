"""Which base example is used for what, under each protocol."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.types import PADDING, Plan

PROTOCOLS = ("holdout", "self", "paper")
POOL_SHARE = 7
"""A seventh of the data is for testing, and a seventh for `holdout`'s samples: 10,000 of MNIST."""
DEFAULT_TEST = 2000
# The pools are the same for every seed, so that tuning can stay off the bound samples.
POOL_SEED = 0


class Pools(NamedTuple):
    """Disjoint sets of ids."""

    train: np.ndarray
    """May be trained on again and again, and tuned on."""
    bound: np.ndarray
    """Where the bound samples come from."""
    test: np.ndarray
    reserve: np.ndarray


class Sizes(NamedTuple):
    """Examples a task in each role."""

    train: int
    sample: int
    test: int
    reserve: int


def _pool_order(examples: int) -> np.ndarray:
    # RandomState, because its output is frozen across NumPy's versions.
    return np.random.RandomState(POOL_SEED).permutation(examples).astype(np.int32)


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The options that every stream over a data set takes."""

    protocol: str = "holdout"
    samples: int | None = None
    """Bound examples a task. By default, as many as there are for each."""
    train: int | None = None
    """Examples a task for the prior. By default, `holdout`'s whole pool, and otherwise none."""
    test: int | None = None
    """Test examples a task. By default at most 2,000."""
    bound_pool: int | None = None
    """How many examples `holdout` keeps for bound samples. By default a seventh."""
    test_pool: int | None = None
    """How many examples are kept for testing. By default a seventh."""
    reserve_pool: int = 0
    """How many examples are never trained on, and are shared out to certify the final model."""
    tuning_pool: int = 0
    """How many examples `self` sets aside for `tune`. `holdout` tunes on its training pool."""

    def __post_init__(self) -> None:
        require_choice("protocol", self.protocol, PROTOCOLS)
        for name in ("samples", "train", "test", "bound_pool", "test_pool"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), minimum=0 if name == "train" else 1)
        require_count("reserve_pool", self.reserve_pool, minimum=0)
        require_count("tuning_pool", self.tuning_pool, minimum=0)
        if self.protocol == "holdout" and self.tuning_pool:
            raise InputError("holdout tunes on its training pool, so it needs no tuning_pool.")
        if self.protocol != "holdout" and self.bound_pool is not None:
            raise InputError(f"bound_pool is for holdout: {self.protocol} uses all the examples.")
        if self.protocol == "paper" and self.train:
            raise InputError("the paper protocol trains on its bound sample: set samples instead.")

    def pools(self, examples: int) -> Pools:
        ids = _pool_order(examples)
        test = self.test_pool or examples // POOL_SHARE
        rest = examples - test - self.reserve_pool
        bound = rest - self.tuning_pool
        if self.protocol == "holdout":
            bound = self.bound_pool or examples // POOL_SHARE
        if not (test > 0 and 0 < bound <= rest):
            raise InputError(
                f"the data has {examples:,} examples, too few to keep {max(test, 1):,} for "
                f"testing, {max(bound, 1):,} for bound samples and "
                f"{self.reserve_pool + self.tuning_pool:,} in reserve. Use more data or "
                "smaller pools."
            )
        end = test + rest
        return Pools(ids[test + bound : end], ids[test : test + bound], ids[:test], ids[end:])

    def pools_by_group(self, groups: np.ndarray) -> Pools:
        """Pools that each take the same share of every group. `groups` has each example's.

        Which examples of a group they take is as random as in `pools`.
        """
        whole, ids = self.pools(len(groups)), _pool_order(len(groups))
        ids = ids[np.argsort(groups[ids], kind="stable")]
        _, starts, counts = np.unique(groups[ids], return_index=True, return_counts=True)
        place, size = np.arange(len(ids)) - starts.repeat(counts), counts.repeat(counts)

        def share(pool: int | None) -> np.ndarray:
            return np.maximum(size // POOL_SHARE, 1) if pool is None else size * pool // len(ids)

        test, end = share(self.test_pool), size - share(len(whole.reserve))
        bound = test + share(self.bound_pool) if self.protocol == "holdout" else end
        bound = bound - share(self.tuning_pool)
        role = np.select([place < test, place >= end, place < bound], [2, 3, 1], 0)
        return Pools(*(ids[role == number] for number in range(len(whole))))

    def sizes(self, available: Sizes, tasks: int) -> Sizes:
        """The sizes when `tasks` tasks share pools of the `available` sizes."""
        test = min(DEFAULT_TEST, available.test) if self.test is None else self.test
        if not 0 < test <= available.test:
            raise InputError(
                f"a task needs {max(test, 1):,} test examples, but the test pool has "
                f"{available.test:,} for it. Lower test, or raise test_pool."
            )
        train = self.train or 0
        if self.protocol == "holdout":
            train = available.train if self.train is None else train
            if train > available.train:
                raise InputError(
                    f"train is {train:,}, but the training pool has {available.train:,} examples "
                    "for a task. Lower train."
                )
        sharing = 1 if self.protocol == "paper" else tasks
        for_prior = train if self.protocol == "self" else 0
        sample = self.samples or max(available.sample // sharing - for_prior, 1)
        if (sample + for_prior) * sharing > available.sample:
            raise InputError(self._shortage(sample + for_prior, sharing, available.sample))
        if self.reserve_pool and available.reserve < tasks:
            raise InputError(
                "the reserve does not have an example for each task: raise reserve_pool."
            )
        return Sizes(train, sample, test, available.reserve // tasks)

    def _shortage(self, each: int, tasks: int, available: int) -> str:
        remedies = (
            [f"at most {available // each:,} tasks"] if tasks > 1 and available >= each else []
        )
        remedies += (
            [f"at most {available // tasks:,} examples a task"] if available >= tasks else []
        )
        remedies += ["a larger bound_pool"] if self.protocol == "holdout" else ["more data"]
        return (
            f"{tasks:,} × {each:,} fresh examples are needed, but the data has {available:,} for "
            f"bound samples under {self.protocol}. Use {', or '.join(remedies)}."
        )

    def assign(self, pools: Pools, sizes: Sizes, turn: int, random: np.random.RandomState) -> Plan:
        """The ids of the task that is `turn`-th to use the shuffled `pools`."""
        test = random.permutation(pools.test)[: sizes.test]
        reserve = pools.reserve[turn * sizes.reserve :][: sizes.reserve] if sizes.reserve else None
        if self.protocol == "holdout":
            train = random.permutation(pools.train)[: sizes.train]
            train = np.pad(train, (0, sizes.train - len(train)), constant_values=PADDING)
            sample = pools.bound[turn * sizes.sample :][: sizes.sample]
        else:
            each = sizes.train + sizes.sample
            own = pools.bound[0 if self.protocol == "paper" else turn * each :][:each]
            train, sample = own[: sizes.train], own[sizes.train :]
        return Plan(train, sample, test, reserve=reserve)
