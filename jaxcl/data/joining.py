"""Several tasks' examples as one data set."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcl.data.copies import TOLERATED_SHARE
from jaxcl.data.dataset import Dataset, from_arrays, require_numbers
from jaxcl.data.given_labels import MAX_CLASSES, as_column, numbered
from jaxcl.data.row_parts import digests
from jaxcl.errors import InputError
from jaxcl.limits import require_fits

FORMS = "(x, y), (x, y, x_test, y_test) or a Dataset"
BEYOND_CHANCE = 5


class _Part(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    """Indices into `names`."""
    names: tuple[str, ...]
    test_ids: np.ndarray | None
    groups: np.ndarray | None = None
    made_from: np.ndarray | None = None


def join(
    tasks: Iterable[Any], allow_repeats: bool, own_tests: bool = False
) -> tuple[Dataset, list[int], np.ndarray]:
    """The tasks one after another, how long each is, and a mask of each one's classes.

    With `own_tests`, a task's test set loses the classes that only other tasks train on.
    """
    if not isinstance(tasks, Iterable) or not (
        listed := list(tasks.values() if isinstance(tasks, Mapping) else tasks)
    ):
        raise InputError(f"give a list of tasks, each as {FORMS}.")
    sources = [task for task in listed if isinstance(task, Dataset)]
    size = sum(math.prod(source.x.shape) * source.x.dtype.itemsize for source in sources)
    require_fits(2 * size, "joining these tasks", "Use smaller images, or write a DatasetStream.")
    parts = [_part(task, number) for number, task in enumerate(listed, 1)]
    _require_alike({f"task {number}": part.x for number, part in enumerate(parts, 1)})
    if own_tests:
        trained = set().union(*map(_trained, parts))
        parts = [_without(part, trained - _trained(part)) for part in parts]

    names = list(dict.fromkeys(name for part in parts for name in part.names))
    names = sorted(names, key=int) if all(n.lstrip("-").isdecimal() for n in names) else names
    place = {name: position for position, name in enumerate(names)}
    classes = [np.array([place[name] for name in part.names]) for part in parts]
    y = np.concatenate([own[part.y] for own, part in zip(classes, parts, strict=True)])
    lengths = [len(part.y) for part in parts]
    starts = np.cumsum([0, *lengths[:-1]])
    tested = [
        p.test_ids + at for p, at in zip(parts, starts, strict=True) if p.test_ids is not None
    ]
    dataset = from_arrays(
        np.concatenate([part.x for part in parts]),
        y,
        names,
        name=f"{len(parts):,} tasks",
        allow_repeats=allow_repeats or (len(sources) == len(parts) and _all_allow(sources)),
        test_ids=np.concatenate(tested) if tested else None,
        groups=_joined_groups([part.groups for part in parts]),
    )
    failed = {n: why for source in sources for n, why in source.failed_premises.items()}
    origins = (each.derived_from for each in (dataset, *sources))
    made_from = [part.made_from for part in parts if part.made_from is not None]
    forms = {(each.shape[1:], each.dtype.kind) for each in made_from}
    if len(tokenisers := {source.tokeniser for source in sources} or {None}) > 1:
        raise InputError(
            "the tasks hold token ids of different tokenisers. Give with_tokens the same weights "
            "for each."
        )
    dataset = dataclasses.replace(
        dataset,
        x=dataset.x if tokenisers == {None} else np.asarray(dataset.x, np.int32),
        tokeniser=tokenisers.pop(),
        made_from=np.concatenate(made_from)
        if (len(made_from), len(forms)) == (len(parts), 1)
        else None,
        pooled=all(s.pooled for s in sources) and len(sources) == len(parts),
        failed_premises=failed | dict(dataset.failed_premises),
        derived_from=next(filter(None, origins), None),
        pretrained_on=tuple(dict.fromkeys(seen for s in sources for seen in s.pretrained_on)),
    )
    return dataset, lengths, np.array([np.isin(np.arange(len(names)), own) for own in classes])


def share_examples(dataset: Dataset, ids: np.ndarray, task_of: np.ndarray) -> bool:
    """Whether tasks hold equal examples, up to the order of their values, beyond chance.

    How often two examples of one task are equal tells what chance would give.
    """
    values = np.asarray(dataset.x)[ids].reshape(len(ids), -1)
    values.sort(axis=1, kind="stable")
    (hashes,), tasks = digests(values, [slice(None)], np.arange(len(ids))), task_of[ids]
    kinds = np.unique(hashes, return_inverse=True)[1]

    def pairs(keys: np.ndarray) -> float:
        counts = np.unique(keys, return_counts=True)[1].astype(float)
        return float(counts @ (counts - 1) / 2)

    equal_within, within = pairs(kinds * (tasks.max() + 1) + tasks), pairs(tasks)
    by_chance = (equal_within + 1) / (within + 1) * (pairs(0 * tasks) - within)
    return pairs(kinds) - equal_within > max(BEYOND_CHANCE * by_chance, TOLERATED_SHARE * len(ids))


def _trained(part: _Part) -> set[str]:
    labels = part.y if part.test_ids is None else np.delete(part.y, part.test_ids)
    return {part.names[label] for label in np.unique(labels)}


def _without(part: _Part, names: set[str]) -> _Part:
    """Leaves out those of these classes that have examples, which are all in the test set."""
    is_left_out = np.isin(part.names, list(names)) & np.isin(range(len(part.names)), part.y)
    if part.test_ids is None or not is_left_out.any():
        return part
    kept = np.flatnonzero(~is_left_out[part.y])
    tested = np.flatnonzero(np.isin(kept, part.test_ids))
    return _Part(
        part.x[kept],
        (np.cumsum(~is_left_out) - 1)[part.y[kept]],
        tuple(itertools.compress(part.names, ~is_left_out)),
        tested if len(tested) else None,
        *(None if column is None else column[kept] for column in (part.groups, part.made_from)),
    )


def _joined_groups(groups: list[Any]) -> np.ndarray | None:
    if len(lacking := [n for n, each in enumerate(groups, 1) if each is None]) == len(groups):
        return None
    if lacking:
        raise InputError(
            f"task {lacking[0]} has no groups, though another has. Give each task as "
            "from_arrays(x, y, groups=...)."
        )
    return np.concatenate([as_column(each.astype(str), "tasks", "group") for each in groups])


def _all_allow(sources: list[Dataset]) -> bool:
    return all(source.allow_repeats for source in sources)


def _part(task: Any, number: int) -> _Part:
    if isinstance(task, Dataset):
        require_numbers(task)
        x = task.x[np.arange(len(task))]
        made_from = task.made_from if type(task.made_from) is np.ndarray else None
        return _Part(x, task.y, task.class_names, task.test_ids, task.groups, made_from)
    if not (isinstance(task, tuple | list) and len(task) in (2, 4)):
        raise InputError(f"task {number} must be {FORMS}, not {type(task).__name__}.")
    try:
        xs = [np.asarray(array) for array in task[::2]]
    except ValueError:
        raise InputError(f"task {number}: every example must have the same shape.") from None
    titles = f"task {number}", f"task {number}'s test set"
    ys = [as_column(y, title, "label") for y, title in zip(task[1::2], titles, strict=False)]
    for x, y in zip(xs, ys, strict=True):
        if x.ndim < 2 or y.shape != x.shape[:1] or x.size == 0:
            raise InputError(
                f"task {number}: x has shape {x.shape} and y has shape {y.shape}. Give one row of "
                "x and one label for each example."
            )
    _require_alike({f"task {number}": xs[0], "its test split": xs[-1]})
    labels = as_column(np.concatenate([y.astype(object) for y in ys]), titles[0], "label")
    if labels.dtype.kind != "U" and (labels >= MAX_CLASSES).any() and (labels % 1 == 0).all():
        labels = labels.astype(int).astype(str)  # Such numbers are codes, and so names.
    y, names, _ = numbered(labels, None, titles[0])
    test_ids = np.arange(len(ys[0]), len(labels)) if len(ys) > 1 else None
    return _Part(np.concatenate(xs), y, names, test_ids)


def _require_alike(inputs: Mapping[str, np.ndarray]) -> None:
    """Pixels are scaled by their type, so bytes beside floats would be 255 times off."""
    (first, like), *others = inputs.items()
    for name, x in others:
        if x.shape[1:] != like.shape[1:] or (x.dtype == np.uint8) != (like.dtype == np.uint8):
            raise InputError(
                f"{first} has {like.dtype} inputs of shape {like.shape[1:]}, but {name} has "
                f"{x.dtype} of shape {x.shape[1:]}. Give them all alike."
            )
