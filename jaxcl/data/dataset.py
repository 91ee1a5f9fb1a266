"""A pool of examples, checked once when it is made."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxcl.data.copies import check_for_copies
from jaxcl.data.examples import Examples, are_texts, blocks, chosen
from jaxcl.data.labels import as_column, given_arrays, given_targets, warn_of_float_classes
from jaxcl.data.origins import origin
from jaxcl.data.trees import leaves, map_leaves, map_named_leaves, named_leaves
from jaxcl.errors import InputError, require_count
from jaxcl.types import Numeric, Tree

EXACT_IN_FLOAT32 = 2**24
SUBSET_SEED = 1


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples and their targets. An example's id is its position.

    `dataclasses.replace` keeps `test_ids` unless they no longer fit. If you select or reorder
    examples with it, give the new `test_ids` too, or `None`.
    """

    x: Tree
    """The inputs: an array with a row for each example, or a dict of those. Texts are one array
    of strings, which streams take as features or tokens."""
    y: Tree
    """The targets, likewise. Integers are places in `class_names`, with −1 for a position that has
    no label. Floats are for regression."""
    class_names: tuple[str, ...]
    name: str = "arrays"
    failed_premises: Mapping[int, str] = field(default_factory=dict)
    derived_from: str | None = None
    """A larger data set that these examples come from, and that pretrained weights may know."""
    allow_repeats: bool = False
    """Declares that equal examples are new observations, and not copies."""
    label_numbers: tuple[int, ...] = ()
    """The label that each class was given with, if those did not count from 0 without gaps."""
    test_ids: np.ndarray | None = None
    """The sorted ids of the source's own test split, if it has one."""
    pretrained_on: tuple[str, ...] = ()
    """For features: the data that each of their makers has seen, as in `Model.pretrained_on`."""
    tokeniser: str | None = None
    """For token ids: the tokeniser that made them, which a transformer checks against its own."""
    groups: np.ndarray | None = None
    """A name or number for each example, which related examples share."""
    pooled: bool = False
    """Whether streams by default pool the test split with the rest, as for MNIST's files."""
    made_from: Examples | None = None
    """For features or tokens: the images or texts, in which copies show better."""

    def __post_init__(self) -> None:
        if self.test_ids is not None:
            ids = _sorted_test_ids(self.test_ids, self.name)
            # `dataclasses.replace` with fewer examples carries over ids that no longer apply.
            applies = ids[-1] < len(self) and len(ids) < len(self)
            object.__setattr__(self, "test_ids", ids.astype(np.int32) if applies else None)
        if self.groups is not None:
            object.__setattr__(self, "groups", _checked_groups(self.groups, len(self), self.name))
        if self.has_texts or (self.made_from is not None and self.made_from.shape[0] != len(self)):
            object.__setattr__(self, "made_from", self.x if self.has_texts else None)
        object.__setattr__(self, "failed_premises", check_for_copies(self))

    def __len__(self) -> int:
        return len(leaves(self.y)[0])

    def rows(self, ids: np.ndarray) -> tuple[Tree, Tree]:
        """The inputs and the targets of the examples with these `ids`, in memory."""
        x, y = (map_leaves(lambda leaf: np.asarray(leaf[ids]), tree) for tree in (self.x, self.y))
        return x, y

    @property
    def has_classes(self) -> bool:
        """Whether `y` is one array of classes: one for each example, or for each position."""
        return isinstance(self.y, np.ndarray) and self.y.dtype.kind != "f"

    @property
    def has_class_labels(self) -> bool:
        """Whether `y` is one class for each example."""
        return self.has_classes and self.y.ndim == 1

    @property
    def outputs(self) -> int:
        """The length of a model's outputs: the classes or, with none, the numbers to predict."""
        return len(self.class_names) or sum((1, *y.shape[1:])[-1] for y in leaves(self.y))

    @property
    def in_memory(self) -> bool:
        return all(
            isinstance(leaf, np.ndarray) and not isinstance(leaf, np.memmap)
            for leaf in leaves(self.x)
        )

    @property
    def has_texts(self) -> bool:
        return are_texts(self.x)

    def subset(self, examples: int) -> "Dataset":
        """At most so many examples, in memory, and in a random order that is always the same.

        A larger subset starts with every smaller one. Groups come one after another.

        Pools are drawn anew for each size, so what was tuned on in one subset may be a bound
        example in another.

        Args:
            examples: how many to keep.
        """
        require_count("subset", examples, minimum=2)
        random = np.random.RandomState(SUBSET_SEED)
        ids = random.permutation(len(self))
        if self.groups is not None:
            names, which = np.unique(self.groups, return_inverse=True)
            ids = ids[np.argsort(random.permutation(len(names))[which[ids]], kind="stable")]
        return replace(self.take(ids[:examples]), name=f"a random subset of {self.name}")

    def take(self, ids: np.ndarray) -> "Dataset":
        """The examples with these `ids`, in that order and in memory."""
        x, y = self.rows(ids)
        tested = np.flatnonzero(np.isin(ids, () if self.test_ids is None else self.test_ids))
        return replace(
            self,
            x=x,
            y=y,
            test_ids=tested if len(tested) else None,
            groups=None if self.groups is None else self.groups[ids],
            made_from=None if self.made_from is None else chosen(self.made_from, ids),
        )

    @functools.cached_property
    def _has_whole_inputs(self) -> bool:
        return all(
            ((block == np.floor(block)) & (abs(block) < EXACT_IN_FLOAT32)).all()
            for leaf in leaves(self.x)
            if leaf.dtype != np.uint8
            for block in blocks(leaf)
        )


