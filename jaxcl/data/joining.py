"""Several tasks' examples as one data set."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcl.data.dataset import Dataset, given_inputs, require_numbers, require_paired
from jaxcl.data.labels import as_column, given_arrays, given_targets, warn_of_float_classes
from jaxcl.data.origins import origin
from jaxcl.data.trees import leaves, map_leaves, named_leaves
from jaxcl.errors import InputError
from jaxcl.limits import require_fits
from jaxcl.types import PADDING, Tree

FORMS = "(x, y), (x, y, x_test, y_test) or a Dataset"


class Joined(NamedTuple):
    dataset: Dataset
    """The tasks one after another."""
    lengths: list[int]
    classes: np.ndarray
    """For each task, a mask of the outputs that are its own."""


def join(tasks: Iterable[Any], allow_repeats: bool, regression: bool, own_tests: bool) -> Joined:
    """With `own_tests`, a task's test set loses the classes that only other tasks train on."""
    if not isinstance(tasks, Iterable) or not (
        listed := list(tasks.values() if isinstance(tasks, Mapping) else tasks)
    ):
        raise InputError(f"give a list of tasks, each as {FORMS}.")
    sources = [task for task in listed if isinstance(task, Dataset)]
    size = sum(math.prod(x.shape) * x.dtype.itemsize for task in sources for x in leaves(task.x))
    require_fits(2 * size, "joining these tasks", "Use smaller images, or write a DatasetStream.")
    parts = [_as_dataset(task, f"task {n}", regression) for n, task in enumerate(listed, 1)]
    _require_alike({part.name: part.x for part in parts}, "x")
    _require_alike({part.name: part.y for part in parts}, "y")
    if len(tokenisers := {source.tokeniser for source in sources} or {None}) > 1:
        raise InputError(
            "the tasks hold token ids of different tokenisers. Give with_tokens the same weights "
            "for each."
        )
    if own_tests and parts[0].has_class_labels:
        trained = set().union(*map(_trained, parts))
        parts = [_without(part, trained - _trained(part)) for part in parts]

    names = list(dict.fromkeys(name for part in parts for name in part.class_names))
    names = sorted(names, key=int) if all(n.lstrip("-").isdecimal() for n in names) else names
    if len(names) == 1:
        raise InputError("every example of the tasks has the same label; two classes are needed.")
    given = (task[1] for task in listed if not isinstance(task, Dataset))
    warn_of_float_classes(given, tuple(names), "the tasks")
    place = {name: position for position, name in enumerate(names)}
    places = [np.array([*map(place.get, part.class_names), PADDING], np.int32) for part in parts]
    ys = list(map(_renumbered, parts, places))
    lengths = list(map(len, parts))
    starts = zip(parts, np.cumsum([0, *lengths[:-1]]), strict=True)
    tested = [part.test_ids + start for part, start in starts if part.test_ids is not None]
    are_sources = len(sources) == len(parts)
    x, (tokeniser,), name = _stacked([p.x for p in parts]), tokenisers, f"{len(parts):,} tasks"
    dataset = Dataset(
        given_inputs(x, name) if tokeniser is None else np.asarray(x, np.int32),
        _stacked(ys),
        tuple(names),
        name,
        {number: why for source in sources for number, why in source.failed_premises.items()},
        next(filter(None, [origin(names), *(source.derived_from for source in sources)]), None),
        allow_repeats or (are_sources and all(source.allow_repeats for source in sources)),
        test_ids=np.concatenate(tested) if tested else None,
        pretrained_on=tuple(dict.fromkeys(seen for s in sources for seen in s.pretrained_on)),
        tokeniser=tokeniser,
        groups=_joined_groups(parts),
        pooled=are_sources and all(source.pooled for source in sources),
        made_from=_joined_originals(parts),
    )
    own = places if dataset.has_class_labels else ys if dataset.has_classes else None
    outputs = np.arange(dataset.outputs)
    masks = [np.isin(outputs, each) for each in own or [outputs] * len(parts)]
    return Joined(dataset, lengths, np.array(masks))


