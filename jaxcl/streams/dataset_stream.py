"""Streams over a data set: what defines a task, and how its examples are loaded and drawn."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl import prng
from jaxcl.bounds.premises import CURRENT, SEEN
from jaxcl.data.examples import row_keys
from jaxcl.errors import InputError
from jaxcl.streams import descriptions
from jaxcl.streams.declared import DeclaredStream
from jaxcl.streams.schedule import Schedule, Tables
from jaxcl.types import (
    PADDING,
    Batch,
    Drawn,
    Key,
    Needs,
    Registry,
    Spec,
    TaskInfo,
    Tree,
)

STREAMS = Registry()
"""The streams over a `Dataset`."""


class Arrays(NamedTuple):
    tables: Tables
    described: Tree
    """Descriptions that were made on the host, if any were."""
    originals: Tree
    """For each id, the first that shows the same example or one of its group, if any differs."""
    examples: Tree = None
    loaded: Tree = None
    """The sorted ids of `examples`, if those are not all."""


class DatasetStream(DeclaredStream):
    """A stream whose tasks are transformations of one data set.

    A subclass says what sets a task apart (`draw_description` or `describe`), and how that changes
    the examples (`transform`). Keyword arguments are those of `Roles`.

    Args:
        dataset: the examples, as from `jaxcl.data.load`.
        tasks: how many tasks there are.
    """

    needs_run_key = True
    has_padding = False
    """Without it the masks are constants, so that runs under `vmap` share one loop count."""
    _most_variants = descriptions.MOST_VARIANTS

    @property
    def classes(self) -> int:
        """The number of outputs that a model needs."""
        return self.dataset.outputs

    @property
    def heads(self) -> int:
        return self.tasks

    def draw_description(self, key: Key, number: jax.Array) -> Tree:
        """Traced: the arrays that define task `number`, from a `key` for that task alone."""
        raise InputError(f"{type(self).__name__} needs a method draw_description, or describe.")

    def describe(self, number: int, random: np.random.RandomState) -> Tree:
        """`draw_description` in NumPy. Each seed gets one of up to 64 that are made in advance.

        Of descriptions above 16 KiB fewer are made, and at least 4.

        Args:
            number: the task, from 0.
            random: a NumPy generator, for all its randomness.
        """
        return NotImplemented

    @abstractmethod
    def transform(self, description: Tree, x: Tree, y: Tree) -> tuple[Tree, Tree]:
        """Traced: base examples and targets, as the task presents them.

        It must treat each example on its own, and may change the inputs' shape and type. Models
        divide uint8 inputs by 255 and take others as they are.

        Args:
            description: what sets the task apart.
            x, y: a batch of the data set's inputs and targets.
        """

    def info(self, number: jax.Array, description: Tree) -> TaskInfo:
        """Traced: the head and the classes of task `number`, which has this `description`."""
        return TaskInfo(number, number, jnp.ones(self.classes, bool))

    @functools.cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        heads, dataset = self.heads if self.roles.boundaries else 1, self.dataset
        spec = Spec((), self.classes, heads, whole_inputs=dataset._has_whole_inputs)
        first = jax.eval_shape(lambda rows: Batch(*rows, None), dataset.rows(np.arange(1)))  # type: ignore[call-arg]
        return dataclasses.replace(spec.like(first), tokeniser=dataset.tokeniser)

    def _contents(self) -> Tree:
        return row_keys(self.dataset.x, np.arange(self.examples)), self._described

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

        Args:
            finished: how many tasks the run has done.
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
        pools = [own._replace(reserve=self._reserve_for(task)) for task, own in enumerate(pools)]
        return Schedule.of(self.roles, self._rows, pools, self._families, bound)

    @functools.cached_property
    def _described(self) -> Tree:
        return descriptions.in_advance(self.describe, self.tasks, self._most_variants)

    @functools.cached_property
    def _arrays(self) -> Arrays:
        everyone = np.arange(self.examples)
        originals = self._units.originals(everyone).astype(np.int32)
        differing = None if np.array_equal(originals, everyone) else originals
        return _on_device(Arrays(self._schedule.tables, self._described, differing))

    @functools.cached_property
    def _examples(self) -> Tree:
        return _on_device((self.dataset.x, self.dataset.y))

    def arrays(self, needs: Needs | None = None) -> Arrays:
        if self.dataset.in_memory:
            return self._arrays._replace(examples=self._examples)
        if needs is None:
            raise InputError(
                "this stream loads its examples a few tasks at a time, as data on disk does, and a "
                "program or `anytime` needs them all at once. Load it with in_memory=True."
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
        """On the host: the positions in the data set of what `draw` gives, with a row a task.

        Args:
            key: the run's key, as `draw` gets it.
            tasks: their numbers, from 0.
            role: `train`, `sample`, `test` or `reserve`.
        """
        if getattr(self._rows, role) == 0:
            return np.zeros((len(tasks), 0), np.int32)
        with jax.ensure_compile_time_eval():
            numbers = np.asarray(tasks, np.int32)
            return np.asarray(self._compiled_ids(key, numbers, role, self._arrays))

    @functools.cached_property
    def _compiled_ids(self) -> Callable[..., jax.Array]:
        def of_tasks(key: Key, tasks: jax.Array, role: str, arrays: Arrays) -> jax.Array:
            tables = self._tables(key, arrays)
            return jax.lax.map(lambda task: self._schedule.ids(key, task, role, tables), tasks)

        return jax.jit(of_tasks, static_argnums=2)

    def _tables(self, key: Key, arrays: Arrays) -> Tables:
        """Traced: those of the run with that key."""
        return arrays.tables

    def draw(self, key: Key, task: jax.Array, role: str, arrays: Arrays) -> Drawn | None:
        if getattr(self._rows, role) == 0:
            return None
        ids = self._schedule.ids(key, task, role, self._tables(key, arrays))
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
        """What `transform` gets in a `task`, in the run whose `key` `draw` gets."""
        return self._description(key, jnp.int32(task), self._described)

    def _description(self, key: Key, number: jax.Array, stock: Tree) -> Tree:
        own = prng.fold_in(key, number)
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
