"""Which base example is used for what, under each protocol."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxcl.bounds.premises import CURRENT, NEXT, ONLINE, SCOPES, SEEN
from jaxcl.data.dataset import Dataset
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.streams.given_pools import POOL_OPTIONS, as_ids, require_apart

PROTOCOLS = ("holdout", ONLINE, "self", "paper")
POOL_SHARE = 7
"""A seventh of the data is for testing, and a seventh for `holdout`'s samples: 10,000 of MNIST."""
DEFAULT_TEST = 2000
UNCERTIFIED_SAMPLE = 100
"""So many training examples give a task's empirical risk, where nothing is certified."""
MAX_TASKS = 1_000_000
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


def pool_order(examples: int) -> np.ndarray:
    # RandomState, because its output is frozen across NumPy's versions.
    return np.random.RandomState(POOL_SEED).permutation(examples).astype(np.int32)


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The options that every stream over a data set takes.

    Each pool is given by its size, or by the ids of its examples: their positions in the data set.
    """

    protocol: str = "holdout"
    """Where bound samples come from: `holdout`, `online`, `self` or `paper`."""
    samples: int | None = None
    """Bound examples a task. By default, as many as there are for each."""
    train: int | None = None
    """Examples a task for the prior. By default, `holdout`'s whole pool, and otherwise none.

    Under `online` they are reused from task to task, and a holdout certifies the run.
    """
    test: int | None = None
    """Test examples a task. By default at most 2,000, or all of a pool given by ids."""
    bound_pool: int | Sequence[int] | None = None
    """How many examples `holdout` keeps for bound samples. By default a seventh."""
    test_pool: int | Sequence[int] | None = None
    """How many examples are kept for testing. By default a seventh."""
    reserve_pool: int | Sequence[int] = 0
    """How many examples are never trained on, and are shared out to certify the final model."""
    tuning_pool: int | Sequence[int] = 0
    """How many examples `self` and `online` set aside for `tune`. `holdout` needs none."""
    train_pool: Sequence[int] | None = None
    """The ids that `holdout` trains on. The bound pool is then by default all that is left."""
    official_test: bool | None = None
    """Whether the data's own test split is kept for testing, or else pooled with the rest.

    By default it is kept, unless it is a benchmark's, from IDX, CIFAR or TFDS files.
    """
    scope: str = CURRENT
    """What each model is scored on: the `current` task, all those `seen` so far, or the `next`."""
    boundaries: bool = True
    """Whether an `online` learner is told where tasks change, and which classes each has."""
    tuned_on_test: bool = False
    """Declares that the test pool took part in tuning, so that it certifies no final model."""
    certify: bool = True
    """Off, no bound pool is kept: all but the test pool trains, and nothing is certified.

    The data's own test split is then kept apart, and the empirical risk is on training examples.
    """

    def __post_init__(self) -> None:
        require_choice("protocol", self.protocol, PROTOCOLS)
        require_choice("scope", self.scope, SCOPES)
        for name in POOL_OPTIONS:
            object.__setattr__(self, name, as_ids(name, getattr(self, name)))
        for name in ("samples", "train", "test", *POOL_OPTIONS):
            value, default = getattr(self, name), getattr(Roles, name)
            if value is not default and not (name in POOL_OPTIONS and isinstance(value, tuple)):
                require_count(name, value, minimum=0 if name == "train" or default == 0 else 1)
        if not isinstance(self.train_pool, tuple | None):
            raise InputError("train_pool lists ids. For a number of examples a task, set train.")
        if not self.boundaries and self.protocol != ONLINE:
            raise InputError(f"{self.protocol} learns a task at a time. To hide them, use online.")
        if not self.holds_out and self.train_pool:
            raise InputError(f"train_pool is for holdout: under {self.protocol}, give tuning_pool.")
        if self.scope == SEEN and (not self.holds_out or self.train == 0):
            raise InputError(
                "the scope seen scores examples of earlier tasks, which are never trained on. Use "
                "it under holdout, with training examples."
            )
        if self.scope == NEXT and (self.protocol != "holdout" or self.train == 0):
            raise InputError(
                "the scope next is for holdout, with training examples. With `train` at 0, each "
                "sample is scored before it is learned anyway."
            )
        if self.holds_out and self.tuning_pool:
            raise InputError("holdout tunes on its training pool, so it needs no tuning_pool.")
        if not self.holds_out and self.bound_pool is not None:
            raise InputError(f"bound_pool is for holdout: {self.protocol} uses all the examples.")
        if self.protocol == "paper" and self.train:
            raise InputError("the paper protocol trains on its bound sample: set samples instead.")
        if not self.certify and (not self.holds_out or self.train == 0 or self.bound_pool):
            raise InputError(
                "`certify` is switched off under holdout or online, with training examples and no "
                "`bound_pool`. Under self and paper, every example trains anyway."
            )

    @property
    def holds_out(self) -> bool:
        """Whether bound samples have a pool of their own, beside one for training."""
        if self.protocol != ONLINE or self.train == 0:
            return self.protocol == "holdout"
        given = self.train, self.bound_pool, self.train_pool
        return not self.certify or any(option is not None for option in given)

    def with_room_for(self, tasks: int, examples: int) -> "Roles":
        """These roles, with a default bound pool that has grown to serve a long stream."""
        sized = (self.bound_pool, self.train_pool, self.samples) != (None, None, None)
        # With some to spare, since classes get their shares by chance.
        pool = min(tasks + tasks // 4, examples // 2)
        if (
            sized
            or not (self.holds_out and self.certify)
            or pool <= examples // POOL_SHARE
            or pool < tasks
        ):
            return self
        return dataclasses.replace(self, bound_pool=pool)

    def with_official_test(self, dataset: Dataset) -> "Roles":
        """These roles, with `official_test` settled, and turned into the ids of the test pool."""
        if self.official_test and self.test_pool is not None:
            raise InputError("official_test and test_pool both choose the test pool: drop one.")
        if self.official_test and dataset.test_ids is None:
            raise InputError(
                f"{dataset.name} has no test split of its own. Drop official_test, or give "
                "test_pool the ids of the examples to test on."
            )
        ids = np.zeros(0, np.int32) if dataset.test_ids is None else dataset.test_ids
        if self.official_test is None:
            # Examples that the user has listed for a pool go there.
            listed = np.concatenate([ids[:0], *self.given_pools.values()])
            ids = ids[:0] if dataset.pooled and self.certify else ids[~np.isin(ids, listed)]
        if self.official_test is False or not len(ids):
            return dataclasses.replace(self, official_test=None)
        pool = ids.tolist() if self.test_pool is None else self.test_pool
        return dataclasses.replace(self, official_test=True, test_pool=pool)

    @property
    def given_pools(self) -> dict[str, np.ndarray]:
        """Those given by ids, under their names in `Pools`."""
        options = {name: getattr(self, name) for name in POOL_OPTIONS}
        return {
            POOL_OPTIONS[name]: np.array(ids, np.int32)
            for name, ids in options.items()
            if isinstance(ids, tuple)
        }

    def _free(self, examples: int, order: np.ndarray | None = None) -> np.ndarray:
        """The examples in no given pool, in the order in which the others take them."""
        ids, given = pool_order(examples) if order is None else order, self.given_pools
        require_apart(given, examples)
        return ids[~np.isin(ids, np.concatenate([ids[:0], *given.values()]))]

    @property
    def _bound_takes_the_rest(self) -> bool:
        return self.bound_pool is None and (not self.holds_out or bool(self.train_pool))

    @property
    def _bound_size(self) -> int | Sequence[int] | None:
        return self.bound_pool if self.certify else 0

    def pools(self, examples: int, order: np.ndarray | None = None) -> Pools:
        """Shares out the ids of so many `examples` among the pools.

        `order` has the ids that may be drawn, by default all, in the order of their taking.
        """
        ids, given = self._free(examples, order), self.given_pools
        count = examples if order is None else len(order)

        def size(pool: Any) -> int:
            return 0 if isinstance(pool, tuple) else count // POOL_SHARE if pool is None else pool

        test, reserve, tuning = map(size, (self.test_pool, self.reserve_pool, self.tuning_pool))
        rest = len(ids) - test - reserve
        bound = rest - tuning if self._bound_takes_the_rest else size(self._bound_size)
        if given and self.bound_pool is None and bound >= rest and not self._bound_takes_the_rest:
            # Listed pools took most of the data, and a seventh of it would leave none to train on.
            bound = rest // POOL_SHARE
        has_bound = bound > 0 or "bound" in given or (not self.certify and bool(rest or given))
        if not ((test > 0 or "test" in given) and has_bound and 0 <= bound <= rest):
            kept = {"test": test, "bound": bound} | {role: len(given[role]) for role in given}
            left = f", and {len(ids):,} outside the pools given by ids" * bool(given)
            raise InputError(
                f"the data has {count:,} examples{' that count' * (count < examples)}{left}, too "
                "few to keep "
                f"{max(kept['test'], 1):,} for testing, {max(kept['bound'], 1):,} for bound "
                f"samples and {reserve + tuning:,} in reserve. Use more data or smaller pools."
            )
        end = test + rest
        drawn = Pools(ids[test + bound : end], ids[test : test + bound], ids[:test], ids[end:])
        return self._with_given(drawn)

    def _with_given(self, drawn: Pools) -> Pools:
        # Shuffled, since a task takes its share of the reserve from the front.
        given = {role: ids[pool_order(len(ids))] for role, ids in self.given_pools.items()}
        return drawn._replace(**given)

    def pools_by_part(self, parts: np.ndarray, order: np.ndarray | None = None) -> Pools:
        """Pools that each take the same share of every part. `parts` has each example's.

        A part with no example in the data's own test split gets test examples as if there were
        none.
        """
        self.pools(len(parts), order)
        ids = self._free(len(parts), order)
        ids = ids[np.argsort(parts[ids], kind="stable")]
        _, starts, counts = np.unique(parts[ids], return_index=True, return_counts=True)
        place, size = np.arange(len(ids)) - starts.repeat(counts), counts.repeat(counts)

        def share(pool: Any) -> np.ndarray:
            if pool is None:
                return np.maximum(size // POOL_SHARE, 1)
            return size * (0 if isinstance(pool, tuple) else pool) // max(len(ids), 1)

        test, end = share(self.test_pool), size - share(self.reserve_pool)
        if self.official_test and isinstance(self.test_pool, tuple):
            test = np.where(np.isin(parts[ids], parts[list(self.test_pool)]), 0, share(None))
        bound = end if self._bound_takes_the_rest else test + share(self._bound_size)
        bound = bound - share(self.tuning_pool)
        role = np.select([place < test, place >= end, place < bound], [2, 3, 1], 0)
        drawn = Pools(*(ids[role == place] for place in range(len(Pools._fields))))
        pools = self._with_given(drawn)
        added = drawn.test[~np.isin(drawn.test, pools.test)]
        return pools._replace(test=np.append(pools.test, added))

    @property
    def tests_on_all(self) -> bool:
        """Whether a task is tested on all that the test pool has for it."""
        return self.test is None and isinstance(self.test_pool, tuple)

    def sizes(self, available: Sizes, tasks: int) -> Sizes:
        """The sizes when `tasks` tasks share pools of the `available` sizes."""
        most = available.test if self.tests_on_all else DEFAULT_TEST
        test = min(most, available.test) if self.test is None else self.test
        if not 0 < test <= available.test:
            raise InputError(
                f"a task needs {max(test, 1):,} test examples, but the test pool has "
                f"{available.test:,} for it. Lower test, or raise test_pool."
            )
        train = self.train or 0
        if self.holds_out:
            train = available.train if self.train is None else train
            if train > available.train:
                raise InputError(
                    f"train is {train:,}, but the training pool has {available.train:,} examples "
                    "for a task. Lower train."
                )
        may_reuse = self.protocol == ONLINE and not self.holds_out and self.samples is not None
        sharing = 1 if self.protocol == "paper" or may_reuse or not self.certify else tasks
        for_prior = train if self.protocol == "self" else 0
        sample = self.samples or self.default_sample(available.sample // sharing - for_prior)
        if (sample + for_prior) * sharing > available.sample:
            raise InputError(self._shortage(sample + for_prior, sharing, available.sample))
        if self.reserve_pool and available.reserve < tasks:
            raise InputError(
                "the reserve does not have an example for each task: raise reserve_pool."
            )
        return Sizes(train, sample, test, available.reserve // tasks)

    def default_sample(self, room: int) -> int:
        """The size of a bound sample, where each task has `room` for so many examples."""
        return max(room if self.certify else min(room, UNCERTIFIED_SAMPLE), 1)

    def _shortage(self, each: int, tasks: int, available: int) -> str:
        remedies = (
            [f"at most {available // each:,} tasks"] if tasks > 1 and available >= each else []
        )
        remedies += (
            [f"at most {available // tasks:,} examples a task"] if available >= tasks else []
        )
        remedies += ["a larger bound_pool"] if self.holds_out else ["more data"]
        return (
            f"{tasks:,} × {each:,} fresh examples are needed, but the data has {available:,} for "
            f"bound samples under {self.protocol}. Use {', or '.join(remedies)}."
        )
