"""What all streams over a data set share: pools and sizes, loading, and drawing batches."""

import copy
import dataclasses
import functools
import hashlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.bounds.premises import CURRENT, ONLINE, SEEN
from jaxcl.data.copies import Use, check_for_copies
from jaxcl.data.dataset import Dataset, require_numbers
from jaxcl.data.examples import row_keys
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.streams import descriptions, quotas
from jaxcl.streams.given_pools import POOL_OPTIONS
from jaxcl.streams.identity import changed_fields, own_attributes, plain
from jaxcl.streams.roles import MAX_TASKS, Pools, Roles, Sizes
from jaxcl.streams.schedule import Schedule, Tables, key_for, largest_mixed_sample
from jaxcl.streams.tuning import TunedOn
from jaxcl.streams.units import OVER_GROUPS, Units
from jaxcl.types import (
    PADDING,
    Batch,
    Drawn,
    Key,
    Needs,
    Outline,
    Registry,
    Spec,
    Stream,
    TaskInfo,
    Tree,
)

STREAMS = Registry()
"""The streams over a `Dataset`."""
FINGERPRINTED_EXAMPLES = 256
TUNING_SHARE = 3
"""Under `holdout`, a tuning stream keeps a third of its examples for bound samples."""
TESTED_ON_SPLIT = "The test risk is on the data's own test split, whose population may differ."
UNTESTED_TASKS = " A task with no example there is tested on some of its own."
POOLED = "The data's own test split is pooled with the rest. `official_test=True` keeps it apart."


class Arrays(NamedTuple):
    tables: Tables
    described: Tree
    """Descriptions that were made on the host, if any were."""
    originals: Tree
    """For each id, the first that shows the same example or one of its group, if any differs."""
    examples: Tree = None
    loaded: Tree = None
    """The sorted ids of `examples`, if those are not all."""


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


