"""What all streams over a data set share: planning ids, loading, and building batches."""

import copy
import dataclasses
import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.bounds.premises import CURRENT, ONLINE, SEEN
from jaxcl.data.dataset import Dataset, require_numbers
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.streams import quotas, seen
from jaxcl.streams.dataset_outline import DatasetOutline
from jaxcl.streams.freshness import failed_across_roles
from jaxcl.streams.given_pools import POOL_OPTIONS
from jaxcl.streams.identity import changed_fields, own_attributes, plain
from jaxcl.streams.outline import Outline
from jaxcl.streams.planning import seed_words, takes_traced_keys
from jaxcl.streams.roles import Pools, Roles, Sizes
from jaxcl.streams.units import OVER_GROUPS, Units
from jaxcl.types import PADDING, Batch, Key, MixedTask, Plan, Registry, Spec, Task, TaskInfo, Tree

STREAMS = Registry()
"""The streams over a `Dataset`."""
FINGERPRINTED_EXAMPLES = 256
MAX_TASKS = 1_000_000
QUOTAS = 100
"""The last word of the seed from which labels are drawn."""
TUNING_SHARE = 3
"""Under `holdout`, a tuning stream keeps a third of its examples for bound samples."""


def require_dataset(dataset: object) -> None:
    if not isinstance(dataset, Dataset):
        raise InputError("a stream needs a Dataset: use jaxcl.data.load or from_arrays.")
    require_numbers(dataset)


