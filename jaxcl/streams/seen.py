"""The scope `seen`: a task's bound and test examples come from all the tasks so far.

Each of those tasks gets an equal quota, and the remainder goes to tasks drawn at random. A fixed
remainder would weigh some tasks more, and could certify too low an error.
"""

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxcl.errors import InputError
from jaxcl.streams.roles import Pools, padded
from jaxcl.types import PADDING, Batch, MixedTask, Numeric, Plan, Task, TaskInfo, Tree

if TYPE_CHECKING:
    from jaxcl.streams.dataset_stream import DatasetStream

TASKS_TESTED = 64
"""Where a sample is too small to reach every task so far, the test still reaches this many."""
# A task's generators for its ids and its description are numbered 0 and 1.
MIXING = 2


class Mix(NamedTuple):
    """A plan's `extras`: the task's own description, and those of the tasks that it draws on."""

    own: Tree
    numbers: Numeric
    descriptions: Tree
    sample: Numeric
    """For each example, its task's place in `numbers`."""
    test: Numeric


def _set_aside(stream: "DatasetStream", samples: int, family: int, tasks: int) -> np.ndarray:
    """For each of the first tasks, the most examples that it can take from a family's pool."""
    members = np.cumsum(stream._families[:tasks] == family)
    return np.minimum(members * -(-samples // np.arange(1, tasks + 1)), samples)


def largest_sample(stream: "DatasetStream") -> int:
    """The most bound examples that every task can have, all fresh."""
    families, firsts = np.unique(stream._families, return_index=True)
    room = [len(stream.pools_for(int(first), stream.pools)[0].bound) for first in firsts]
    fits, too_many = 0, room[0] + 1
    while too_many - fits > 1:
        size = (fits + too_many) // 2
        needed = (_set_aside(stream, size, family, stream.tasks).sum() for family in families)
        is_met = all(want <= have for want, have in zip(needed, room, strict=True))
        fits, too_many = (size, too_many) if is_met else (fits, size)
    if fits < (wanted := stream.roles.samples or 1):
        fewer = f"at most {fits:,} samples, or " * (fits > 0)
        raise InputError(
            f"under the scope seen every task draws on all before it, and the bound pool is too "
            f"small for {wanted:,} fresh examples a task. Use {fewer}fewer tasks, or a larger "
            "bound_pool."
        )
    return fits


def mixed_plans(
    stream: "DatasetStream", seed: list[int], shuffled: Pools, own: list[Plan], start: int
) -> list[Plan]:
    """The plans `own` of the tasks from `start` on, with mixed bound and test examples."""
    sizes, stop = stream.sizes, start + len(own)
    slots = min(stream.tasks, max(sizes.sample, TASKS_TESTED))
    described = functools.cache(functools.partial(stream._description, seed))

    @functools.cache
    def pools_of(task: int) -> Pools:
        return stream.pools_for(task, shuffled)[0]

    @functools.cache
    def offsets(family: int) -> np.ndarray:
        return np.append(0, _set_aside(stream, sizes.sample, family, stop).cumsum())

    def mixed(number: int, plan: Plan) -> Plan:
        random = np.random.RandomState([*seed, number, MIXING])
        # In random order, so that the remainder of a quota goes to the first.
        tasks = random.permutation(number + 1)[:slots].astype(np.int32)
        for_sample, for_test = (np.arange(size) % len(tasks) for size in sizes[1:3])
        sample, test = (np.empty(size, np.int32) for size in sizes[1:3])
        taken: dict[int, np.ndarray] = {}
        orders: dict[int, np.ndarray] = {}
        for slot, task in enumerate(tasks.tolist()):
            family, pools = int(stream._families[task]), pools_of(task)
            if family not in taken:
                taken[family] = np.array([offsets(family)[number], 0])
                orders[family] = random.permutation(len(pools.test))
            (first, tested), each = taken[family], slice(slot, None, len(tasks))
            counts = len(sample[each]), len(test[each])
            sample[each] = pools.bound[first:][: counts[0]]
            places = np.arange(tested, tested + counts[1])
            test[each] = pools.test[orders[family].take(places, mode="wrap")]
            taken[family] += counts
        numbers = np.maximum(padded(tasks, slots), 0)
        each_described = map(described, numbers.tolist())
        descriptions = jax.tree.map(lambda *leaves: np.stack(leaves), *each_described)
        places_of = (places.astype(np.int32) for places in (for_sample, for_test))
        mix = Mix(plan.extras, numbers, descriptions, *places_of)
        return plan._replace(sample=sample, test=test, extras=mix)

    return [mixed(number, plan) for number, plan in enumerate(own, start)]


def mixed_task(stream: "DatasetStream", own: Task, arrays: Tree, plan: Plan) -> MixedTask:
    """The task `own`, with each bound and test example as its own task presents it."""
    (x, y), mix = arrays, plan.extras
    infos = jax.vmap(stream.info)(mix.numbers, mix.descriptions).as_of(own.info)

    def one(example: jax.Array, slot: jax.Array) -> Tree:
        description, info = jax.tree.map(lambda leaf: leaf[slot], (mix.descriptions, infos))
        inputs, labels = stream.transform(description, x[example][None], y[example][None])
        return inputs[0], labels[0], info

    def batch(ids: jax.Array, slots: jax.Array) -> tuple[Batch, TaskInfo]:
        inputs, labels, info = jax.vmap(one)(ids, slots)
        return Batch(inputs, labels, ids != PADDING), info

    sample, test = batch(plan.sample, mix.sample), batch(plan.test, mix.test)
    return MixedTask(own.info, own.train, sample[0], test[0], sample[1], test[1])