class DatasetStream(Stream):
    """A stream whose tasks are transformations of one data set.

    A subclass says what sets a task apart (`draw_description` or `describe`), and how that changes
    the examples (`transform`). Keyword arguments are those of `Roles`.
    """

    needs_run_key = True
    has_padding = False
    """Without it the masks are constants, so that runs under `vmap` share one loop count."""
    adds_classes = False
    """Whether later tasks bring classes of their own, so that forgetting goes unseen."""
    _ATTRIBUTES: tuple[str, ...] = ("dataset", "examples", "roles", "protocol", "pools", "sizes")
    """Those that `identity` does not take as they are."""
    _most_variants = descriptions.MOST_VARIANTS
    _is_tuning = False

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
        return self.dataset.outputs

    @property
    def heads(self) -> int:
        return self.tasks

    def draw_description(self, key: Key, number: jax.Array) -> Tree:
        """Traced: the arrays that define task `number`, from a key for that task alone."""
        raise InputError(f"{type(self).__name__} needs a method draw_description, or describe.")

    def describe(self, number: int, random: np.random.RandomState) -> Tree:
        """`draw_description` in NumPy. Each seed gets one of up to 64 that are made in advance."""
        return NotImplemented

    @abstractmethod
    def transform(self, description: Tree, x: Tree, y: Tree) -> tuple[Tree, Tree]:
        """Traced: base examples and targets, as the task presents them."""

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
        largest = self._largest_mixed_sample(pools)
        return pools, sizes._replace(sample=self.roles.samples or largest)

    def _largest_mixed_sample(self, pools: Pools) -> int:
        firsts = np.unique(self._families).tolist()
        room = {first: len(self.pools_for(first, pools).bound) for first in firsts}
        return largest_mixed_sample(self._families, room, self.roles.samples or 1)

    def _within_quotas(self, pools: Pools, sizes: Sizes) -> Sizes:
        if self.roles.samples is None:
            for family, turns in enumerate(np.bincount(self._families)):
                if turns and self._has_quotas(family, pools, sizes):
                    room = quotas.capacity(self.dataset.y[self.pools_for(family, pools).bound])
                    sizes = sizes._replace(sample=min(sizes.sample, max(int(room // turns), 1)))
        return sizes

    def _has_quotas(self, number: int, pools: Pools, sizes: Sizes) -> bool:
        """Whether a task is scored online, on a pool that was built with equal classes."""
        if self.protocol != ONLINE or sizes.train or not self.dataset.has_class_labels:
            return False
        # A source may have balanced its groups, or their members, or its training split alone.
        for members in (self._units.drawn, self._units.with_relatives):
            own = self.pools_for(number, Pools(*map(members, pools)))
            ids, split = np.concatenate(own), self.dataset.test_ids
            for test in (), own.test, () if split is None else split:
                if quotas.has_quotas(self.dataset.y[ids[~np.isin(ids, test)]]):
                    return True
        return False

    def choose_sizes(self) -> Sizes:
        return self.roles.sizes(Sizes(*map(len, self.pools)), self.tasks)

    def pools_for(self, number: int, pools: Pools) -> Pools:
        """The examples that task `number` draws on."""
        return pools

    @functools.cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        heads, dataset = self.heads if self.roles.boundaries else 1, self.dataset
        spec = Spec((), self.classes, heads, whole_inputs=dataset._has_whole_inputs)
        first = jax.eval_shape(lambda rows: Batch(*rows, None), dataset.rows(np.arange(1)))  # type: ignore[call-arg]
        return dataclasses.replace(spec.like(first), tokeniser=dataset.tokeniser)

    @functools.cached_property
    def outline(self) -> Outline:  # type: ignore[override]
        return Outline(
            tuning=self._is_tuning,
            develops_on_test="test" not in self.roles.given_pools,
            boundaries=self.roles.boundaries,
            old_classes_compete=self._old_classes_compete,
            scope=self.roles.scope if self.adds_classes or self.roles.scope == SEEN else None,
            caveat=" ".join(self.caveats) or None,
            pretrained_on=self.dataset.pretrained_on,
            notes=self._notes,
            contents=self._contents,
            certifies_any=self._certifies_any,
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

    def _contents(self) -> Tree:
        return row_keys(self.dataset.x, np.arange(self.examples)), self._described

    def _certifies_any(self, tuned_on: TunedOn) -> bool:
        ids = self._units.with_relatives(np.concatenate(self.pools[1:]))
        return tuned_on.overlap(self.dataset, ids) > 0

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
        other = copy.copy(self)
        other.roles = dataclasses.replace(self.roles, **{role: None})  # type: ignore[arg-type]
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

    def for_tuning(self, tasks: int | None = None) -> "DatasetStream":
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
            [len(self.pools_for(number, other.pools)[role]) for number in range(self._period)]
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
        if (
            self.roles.scope == SEEN
            and other._largest_mixed_sample(other.pools) < self.sizes.sample
        ):
            other.sizes = other._scoped(other.pools, other.sizes)[1]
        return other

    def _changed(self, **changes: Any) -> "DatasetStream":
        """A copy, without what was worked out from the old attributes."""
        other = copy.copy(self)
        stale = "fingerprint", "failed_premises", "outline", "spec", "draw", "_families"
        for name in (*stale, "_with_quotas", "_unmixed", "_schedule", "_arrays", "_compiled_ids"):
            vars(other).pop(name, None)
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

    def unmixed(self) -> "DatasetStream":
        return self._unmixed if self.roles.scope == SEEN else self

    @functools.cached_property
    def _unmixed(self) -> "DatasetStream":
        return self._changed(roles=dataclasses.replace(self.roles, scope=CURRENT))

    def going_on(
        self, spent: np.ndarray, finished: int, describe: Callable[..., Tree]
    ) -> "DatasetStream":
        """This stream, for a run whose first tasks were drawn in another way.

        Its bound samples avoid the `spent` examples, and `describe(number)` defines its tasks.
        """
        is_spent = spent[self._units.originals(np.arange(self.examples))]
        tables = self._schedule.without(is_spent, finished)
        other = self._changed(_described=descriptions.of_one_run(describe, self.tasks))
        other._arrays = _on_device(other._arrays._replace(tables=tables))
        # Only the arrays differ, so all such runs share a compiled program.
        vars(other)["draw"] = self.draw
        return other

    @functools.cached_property
    def _schedule(self) -> Schedule:
        def strata(number: int, ids: np.ndarray) -> list[np.ndarray]:
            if self._families[number] not in self._with_quotas:
                return [ids]
            return [ids[self.dataset.y[ids] == label] for label in np.unique(self.dataset.y[ids])]

        pools = [self.pools_for(task, self.pools) for task in range(min(self._period, self.tasks))]
        bound = [strata(number, own.bound) for number, own in enumerate(pools)]
        return Schedule.of(self.roles, self.sizes, pools, self._families, bound)

    @functools.cached_property
    def _described(self) -> Tree:
        return descriptions.in_advance(self.describe, self.tasks, self._most_variants)

    @functools.cached_property
    def _arrays(self) -> Arrays:
        everyone = np.arange(self.examples)
        originals = self._units.originals(everyone).astype(np.int32)
        originals = None if np.array_equal(originals, everyone) else originals
        return _on_device(Arrays(self._schedule.tables, self._described, originals))

    @functools.cached_property
    def _examples(self) -> Tree:
        return _on_device((self.dataset.x, self.dataset.y))

    def arrays(self, needs: Needs | None = None) -> Arrays:
        if self.dataset.in_memory:
            return self._arrays._replace(examples=self._examples)
        if needs is None:
            raise InputError(
                "this stream loads its examples a few tasks at a time, as data on disk does, and a "
                "program needs them all at once. Load the data with in_memory=True, or use sweep."
            )
        drawn = [self.ids(key, needs.tasks, role) for key in needs.keys for role in needs.roles]
        ids = np.setdiff1d(np.concatenate([each.ravel() for each in drawn]), [PADDING])
        # A fixed size, so that every chunk runs the same compiled program.
        spare = min(sum(each.size for each in drawn), self.examples) - len(ids)
        examples = jax.tree.map(
            lambda rows: np.pad(rows, [(0, spare)] + [(0, 0)] * (rows.ndim - 1)),
            self.dataset.rows(ids),
        )
        loaded = np.pad(ids, (0, spare), constant_values=self.examples).astype(np.int32)
        return self._arrays._replace(examples=examples, loaded=loaded)

    def ids(self, key: Key, tasks: Sequence[int], role: str) -> np.ndarray:
        """On the host: the positions in the data set of what `draw` gives, with a row a task."""
        if getattr(self.sizes, role) == 0:
            return np.zeros((len(tasks), 0), np.int32)
        with jax.ensure_compile_time_eval():
            numbers = np.asarray(tasks, np.int32)
            return np.asarray(self._compiled_ids(key, numbers, role, self._arrays.tables))

    @functools.cached_property
    def _compiled_ids(self) -> Callable[..., jax.Array]:
        def of_tasks(key: Key, tasks: jax.Array, role: str, tables: Tables) -> jax.Array:
            return jax.lax.map(lambda task: self._schedule.ids(key, task, role, tables), tasks)

        return jax.jit(of_tasks, static_argnums=2)

    def draw(self, key: Key, task: jax.Array, role: str, arrays: Arrays) -> Drawn | None:
        if getattr(self.sizes, role) == 0:
            return None
        ids = self._schedule.ids(key, task, role, arrays.tables)
        rows = ids
        if self.has_padding and role in ("train", "test"):
            # A learner that ignores the mask must still meet no example of another role.
            stand_in = jnp.where(ids[0] == PADDING, getattr(arrays.tables, role).ids[0], ids[0])
            rows = jnp.where(ids == PADDING, stand_in, ids)
        rows = rows if arrays.loaded is None else jnp.searchsorted(arrays.loaded, rows)
        x, y = jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], arrays.examples)

        def defined(number: jax.Array) -> tuple[Tree, TaskInfo]:
            description = self._description(key, number, arrays.described)
            return description, self.info(number, description)

        description, info = defined(task)
        if self._schedule.is_mixed(role):
            numbers, slots = self._schedule.mixture(key, task, role)
            each, infos = jax.vmap(defined)(numbers)
            x, y = jax.vmap(self._transform_one, (None, 0, 0, 0))(each, slots, x, y)
            info = jax.tree.map(lambda leaf: leaf[slots], infos.as_of(info))
        else:
            x, y = self.transform(description, x, y)
        if not self.roles.boundaries:
            # The number stays, for the engine, which keeps it from the learner.
            info = TaskInfo(info.number, jnp.zeros_like(info.head), jnp.ones_like(info.classes))
        mask = ids != PADDING if self.has_padding else jnp.ones(len(ids), bool)
        ids = ids if arrays.originals is None else arrays.originals[ids]
        return Drawn(Batch(x, y, mask), info, ids)

    def description(self, key: Key, task: int) -> Tree:
        """What `transform` gets in a task, in the run whose key `draw` gets."""
        return self._description(key, jnp.int32(task), self._described)

    def _description(self, key: Key, number: jax.Array, stock: Tree) -> Tree:
        own = key_for("description", key, number)
        if stock is None:
            return self.draw_description(own, number)
        return descriptions.pick(own, number, stock)

    def _transform_one(self, each: Tree, slot: jax.Array, *example: Tree) -> Tree:
        description = jax.tree.map(lambda leaf: leaf[slot], each)
        batch = self.transform(description, *jax.tree.map(lambda leaf: leaf[None], example))
        return jax.tree.map(lambda leaf: leaf[0], tuple(batch))


def _on_device(tree: Tree) -> Tree:
    # Under a caller's jit, a tracer would be cached.
    with jax.ensure_compile_time_eval():
        return jax.device_put(tree)