class DatasetStream(ABC):
    """A stream whose tasks are transformations of one data set.

    A subclass says what sets a task apart (`describe`) and how that changes the examples
    (`transform`). Keyword arguments are those of `Roles`.
    """

    has_padding = False
    """Without it the masks are constants, so that runs under `vmap` share one loop count."""
    adds_classes = False
    """Whether later tasks bring classes of their own, so that forgetting goes unseen."""
    _ATTRIBUTES: tuple[str, ...] = ("dataset", "examples", "roles", "protocol", "pools", "sizes")
    """Those that `identity` does not take as they are."""

    def __init__(self, dataset: Dataset, tasks: int, **roles: Any) -> None:
        require_dataset(dataset)
        require_count("tasks", tasks)
        if tasks > MAX_TASKS:
            raise InputError(f"tasks is above the limit of {MAX_TASKS:,}. Ask for fewer.")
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

    @property
    def classes(self) -> int:
        """The number of outputs that a model needs."""
        return len(self.dataset.class_names)

    @property
    def heads(self) -> int:
        return self.tasks

    @abstractmethod
    def describe(self, number: int, random: np.random.RandomState) -> Tree:
        """On the host: the arrays that define task `number`."""

    @abstractmethod
    def transform(self, description: Tree, x: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
        """Traced: base examples and labels, as the task presents them."""

    def info(self, number: jax.Array, description: Tree) -> TaskInfo:
        return TaskInfo(number, number, jnp.ones(self.classes, bool))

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
        self.pools = pools
        largest = seen.largest_sample(self)
        return pools, sizes._replace(sample=self.roles.samples or largest)

    def _within_quotas(self, pools: Pools, sizes: Sizes) -> Sizes:
        if self.roles.samples is None:
            for family, turns in enumerate(np.bincount(self._families)):
                if turns and self._has_quotas(family, pools, sizes):
                    room = quotas.capacity(self.dataset.y[self.pools_for(family, pools)[0].bound])
                    sizes = sizes._replace(sample=min(sizes.sample, max(int(room // turns), 1)))
        return sizes

    def _has_quotas(self, number: int, pools: Pools, sizes: Sizes) -> bool:
        """Whether a task is scored online, on a pool that was built with equal classes."""
        if self.protocol != ONLINE or sizes.train:
            return False
        # A source may have balanced its groups, or their members, or its training split alone.
        for members in (self._units.drawn, self._units.with_relatives):
            own = self.pools_for(number, Pools(*map(members, pools)))[0]
            ids, split = np.concatenate(own), self.dataset.test_ids
            for test in (), own.test, () if split is None else split:
                if quotas.has_quotas(self.dataset.y[ids[~np.isin(ids, test)]]):
                    return True
        return False

    def choose_sizes(self) -> Sizes:
        return self.roles.sizes(Sizes(*map(len, self.pools)), self.tasks)

    def pools_for(self, number: int, pools: Pools) -> tuple[Pools, int]:
        """The examples that task `number` draws on, and how many earlier tasks drew on them."""
        return pools, number

    @property
    def spec(self) -> Spec:
        dtype = jax.dtypes.canonicalize_dtype(self.dataset.x.dtype).name
        shape, whole = self.dataset.x.shape[1:], self.dataset._has_whole_inputs
        heads = self.heads if self.roles.boundaries else 1
        tokeniser = self.dataset.tokeniser
        return Spec(shape, self.classes, heads, dtype, whole_inputs=whole, tokeniser=tokeniser)

    @property
    def outline(self) -> Outline:
        return DatasetOutline(self)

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
        }
        return [sentence for sentence, applies in stated.items() if applies]

    @functools.cached_property
    def _with_quotas(self) -> set[int]:
        """The families of tasks whose labels are drawn at random."""
        families = np.unique(self._families).tolist()
        return {each for each in families if self._has_quotas(each, self.pools, self.sizes)}

    @property
    def identity(self) -> dict[str, Any]:
        """The options that are not at their defaults, and a subclass's attributes, as JSON."""
        roles = {k: v for k, v in changed_fields(self.roles).items() if not self._is_default(k)}
        listed = (name for name in POOL_OPTIONS if isinstance(roles.get(name), list))
        roles |= {name: plain(np.array(roles[name], np.int32)) for name in listed}
        return own_attributes(self, self._ATTRIBUTES) | roles

    def _is_default(self, role: str) -> bool:
        """Whether a size was given that would have been chosen anyway."""
        if getattr(Roles, role) is not None or isinstance(getattr(self.roles, role), tuple | bool):
            return False
        other = copy.copy(self)
        other.roles = dataclasses.replace(self.roles, **{role: None})  # type: ignore[arg-type]
        try:
            pools, sizes = other._scoped(*other._share_out())
        except InputError:
            return False
        return sizes == self.sizes and all(map(np.array_equal, pools, self.pools))

    @property
    def derived_from(self) -> str | None:
        return self.dataset.derived_from

    @functools.cached_property
    def failed_premises(self) -> Mapping[int, str]:
        pools = Pools(*(ids[self._views(ids) == ids] for ids in self.pools))
        # Classes that no task has are never scored.
        pools = pools._replace(bound=pools.bound[self._group_of[pools.bound] < self._period])
        return failed_across_roles(
            self.dataset,
            pools,
            self.roles.given_pools,
            self._group_of,
            getattr(self, "_disguisable", None),
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of every label and of evenly spaced examples, so that it is quick on disk too."""
        spaced = np.arange(0, self.examples, -(-self.examples // FINGERPRINTED_EXAMPLES))
        arrays = self.dataset.y, self.dataset.x[spaced], *self.pools
        return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()

    def for_tuning(self, tasks: int | None = None) -> "DatasetStream":
        """A stream like this one, over its training pool alone, which is never certified.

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
        other, nothing = copy.copy(self), ids[:0]
        for cached in ("fingerprint", "_families", "_unmixed", "_with_quotas", "failed_premises"):
            vars(other).pop(cached, None)
        other.pools = Pools(trained, scored, nothing, nothing)
        bound, train = (
            [len(self.pools_for(number, other.pools)[0][role]) for number in range(self._period)]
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
                f"{max(other.tasks, 1):,} × {each:,}. Lower tasks or samples, or set more aside."
            )
        other.sizes = Sizes(for_prior, self.sizes.sample, 0, 0)
        if self.roles.scope == SEEN and seen.largest_sample(other) < self.sizes.sample:
            other.sizes = other._scoped(other.pools, other.sizes)[1]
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
        """A number for each task, which is the same for those that share their pools."""
        return np.arange(self.tasks) % self._period

    @functools.cached_property
    def _unmixed(self) -> "DatasetStream":
        """The same tasks under the scope `current`, for testing a model on one of them."""
        if self.roles.scope != SEEN:
            return self
        other = copy.copy(self)
        other.roles = dataclasses.replace(self.roles, scope=CURRENT)
        other.sizes = self.sizes._replace(sample=0)
        return other

    def _description(self, seed: list[int], number: int) -> Tree:
        # A generator of its own, so that a task's description tells nothing of its sample.
        return self.describe(number, np.random.RandomState([*seed, number, 1]))

    @takes_traced_keys
    def plan(self, key: Key, start: int, stop: int) -> Plan:
        seed = seed_words(key)
        shuffled = self.pools._replace(
            bound=np.random.RandomState(seed).permutation(self.pools.bound)
        )
        rows = []
        for number in range(start, stop):
            pools, turn = self.pools_for(number, shuffled)
            if (family := int(self._families[number % self.tasks])) in self._with_quotas:
                ids, random = pools.bound, np.random.RandomState([*seed, family, QUOTAS])
                ids = quotas.with_random_labels(ids, self.dataset.y[ids], random)
                pools = pools._replace(bound=ids)
            for_ids = np.random.RandomState([*seed, number, 0])
            row = self.roles.assign(pools, self.sizes, turn, for_ids)
            rows.append(row._replace(extras=self._description(seed, number)))
        if self.roles.scope == SEEN:
            rows = seen.mixed_plans(self, seed, shuffled, rows, start)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

    @functools.cached_property
    def _on_device(self) -> tuple[jax.Array, jax.Array]:
        # Under a caller's jit, a tracer would be cached.
        with jax.ensure_compile_time_eval():
            return jax.device_put((self.dataset.x, self.dataset.y))

    def load(self, plan: Plan) -> tuple[Tree, Plan]:
        if self.dataset.in_memory:
            return self._on_device, plan
        roles = plan.train, plan.sample, plan.test
        ids = np.setdiff1d(np.concatenate([role.ravel() for role in roles]), [PADDING])
        # A fixed size, so that every chunk runs the same compiled program.
        capacity = min(sum(role.size for role in roles), self.examples)
        x = np.zeros((capacity, *self.dataset.x.shape[1:]), self.dataset.x.dtype)
        x[: len(ids)] = self.dataset.x[ids]
        y = np.resize(self.dataset.y[ids], capacity)
        train, sample, test = (
            np.where(role == PADDING, PADDING, np.searchsorted(ids, role)).astype(np.int32)
            for role in roles
        )
        return (x, y), plan._replace(train=train, sample=sample, test=test)

    def task(self, key: Key, number: jax.Array, arrays: Tree, plan: Plan) -> Task | MixedTask:
        (x, y), is_mixed = arrays, isinstance(plan.extras, seen.Mix)
        description = plan.extras.own if is_mixed else plan.extras

        def batch(ids: jax.Array) -> Batch:
            inputs, labels = self.transform(description, x[ids], y[ids])
            return Batch(
                inputs, labels, ids != PADDING if self.has_padding else jnp.ones(len(ids), bool)
            )

        own = Task(self.info(number, description), *map(batch, plan[:3]))
        task = seen.mixed_task(self, own, arrays, plan) if is_mixed else own
        return task if self.roles.boundaries else type(task)(*map(_anonymous, task))


def _anonymous(field: Any) -> Any:
    """The number stays, for the engine, which keeps it from the learner."""
    if not isinstance(field, TaskInfo):
        return field
    return TaskInfo(field.number, jnp.zeros_like(field.head), jnp.ones_like(field.classes))
