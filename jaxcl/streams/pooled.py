"""A data set shared out among the roles: its pools, their sizes, and what that assumes."""

import copy
import dataclasses
import functools
import hashlib
import logging
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxcl.bounds.premises import ONLINE, SEEN
from jaxcl.data.copies import Use, check_for_copies
from jaxcl.data.dataset import Dataset, require_numbers
from jaxcl.data.history import SeenExamples
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.streams import quotas
from jaxcl.streams.given_pools import POOL_OPTIONS
from jaxcl.streams.identity import changed_fields, own_attributes, plain
from jaxcl.streams.roles import MAX_TASKS, Pools, Roles, Sizes
from jaxcl.streams.schedule import largest_mixed_sample
from jaxcl.streams.units import OVER_GROUPS, Units
from jaxcl.types import (
    Outline,
    Stream,
    Tree,
)

FINGERPRINTED_EXAMPLES = 256
TUNING_SHARE = 3
"""Under `holdout`, a tuning stream keeps a third of its examples for bound samples."""
KEPT_IN_COPIES = {"_group_of", "_examples", "_described"}
"""Cached properties that are costly, and the same whatever the pools and roles."""
TESTED_ON_SPLIT = "The test risk is on the data's own test split, whose population may differ."
UNTESTED_TASKS = " A task with no example there is tested on some of its own."
ON_TEST = (
    "The final model is scored on the test pool, so this is for its population, and nothing may "
    "have been chosen by the test risk."
)
POOLED = "The data's own test split is pooled with the rest. `official_test=True` keeps it apart."

_log = logging.getLogger(__name__)


def require_dataset(dataset: object) -> None:
    if not isinstance(dataset, Dataset):
        raise InputError("a stream needs a Dataset: use jaxcl.data.load or from_arrays.")
    require_numbers(dataset)


def require_class_labels(dataset: Dataset, stream: str) -> None:
    require_dataset(dataset)
    if not dataset.has_class_labels:
        raise InputError(
            f"the stream {stream} needs one class for each example, which {dataset.name} does not "
            "have. Use from_tasks."
        )


def require_movable_inputs(dataset: Dataset, stream: str) -> None:
    require_dataset(dataset)
    if isinstance(dataset.x, Mapping) or (dataset.has_classes and not dataset.has_class_labels):
        raise InputError(
            f"the stream {stream} moves the values of one array of inputs, and {dataset.name} has "
            "several, or a label for each position. Use from_tasks."
        )


