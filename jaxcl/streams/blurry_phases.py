"""Si-Blurry (Moon et al., 2023): classes come in phases of random sizes, with no clear ends."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl import prng
from jaxcl.bounds.premises import ONLINE
from jaxcl.data.dataset import Dataset
from jaxcl.errors import InputError, require_count, require_positive
from jaxcl.options import checked
from jaxcl.streams.dataset_stream import STREAMS, Arrays, DatasetStream
from jaxcl.streams.grouped import GroupedStream
from jaxcl.streams.pooled import require_class_labels
from jaxcl.streams.roles import MAX_TASKS, POOL_SHARE, Pools, Roles
from jaxcl.streams.schedule import CLASSES, Lists, Tables
from jaxcl.streams.shuffles import uniform_order
from jaxcl.types import Drawn, Key, Outline, TaskInfo, Tree

MAX_PHASES = 10_000
AS_SCORED = "Each task's risk is for the class shares that were scored."


class Blurry(GroupedStream):
    """Each seed sorts every pool by phase, and a task is a stretch of that order.

    An example's place rests on the labels alone, so given those the examples are still independent.
    """

    def __init__(
        self, dataset: Dataset, tasks: int, phases: int, disjoint: float, blur: float, **roles: Any
    ) -> None:
        self.phases, self.disjoint, self.blur, self.stretches = phases, disjoint, blur, tasks
        super().__init__(dataset, tasks, **roles)

    @functools.cached_property
    def outline(self) -> Outline:  # type: ignore[override]
        return dataclasses.replace(super().outline, keeps_order=True, old_classes_compete=True)

    @property
    def _scenario(self) -> str:
        return f"The tasks are equal stretches of one pass through {self.phases:,} blurry phases."

    @property
    def caveats(self) -> list[str]:
        return [*super().caveats, AS_SCORED]

    def _is_balanced(self, number: int, pools: Pools) -> bool:
        """Its caveat covers that."""
        return False

    @property
    def _period(self) -> int:
        return self.stretches

    def pools_for(self, number: int, pools: Pools) -> Pools:
        """Only the sizes count, since `_tables` deals the examples out again."""
        own = Pools(*(ids[number % self._period :: self._period] for ids in pools))
        return own._replace(train=own.train[: self.roles.train])

    def _counts(self, ids: Any) -> np.ndarray:
        return np.bincount(np.arange(len(ids)) % self._period, minlength=self._period)

    @functools.cached_property
    def _described(self) -> np.ndarray:
        return self.dataset.y

    def _times(self, key: Key, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each example's phase, and its rank within that."""
        classes, examples = self.classes, len(labels)
        order_key, cut_key, move_key, target_key, rank_key = prng.split(
            prng.fold_in(key, CLASSES), 5
        )
        place, disjoint = uniform_order(order_key, classes, classes), round(self.disjoint * classes)
        is_blurry = place >= disjoint
        # The two kinds of classes are each cut into phases at random places.
        sizes = np.array([[disjoint], [classes - disjoint]])
        cuts = jax.random.randint(cut_key, (2, self.phases - 1), 0, sizes + 1)
        within = jnp.where(is_blurry, place - disjoint, place)
        home = (cuts[is_blurry.astype(int)] <= within[:, None]).sum(1)[labels]
        moves = is_blurry[labels] & jax.random.bernoulli(move_key, self.blur, (examples,))
        other = home + jax.random.randint(target_key, (examples,), 1, self.phases)
        return jnp.where(moves, other % self.phases, home), jax.random.bits(rank_key, (examples,))

    def _tables(self, key: Key, arrays: Arrays) -> Tables:
        phase, rank = self._times(key, jnp.asarray(arrays.described))

        def in_order(lists: Lists) -> Lists:
            ids = jnp.asarray(lists.ids)
            return lists._replace(ids=jax.lax.sort((phase[ids], rank[ids], ids), num_keys=2)[-1])

        tables = arrays.tables
        return tables._replace(**{role: in_order(getattr(tables, role)) for role in Pools._fields})

    def has_met(
        self, key: Key, task: jax.Array, learned: jax.Array, other: Drawn, arrays: Arrays
    ) -> jax.Array:
        """Those of any class that has come up in training."""
        train = self._tables(key, arrays).train
        so_far = jnp.asarray(train.starts)[task] + jnp.minimum(
            learned, jnp.asarray(train.counts)[task]
        )
        has_come = jnp.arange(len(train.ids)) < so_far
        labels = jnp.asarray(arrays.described)[train.ids]
        return jnp.zeros(self.classes, bool).at[labels].max(has_come)[other.batch.y]

    def _description(self, key: Key, number: jax.Array, stock: Tree) -> None:
        return None

    def transform(self, description: None, x: Tree, y: Tree) -> tuple[Tree, Tree]:
        return x, y

    def info(self, number: jax.Array, description: None) -> TaskInfo:
        return TaskInfo(number, jnp.zeros_like(number), jnp.ones(self.classes, bool))


@STREAMS.add
@checked(Roles)
def blurry(
    dataset: Dataset,
    tasks: int = 5,
    *,
    phases: int = 5,
    disjoint: float = 0.5,
    blur: float = 0.1,
    **roles: Any,
) -> DatasetStream:
    """Si-Blurry: one online pass, in which classes come and fade with no boundaries.

    Each seed deals the classes out among the phases, in random numbers. The protocol is online,
    and a holdout certifies the run.

    A phase may get no class. The bound and test pools are ordered and cut as the training pool is,
    so the final model is scored on all classes in their own shares.

    Args:
        dataset: it needs one class for each example.
        tasks: the equal stretches in which the pass is scored. The learner is told of none.
        phases: the benchmark's own tasks.
        disjoint: the share of the classes that keep to their phase.
        blur: the chance that an example of any other class is moved to another phase.
        roles: the options of `Roles`.
    """
    require_class_labels(dataset, "blurry")
    require_count("tasks", tasks, maximum=MAX_TASKS)
    require_count("phases", phases, minimum=2, maximum=MAX_PHASES)
    require_positive("disjoint", disjoint, or_zero=True, maximum=1)
    require_positive("blur", blur, or_zero=True, maximum=1)
    roles = {"protocol": ONLINE, "boundaries": False, **roles}
    if roles["protocol"] != ONLINE or roles.get("train") == 0:
        raise InputError(
            "blurry is one online pass over training examples: drop `protocol` or `train`."
        )
    if not Roles(**roles).holds_out:
        units = len(dataset if dataset.groups is None else np.unique(dataset.groups))
        roles["bound_pool"] = max(units // POOL_SHARE, 1)
    return Blurry(dataset, tasks, phases, disjoint, blur, **roles)