def from_arrays(
    x: Any,
    y: Any,
    classes: int | Sequence[str] | None = None,
    *,
    name: str = "arrays",
    allow_repeats: bool = False,
    test_ids: Numeric | None = None,
    groups: Any = None,
    regression: bool = False,
) -> Dataset:
    """A data set from inputs and their targets.

    Floats are a regression if most of their different values have a fraction. One whole float for
    each example is a class, unless there are over 20 values of which one occurs only once. That is
    refused, as are other doubtful floats: give `regression=True`, or `y.astype(int)`.

    Also refused are a missing label, a name such as `NA` unless `classes` lists it, and −1 beside
    other numbers than +1. If −1 is a class, give the labels as names.

    Args:
        x: a row for each example. Inputs of type uint8 are pixels, and stay as they are. Others
            become float32. A `np.memmap` stays on disk, and is read a few tasks at a time.
            It may be a dict of such arrays, in which integers and booleans keep their kind.
        y: a class for each example, as whole numbers or names; a class for each position of a
            padded sequence, as integers from 0, with −1 for padding; or a number or a vector of
            floats, for regression. In a dict of arrays, integers are classes and floats are not.
        classes: their number or their names. Labels that are numbers then count from 0. By
            default, the classes are the labels that occur, in order.
        name: what messages and results call the data set.
        allow_repeats: declares that equal or nearly equal examples are independent observations.
        test_ids: the positions of the examples in the data's own test set, which never train.
        groups: a name or number for each example, which related examples share: one patient's
            visits, say, or an image and its augmented copies. A group takes one role and gives at
            most one bound example, so the certified risk is a mean over groups.
        regression: declares that `y` holds numbers to predict, even if they are whole.
    """
    x = given_inputs(x, name)
    y, names, numbers = given_targets(given := y, classes, regression, name)
    warn_of_float_classes([given] if numbers else [], names, name)
    require_paired(x, y, name)
    if len(names) == 1:
        raise InputError(f"{name}: every example has the same label; two classes are needed.")
    ids = None if test_ids is None else _sorted_test_ids(test_ids, name)
    if ids is not None and (ids[-1] >= (examples := len(leaves(y)[0])) or len(ids) == examples):
        raise InputError(
            f"{name}: test_ids has {len(ids):,} ids, up to {ids[-1]}. Give some of the ids from 0 "
            f"to {examples - 1}, and leave the others for training."
        )
    return Dataset(x, y, names, name, {}, origin(names), allow_repeats, numbers, ids, groups=groups)