class PooledStream(Stream):
    """The host's side of a `DatasetStream`. Nothing here depends on a seed."""

    adds_classes = False
    """Whether later tasks bring classes of their own, so that forgetting goes unseen."""
    _ATTRIBUTES: tuple[str, ...] = ("dataset", "examples", "roles", "protocol", "pools", "sizes")
    """Those that `identity` does not take as they are."""
    _is_tuning = False
    _is_in_sequence = False

    def __init__(self, dataset: Dataset, tasks: int, **roles: Any) -> None:
        require_dataset(dataset)
        require_count("tasks", tasks, maximum=MAX_TASKS)
        self.dataset, self.tasks, self.examples = dataset, tasks, len(dataset)
        for name in roles:
            require_choice("option", name, Roles.__dataclass_fields__)
        self.roles = Roles(**roles).with_official_test(dataset)
        self.protocol = self.roles.protocol
        self._units = Units(dataset, self.roles, self._views(np.arange(self.examples)))
        try:
            self.pools, self.sizes = self._scoped(*self._share_out())
        except InputError:
            units = int(self._units.is_drawn.sum())
            if (roomier := self.roles.with_room_for(tasks, units)) is self.roles:
                raise
            self.roles = roomier
            self.pools, self.sizes = self._scoped(*self._share_out())

    def _views(self, ids: np.ndarray) -> np.ndarray:
        """For each id, the first of those that show the same example."""
        return ids

    def _share_out(self) -> tuple[Pools, Sizes]:
        self.pools = self._units.pools(self.roles)
        return self.pools, self.choose_sizes()

    def _scoped(self, pools: Pools, sizes: Sizes) -> tuple[Pools, Sizes]:
        if self.roles.scope != SEEN:
            return pools, self._within_quotas(pools, sizes)
        if sizes.train == 0:
            raise InputError("the scope seen needs training examples, and the pools leave none.")
        largest = self._largest_mixed_sample(pools)
        return pools, sizes._replace(sample=self.roles.samples or largest)

    def _largest_mixed_sample(self, pools: Pools) -> int:
        firsts = np.unique(self._families).tolist()
        room = {first: self._fewest(first, self.pools_for(first, pools).bound) for first in firsts}
        return largest_mixed_sample(self._families, room, self.roles.samples or 1)

    def _within_quotas(self, pools: Pools, sizes: Sizes) -> Sizes:
        if self.roles.samples is None or self._is_in_sequence:
            for family, turns in enumerate(np.bincount(self._families)):
                if turns and self._has_quotas(family, pools, sizes):
                    ids = self.pools_for(family, pools).bound
                    room = (
                        quotas.capacity(self.dataset.y[ids]) * self._fewest(family, ids) / len(ids)
                    )
                    most = max(int(room // turns) - sizes.train, 1)
                    sizes = sizes._replace(sample=min(sizes.sample, most))
        return sizes

    def _has_quotas(self, number: int, pools: Pools, sizes: Sizes) -> bool:
        """Whether a task is scored in sequence, on a pool that was built with equal classes."""
        is_in_sequence = self._is_in_sequence or (self.protocol == ONLINE and not sizes.train)
        return is_in_sequence and self._is_balanced(number, pools)

    def _is_balanced(self, number: int, pools: Pools) -> bool:
        if not self.dataset.has_class_labels:
            return False
        # A source may have balanced its groups, or their members, or its training split alone.
        for members in (self._units.drawn, self._units.with_relatives):
            own = self.pools_for(number, Pools(*map(members, pools)))
            ids, split = np.concatenate(own), self.dataset.test_ids
            for test in (), own.test, () if split is None else split:
                if quotas.has_quotas(self.dataset.y[ids[~np.isin(ids, test)]]):
                    return True
        return False

    def in_sequence(self) -> Self:
        return self._in_sequence

    @functools.cached_property
    def _in_sequence(self) -> Self:
        other = self._changed(_is_in_sequence=True)
        other.sizes = other._within_quotas(self.pools, self.sizes)
        if self.roles.samples and other.sizes != self.sizes:
            _log.warning(
                "`samples` is cut to %d: the data was balanced by class, so labels are drawn at "
                "random, and no class may run out.",
                other.sizes.sample,
            )
        return other if other._with_quotas else self

    @property
    def _reserve_from(self) -> str:
        """Under `seen` no learner gets the bound pool, and it is larger than any task's sample."""
        return "reserve" if self.sizes.reserve else "sample" if self.roles.scope == SEEN else "test"

    def _reserve_for(self, number: int) -> np.ndarray:
        """The examples that score the final model on a task, and on those of its family."""
        pool = "bound" if self._reserve_from == "sample" else self._reserve_from
        return getattr(self.pools_for(number, self.pools), pool)

    @functools.cached_property
    def _rows(self) -> Sizes:
        """`sizes`, with an equal share of another pool where there is no reserve."""
        families = enumerate(np.bincount(self._families))
        share = min(
            self._fewest(at, self._reserve_for(at)) // turns for at, turns in families if turns
        )
        return self.sizes._replace(reserve=self.sizes.reserve or int(share))

    def choose_sizes(self) -> Sizes:
        return self.roles.sizes(Sizes(*map(len, self.pools)), self.tasks)

    def pools_for(self, number: int, pools: Pools) -> Pools:
        """The examples that task `number` draws on."""
        return pools

    def _fewest(self, number: int, ids: np.ndarray) -> int:
        """How many of the examples that a task may draw on it has in every seed."""
        return len(ids)

    @functools.cached_property
    def outline(self) -> Outline:  # type: ignore[override]
        return Outline(
            tuning=self._is_tuning,
            develops_on_test="test" not in self.roles.given_pools,
            seals_samples=self.roles.holds_out,
            reserve_from=self._reserve_from,
            reserve_caveat=" ".join(self._reserve_caveats) or None,
            reserve_failures=lambda: self._failed_by_test_pool,
            boundaries=self.roles.boundaries,
            old_classes_compete=self._old_classes_compete,
            scope=self.roles.scope if self.adds_classes or self.roles.scope == SEEN else None,
            caveat=" ".join(self.caveats) or None,
            pretrained_on=self.dataset.pretrained_on,
            notes=self._notes,
            contents=self._contents,
            certifies_any=self._certifies_any,
            history=self._history,
        )

    @property
    def _notes(self) -> list[str]:
        notes, split = [self._scenario] * bool(self._scenario), self.dataset.test_ids
        if split is None:
            return notes
        if self._tests_on_split:
            is_whole = np.isin(self.pools.test, split).all()
            return [*notes, TESTED_ON_SPLIT + UNTESTED_TASKS * (not is_whole)]
        is_used = np.isin(split, np.concatenate(self.pools[:2])).any()
        return notes + [POOLED] * bool(is_used and not self.roles.official_test)

    def _certifies_any(self, seen: SeenExamples) -> bool:
        pools = (self.pools_for(task, self.pools) for task in range(min(self._period, self.tasks)))
        tasks = [self._units.with_relatives(np.concatenate(own[1:])) for own in pools]
        return seen.overlaps(self.dataset, tasks)

    def _history(self, absorbs: bool) -> SeenExamples:
        """Whole pools, so that it is the same for every seed."""
        return SeenExamples.of(self.dataset, np.concatenate(self.pools[: 1 + absorbs]))

    @property
    def _scenario(self) -> str:
        """A sentence on what the tasks are, where the stream's name leaves that open."""
        return ""

    @property
    def _old_classes_compete(self) -> bool:
        return False

    @property
    def _tests_on_split(self) -> bool:
        listed, split = self.roles.given_pools.get("test"), self.dataset.test_ids
        if not self.roles.official_test or listed is None or split is None:
            return False
        return bool(np.isin(listed, split).all())

    @property
    def caveats(self) -> list[str]:
        """What its certificates must assume, beyond i.i.d. data."""
        by_hand = self.roles.given_pools.keys() - ({"test"} if self._tests_on_split else set())
        assumed = (
            "Pools were given by ids, so this is for the population of which the bound pool, or "
            "for the final model the reserve, is an i.i.d. sample."
        )
        stated = {
            assumed: by_hand,
            OVER_GROUPS: self.dataset.groups is not None,
            quotas.CAVEAT: self._with_quotas,
            quotas.AS_SCORED: self._balanced - self._with_quotas,
        }
        return [sentence for sentence, applies in stated.items() if applies]

    @property
    def _reserve_caveats(self) -> list[str]:
        """Its labels are never drawn at random."""
        own = (quotas.AS_SCORED if each == quotas.CAVEAT else each for each in self.caveats)
        return [ON_TEST] * (self._reserve_from == "test") + list(dict.fromkeys(own))

    @functools.cached_property
    def _balanced(self) -> set[int]:
        families = np.unique(self._families).tolist()
        return {each for each in families if self._is_balanced(each, self.pools)}

    @functools.cached_property
    def _with_quotas(self) -> set[int]:
        """The families of tasks whose labels are drawn at random."""
        return {each for each in self._balanced if self._has_quotas(each, self.pools, self.sizes)}

    @property
    def identity(self) -> dict[str, Any]:  # type: ignore[override]
        """The options that are not at their defaults, and a subclass's attributes, as JSON."""
        roles = {k: v for k, v in changed_fields(self.roles).items() if not self._is_default(k)}
        listed = (name for name in POOL_OPTIONS if isinstance(roles.get(name), list))
        roles |= {name: plain(np.array(roles[name], np.int32)) for name in listed}
        return own_attributes(self, self._ATTRIBUTES) | roles

    def _is_default(self, role: str) -> bool:
        """Whether a size was given that would have been chosen anyway."""
        if getattr(Roles, role) is not None or isinstance(getattr(self.roles, role), tuple | bool):
            return False
        other = self._changed(roles=dataclasses.replace(self.roles, **{role: None}))  # type: ignore[arg-type]
        try:
            pools, sizes = other._scoped(*other._share_out())
        except InputError:
            return False
        return sizes == self.sizes and all(map(np.array_equal, pools, self.pools))

    @property
    def derived_from(self) -> str | None:  # type: ignore[override]
        return self.dataset.derived_from

    @functools.cached_property
    def failed_premises(self) -> Mapping[int, str]:  # type: ignore[override]
        return check_for_copies(self.dataset, self._use())

    @functools.cached_property
    def _failed_by_test_pool(self) -> Mapping[int, str]:
        if self.roles.tuned_on_test:
            return {2: "the test pool took part in tuning, as `tuned_on_test` declares"}
        use = self._use()
        tested = np.unique(np.concatenate([*map(self._reserve_for, np.unique(self._families))]))
        trained, listed = np.concatenate([use.train, use.scored]), {*use.listed} - {"test"}
        use = use._replace(scored=tested, train=trained, test=tested[:0], listed=listed)
        if use.disguisable is not None:
            use = use._replace(disguisable=np.union1d(use.disguisable, tested))
        return check_for_copies(self.dataset, use)

    def _use(self) -> Use:
        train, bound, test, reserve = (ids[self._views(ids) == ids] for ids in self.pools)
        # Classes that no task has are never scored.
        scored = np.concatenate([bound[self._group_of[bound] < self._period], reserve])
        return Use(scored, train, test, self._group_of, self.roles.given_pools)

    @functools.cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """A hash of every label and of evenly spaced examples, so that it is quick on disk too."""
        spaced = np.arange(0, self.examples, -(-self.examples // FINGERPRINTED_EXAMPLES))
        arrays = jax.tree.leaves((self.dataset.y, self.dataset.rows(spaced)[0], *self.pools))
        return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()

    def for_tuning(self, tasks: int | None = None) -> Self:
        """A stream like this one, over its training pool alone, which certifies nothing.

        It has bound samples of the same size, and by default as many of the tasks as fit.
        """
        ids = self.pools.train
        if len(ids) == 0:
            raise InputError(
                f"under {self.protocol} every example may be a bound sample, so none is left to "
                "tune on. Make the stream with tuning_pool=, the number of examples to set aside."
            )
        # Evenly spaced, since a pool may be sorted by class.
        scored = self._units.drawn(ids)[:: TUNING_SHARE if self.roles.holds_out else 1]
        trained, kept = ids[~np.isin(ids, self._units.with_relatives(scored))], len(scored)
        other = self._changed(pools=Pools(trained, scored, ids[:0], ids[:0]), _is_tuning=True)
        bound, train = (
            [self._fewest(at, self.pools_for(at, other.pools)[role]) for at in range(self._period)]
            for role in (1, 0)
        )
        for_prior = min(self.sizes.train, max(train)) if len(trained) else self.sizes.train
        each = self.sizes.sample + for_prior * (not self.roles.holds_out)
        fit = self.tasks if self.protocol == "paper" else self._tasks_within(min(bound) // each)
        if tasks is not None:
            require_count("tasks", tasks, maximum=self.tasks)
        other.tasks = min(fit, self.tasks) if tasks is None else tasks
        if not 0 < other.tasks <= fit or min(bound) < each:
            raise InputError(
                f"tuning has {kept:,} examples for bound samples, too few for "
                f"{max(other.tasks, 1):,} × {each:,}. Tune on fewer tasks, or give the stream a "
                "lower `samples` or a larger pool to tune on."
            )
        other.sizes = Sizes(for_prior, self.sizes.sample, 0, 0)
        if (
            self.roles.scope == SEEN
            and other._largest_mixed_sample(other.pools) < self.sizes.sample
        ):
            other.sizes = other._scoped(other.pools, other.sizes)[1]
        return other

    def _changed(self, **changes: Any) -> Self:
        """A copy, without what was worked out from the old attributes."""
        other = copy.copy(self)
        for name in vars(self).keys() - KEPT_IN_COPIES:
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                del vars(other)[name]
        vars(other).pop("draw", None)
        vars(other).update(changes)
        return other

    def _tasks_within(self, turns: int) -> int:
        """How many of the first tasks there are, until one's pools have been used `turns` times."""
        families = (np.flatnonzero(self._families == each) for each in np.unique(self._families))
        return min((int(own[turns]) for own in families if len(own) > turns), default=self.tasks)

    @functools.cached_property
    def _group_of(self) -> np.ndarray:
        """The first task that draws on each example. Those from `_period` on are in no task."""
        return np.zeros(self.examples, int)

    @property
    def _period(self) -> int:
        """After how many tasks `pools_for` gives the same pools again."""
        return 1

    @functools.cached_property
    def _families(self) -> np.ndarray:
        """For each task, the first that draws on the same examples."""
        return np.arange(self.tasks) % self._period

    @abstractmethod
    def _contents(self) -> Tree:
        """As in `Outline`."""
