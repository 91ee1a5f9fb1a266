"""The stream `classes`: its options, checked."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.options import checked
from jaxcl.streams.class_groups import CLASSES_PER_TASK, ClassGroups, given_labels
from jaxcl.streams.dataset_stream import STREAMS, DatasetStream
from jaxcl.streams.grouped import INCREMENTAL
from jaxcl.streams.pooled import require_class_labels
from jaxcl.streams.roles import Roles
from jaxcl.streams.seeded_groups import BY_SEED, SeededGroups


@STREAMS.add
@checked(Roles)
def classes(
    dataset: Dataset,
    tasks: int | None = None,
    *,
    classes_per_task: int | Sequence[int] = CLASSES_PER_TASK,
    incremental: str = "task",
    class_order: Sequence[int | str] | str | None = None,
    **roles: Any,
) -> DatasetStream:
    """Each task has its own group of classes. After the last group, the groups come round again.

    All tasks get bound samples of one size, which the group with the fewest examples decides. Under
    `class_order="seed"`, that is what the rarest classes would leave.

    Where one split of all the data would leave a group next to no bound or test examples, each
    group is split by itself, at random and in the same shares. Such pools depend on the groups, so
    tune and certify with the same ones.

    A group with at most a fifth of the median group's examples draws a warning, and is refused if
    it leaves every task one bound example: leave its classes out of `class_order`, or set
    `samples`. A task whose empty classes leave it only one answer is refused.

    Args:
        dataset: the examples, as from `jaxcl.data.load`.
        tasks: by default, one for each group.
        classes_per_task: the size of a group. Or several, of which the last repeats: 50 and 10
            are 50 in the first task, and then 10 at a time.
        incremental: what a prediction chooses from. Under `task`, the task's own classes; under
            `class`, all classes so far; under `domain`, positions within a group, with no word of
            which group.
        class_order: labels as the data gave them, or class names. By default, the labels' order.
            With `seed`, each seed draws an order of its own.
    """
    require_class_labels(dataset, "classes")
    if tasks is not None:
        require_count("tasks", tasks)
    require_choice("incremental form", incremental, INCREMENTAL)
    listed = isinstance(classes_per_task, Iterable) and np.ndim(classes_per_task) > 0
    sizes: list[Any] = list(classes_per_task) if listed else [classes_per_task]  # type: ignore[arg-type]
    for size in sizes or [classes_per_task]:
        require_count("classes_per_task", size, minimum=1 if incremental == "class" else 2)
    if incremental == "domain" and len(set(sizes)) > 1:
        raise InputError("under domain, groups share their outputs, so they must be of one size.")
    if is_seeded := isinstance(class_order, str):
        require_choice("class_order, other than a list,", class_order, [BY_SEED])
    order = np.array(
        _positions(dataset, None if isinstance(class_order, str) else class_order), int
    )
    ends = itertools.accumulate(itertools.chain(sizes, itertools.repeat(sizes[-1])))
    within: list[int] = list(itertools.takewhile(lambda end: end <= len(order), ends))
    *groups, left_over = np.split(order, within)
    count = len(groups)
    if count == 0 or (len(left_over) and (tasks is None or tasks > count)):
        fewer = f", or ask for at most {count} tasks" if count else ""
        raise InputError(
            f"{len(order)} classes do not divide into groups of "
            f"{' and then '.join(map(str, sizes[:10]))}. Change classes_per_task{fewer}."
        )
    chosen = np.array(groups) if len(set(map(len, groups))) == 1 else groups
    kind = SeededGroups if is_seeded else ClassGroups
    return kind(dataset, count if tasks is None else tasks, chosen, incremental, **roles)


def _positions(dataset: Dataset, class_order: Sequence[int | str] | None) -> list[int]:
    labels = given_labels(dataset).tolist()
    if class_order is None:
        return list(range(len(labels)))
    known = {key: i for keys in (labels, dataset.class_names) for i, key in enumerate(keys)}
    # One entry too many is enough to refuse, however long the list.
    order = [known.get(key, -1) for key in itertools.islice(class_order, len(labels) + 1)]
    if -1 in order or len(set(order)) < len(order):
        raise InputError(
            f"class_order must list the data's labels, from {labels[0]} to {labels[-1]}, or its "
            "class names, each at most once."
        )
    return order
