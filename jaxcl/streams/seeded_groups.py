"""Groups of classes that each seed draws for itself, from the same pools."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcl import prng
from jaxcl.data.copies import Use
from jaxcl.data.dataset import Dataset
from jaxcl.errors import InputError
from jaxcl.streams.class_groups import ClassGroups
from jaxcl.streams.dataset_stream import Arrays, DatasetStream
from jaxcl.streams.roles import Pools, Sizes
from jaxcl.streams.schedule import CLASSES, Lists, Schedule, Tables
from jaxcl.streams.shuffles import uniform_order
from jaxcl.types import Key, Numeric

BY_SEED = "seed"


class SeededGroups(ClassGroups):
    """`groups` gives only the sizes. A task's numbers of examples suit any classes that it gets."""

    @property
    def identity(self) -> dict[str, Any]:  # type: ignore[override]
        return super().identity | {"class_order": BY_SEED}

    def pools_for(self, number: int, pools: Pools) -> Pools:
        return pools

    def _require_examples(self, dataset: Dataset) -> None:
        counts = np.bincount(dataset.y, minlength=len(dataset.class_names))
        if not counts.all():
            raise InputError(
                f"no example has the label {dataset.class_names[counts.argmin()]!r}, and any class "
                "may fall into a seed's task. Drop it from the data set's classes."
            )

    def _share_out(self) -> tuple[Pools, Sizes]:
        """Never by group, since the pools must be the same for every seed."""
        return DatasetStream._share_out(self)

    def _rarity(self) -> None:
        return None

    def _counts(self, ids: np.ndarray | slice) -> np.ndarray:
        """The fewest that each task may have, and then the most."""
        ranked = np.sort(np.bincount(self.dataset.y[ids], minlength=len(self._group_of_class)))
        sizes = np.array(list(map(len, self.groups)))
        return np.concatenate([each.cumsum()[sizes - 1] for each in (ranked, ranked[::-1])])

    def _fewest(self, number: int, ids: np.ndarray) -> int:
        return int(self._counts(ids)[number % self._period])

    def _use(self) -> Use:
        scored = np.concatenate([self.pools.bound, self.pools.reserve])
        return super()._use()._replace(scored=scored, tasks=np.zeros(self.examples, int))

    def _places(self, key: Key) -> tuple[Numeric, Numeric]:
        classes = len(self._group_of_class)
        order = uniform_order(prng.fold_in(key, CLASSES), classes, classes)
        groups, within = (jnp.asarray(each, jnp.int32)[order] for each in super()._places(key))
        return groups, within

    @functools.cached_property
    def _described(self) -> np.ndarray:
        """Each example's class, which tells its task."""
        return self.dataset.y

    @functools.cached_property
    def _schedule(self) -> Schedule:
        """The first list of each role has the whole pool, until `_tables` shares it out."""
        whole = self.pools._replace(reserve=self._reserve_for(0))
        pools = [whole, *[Pools(*(ids[:0] for ids in whole))] * (self._period - 1)]
        strata = [len(group) if self._with_quotas else 1 for group in self.groups]
        bound = [
            [own.bound, *[own.bound[:0]] * (n - 1)] for own, n in zip(pools, strata, strict=True)
        ]
        return Schedule.of(self.roles, self._rows, pools, self._families, bound)

    def _tables(self, key: Key, arrays: Arrays) -> Tables:
        groups, within = self._places(key)

        def shared_out(lists: Lists) -> Lists:
            strata = len(lists.counts) // self._period
            rows = groups * strata + (within if strata > 1 else 0)
            return lists.regrouped(rows[jnp.asarray(arrays.described)[lists.ids]])

        tables = arrays.tables
        return tables._replace(
            **{role: shared_out(getattr(tables, role)) for role in Pools._fields}
        )