def _as_dataset(task: Any, name: str, regression: bool) -> Dataset:
    """In memory. Copies are looked for later, in all the tasks together."""
    if isinstance(task, Dataset):
        require_numbers(task)
        if regression and task.class_names:
            raise InputError(f"{name} has classes. Give regression=True to from_arrays too.")
        x = task.x if task.in_memory else task.rows(np.arange(len(task)))[0]
        return dataclasses.replace(task, x=x, name=name, allow_repeats=True)
    if not (isinstance(task, tuple | list) and len(task) in (2, 4)):
        raise InputError(f"{name} must be {FORMS}, not {type(task).__name__}.")
    titles = [name, f"{name}'s test set"][: len(task) // 2]
    xs = {title: given_inputs(x, title) for title, x in zip(titles, task[::2], strict=True)}
    ys = {title: _as_arrays(y, title) for title, y in zip(titles, task[1::2], strict=True)}
    for title in titles:
        require_paired(xs[title], ys[title], title)
    _require_alike(xs, "x")
    _require_alike(ys, "y", by_type=False)
    y = map_leaves(_joined_labels, *ys.values())
    y, names, _ = given_targets(y, None, regression, name, codes=True)
    tested = np.arange(len(leaves(xs[name])[0]), len(leaves(y)[0])) if titles[1:] else None
    return Dataset(_stacked([*xs.values()]), y, names, name, allow_repeats=True, test_ids=tested)


def _as_arrays(y: Any, title: str) -> Tree:
    """Each keeps its shape, and a missing label is named by its place in its own array."""
    if isinstance(y, Mapping):
        return given_arrays(y, title, "y")
    return as_column(y, title, "label").reshape(np.shape(y))


def _joined_labels(*ys: np.ndarray) -> np.ndarray:
    has_names = any(y.dtype.kind == "U" for y in ys)
    return np.concatenate(ys, dtype=object if has_names else None)


def _stacked(trees: Sequence[Tree]) -> Tree:
    return map_leaves(lambda *arrays: np.concatenate(arrays), *trees)


def _renumbered(part: Dataset, places: np.ndarray) -> Tree:
    return map_leaves(lambda y: y if y.dtype.kind == "f" else places[y], part.y)


def _trained(part: Dataset) -> set[str]:
    labels = part.y if part.test_ids is None else np.delete(part.y, part.test_ids)
    return {part.class_names[label] for label in np.unique(labels)}


def _without(part: Dataset, names: set[str]) -> Dataset:
    """Leaves out those of these classes that have examples, which are all in the test set."""
    has_examples = np.isin(range(len(part.class_names)), part.y)
    is_kept = ~(np.isin(part.class_names, list(names)) & has_examples)
    if is_kept.all():
        return part
    part = part.take(np.flatnonzero(is_kept[part.y]))
    kept = tuple(itertools.compress(part.class_names, is_kept))
    return dataclasses.replace(part, y=(np.cumsum(is_kept) - 1)[part.y], class_names=kept)


def _joined_groups(parts: list[Dataset]) -> np.ndarray | None:
    groups = [part.groups.astype(str) for part in parts if part.groups is not None]
    for part in parts:
        if groups and part.groups is None:
            raise InputError(
                f"{part.name} has no groups, though another has. Give each task as "
                "from_arrays(x, y, groups=...)."
            )
    return np.concatenate(groups) if groups else None


def _joined_originals(parts: list[Dataset]) -> np.ndarray | None:
    arrays = [part.made_from for part in parts if type(part.made_from) is np.ndarray]
    forms = {(each.shape[1:], each.dtype.kind) for each in arrays}
    return np.concatenate(arrays) if (len(arrays), len(forms)) == (len(parts), 1) else None


def _require_alike(trees: Mapping[str, Tree], what: str, by_type: bool = True) -> None:
    def form(array: np.ndarray) -> tuple[Any, ...]:
        # Pixels are scaled by their type, so bytes beside floats would be 255 times off.
        kind = array.dtype == np.uint8 if what == "x" else array.dtype.kind == "f"
        return array.shape[1:], kind and by_type

    (first, like), *others = ((name, named_leaves(tree, what)) for name, tree in trees.items())
    for name, arrays in others:
        if list(arrays) != list(like):
            raise InputError(
                f"{first} has {', '.join(like)}, but {name} has {', '.join(arrays)}. Give them "
                "all alike."
            )
        for (path, one), other in zip(like.items(), arrays.values(), strict=True):
            if form(one) == form(other):
                continue
            remedy = "Give them all alike"
            if one.ndim == other.ndim > 1 and one.shape[1] != other.shape[1]:
                remedy += ". Pad sequences to one length: x as your model expects, and y with -1"
            elif what == "y" and one.dtype != other.dtype:
                remedy += ": integers for classes, or set regression=True"
            raise InputError(
                f"{first} has {one.dtype} of shape {one.shape[1:]} in {path}, but {name} has "
                f"{other.dtype} of shape {other.shape[1:]}. {remedy}."
            )
