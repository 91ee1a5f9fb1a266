"""What a stream over a data set declares: its outline, its caveats, and what tells it apart."""

import dataclasses
import functools
import hashlib
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxcl.bounds.premises import CURRENT
from jaxcl.data.copies import Use, check_for_copies
from jaxcl.data.history import SeenExamples
from jaxcl.errors import InputError
from jaxcl.streams import quotas
from jaxcl.streams.given_pools import POOL_OPTIONS
from jaxcl.streams.identity import changed_fields, own_attributes, plain
from jaxcl.streams.pooled import PooledStream
from jaxcl.streams.roles import Roles
from jaxcl.streams.units import OVER_GROUPS
from jaxcl.types import (
    Outline,
    Tree,
)

FINGERPRINTED_EXAMPLES = 256
TESTED_ON_SPLIT = "The test risk is on the data's own test split, whose population may differ."
UNTESTED_TASKS = " A task with no example there is tested on some of its own."
ON_TEST = (
    "The final model is scored on the test pool, so this is for its population, and nothing may "
    "have been chosen by the test risk."
)
UNCERTIFIED = {1: "`certify` is off, so no examples were kept for a certificate"}
POOLED = "The data's own test split is pooled with the rest. `official_test=True` keeps it apart."


class DeclaredStream(PooledStream):
    adds_classes = False
    """Whether later tasks bring classes of their own, so that forgetting goes unseen."""
    _ATTRIBUTES: tuple[str, ...] = ("dataset", "examples", "roles", "protocol", "pools", "sizes")
    """Those that `identity` does not take as they are."""

    @functools.cached_property
    def outline(self) -> Outline:  # type: ignore[override]
        return Outline(
            tuning=self._is_tuning,
            develops_on_test="test" not in self.roles.given_pools,
            seals_samples=self.roles.holds_out and self.roles.certify,
            reserve_from=self._reserve_from,
            reserve_caveat=" ".join(self._reserve_caveats) or None,
            reserve_failures=lambda: self._failed_by_test_pool,
            boundaries=self.roles.boundaries,
            old_classes_compete=self._old_classes_compete,
            scope=self.roles.scope if self.adds_classes or self.roles.scope != CURRENT else None,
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
        return check_for_copies(self.dataset, self._use()) if self.roles.certify else UNCERTIFIED

    @functools.cached_property
    def _failed_by_test_pool(self) -> Mapping[int, str]:
        if not self.roles.certify:
            return UNCERTIFIED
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

    @abstractmethod
    def _contents(self) -> Tree:
        """As in `Outline`."""