def given_inputs(x: Any, name: str) -> Tree:
    """Inputs in the types that models get."""

    def typed(path: str, array: np.ndarray) -> np.ndarray:
        if array.dtype.kind not in "biuf":
            hint = " For texts, use from_texts." * (array.ndim == 1 and array.dtype.kind in "OTU")
            raise InputError(f"{name}: {path} must hold numbers, not {array.dtype}.{hint}")
        if array.dtype != np.uint8 and not isinstance(array, np.memmap):
            # In a dict, ids and masks can stand beside floats, so each array keeps its kind.
            if isinstance(x, Mapping) and array.dtype.kind != "f":
                return _as_ids(array, f"{name}: {path}")
            with np.errstate(over="ignore"):
                array = array.astype(np.float32, copy=False)
        if array.dtype.kind == "f" and array.ndim and array.size:
            finite = np.concatenate([np.isfinite(block).all(1) for block in blocks(array)])
            if not finite.all():
                raise InputError(
                    f"{name}: example {finite.argmin()} has a value that is not finite in {path}."
                )
        return array

    return map_named_leaves(typed, given_arrays(x, name, "x"), "x")


def require_paired(x: Tree, y: Tree, name: str) -> None:
    arrays = named_leaves(x, "x") | named_leaves(y, "y")
    is_flat = not isinstance(x, Mapping) and x.ndim < 2
    is_empty = not (leaves(x) and leaves(y) and all(a.size and a.ndim for a in arrays.values()))
    if is_flat or is_empty or len({len(array) for array in arrays.values()}) > 1:
        shapes = " and ".join(f"{path} has shape {array.shape}" for path, array in arrays.items())
        raise InputError(f"{name}: {shapes}. Give one row of x and one label for each example.")


def require_numbers(dataset: Dataset) -> None:
    if dataset.has_texts:
        raise InputError(
            f"{dataset.name} holds texts, and a stream needs numbers. Use with_features(dataset, "
            '"minilm"), or with_tokens for a transformer that trains.'
        )


def _sorted_test_ids(test_ids: Numeric, name: str) -> np.ndarray:
    try:
        given = np.asarray(test_ids)
    except ValueError:
        raise InputError(f"{name}: test_ids must be one flat list of whole numbers.") from None
    if given.ndim != 1 or given.size == 0 or given.dtype.kind not in "iu":
        raise InputError(
            f"{name}: test_ids must list at least one whole number, but has the shape "
            f"{given.shape} and the type {given.dtype}. For a mask, give np.flatnonzero(mask)."
        )
    ids, counts = np.unique(given, return_counts=True)
    if ids[0] < 0:
        raise InputError(f"{name}: test_ids has the id {ids[0]}. Ids count from 0.")
    if counts.max() > 1:
        raise InputError(f"{name}: test_ids repeats the id {ids[counts.argmax()]}. Give it once.")
    return ids


def _checked_groups(groups: Any, examples: int, name: str) -> np.ndarray:
    if (column := as_column(groups, name, "group")).shape != (examples,):
        raise InputError(
            f"{name} has {examples:,} examples, but its groups have the shape {column.shape}. Give "
            "one name or number for each example."
        )
    # A column of whole numbers turns into floats when one of them is missing.
    is_whole = column.dtype.kind == "f" and ((column % 1 == 0) & (abs(column) < 2**63)).all()
    return column.astype(int) if is_whole else column


def _as_ids(array: np.ndarray, place: str) -> np.ndarray:
    if array.dtype.kind in "iu" and not np.array_equal(array, array := array.astype(np.int32)):
        raise InputError(f"{place} has integers that need more than 32 bits. Give floats.")
    return array
