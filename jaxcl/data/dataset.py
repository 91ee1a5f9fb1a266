"""A pool of labelled examples, checked once when it is made."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxcl.data.copies import COPIES, premise_on_copies
from jaxcl.data.given_labels import as_column, numbered
from jaxcl.data.origins import origin
from jaxcl.data.row_parts import Examples as Examples
from jaxcl.data.row_parts import are_texts, blocks, chosen
from jaxcl.data.trees import leaves, map_leaves
from jaxcl.errors import InputError, require_count
from jaxcl.types import Numeric, Tree

EXACT_IN_FLOAT32 = 2**24
SUBSET_SEED = 1


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples and their labels. An example's id is its position."""

    x: Examples
    """The inputs. Texts are one array of strings, which streams take as features or tokens."""
    y: np.ndarray
    """Labels from 0, as indices into `class_names`."""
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
        failed = dict(self.failed_premises)
        if self.allow_repeats and failed.get(1, "").endswith(COPIES):
            del failed[1]
        elif not self.allow_repeats and 1 not in failed:
            failed |= premise_on_copies(self.x, self.y, groups=self.groups)
        object.__setattr__(self, "failed_premises", failed)

    def __len__(self) -> int:
        return len(leaves(self.y)[0])

    def rows(self, ids: np.ndarray) -> tuple[Tree, Tree]:
        """The inputs and the targets of these examples, in memory."""
        x, y = (map_leaves(lambda leaf: np.asarray(leaf[ids]), tree) for tree in (self.x, self.y))
        return x, y

    @property
    def has_class_labels(self) -> bool:
        """Whether `y` is one class for each example."""
        return isinstance(self.y, np.ndarray) and self.y.ndim == 1 and self.y.dtype.kind != "f"

    @property
    def outputs(self) -> int:
        """The length of a model's outputs: one for each class, and for each number to predict."""
        floats = (leaf for leaf in leaves(self.y) if leaf.dtype.kind == "f")
        return len(self.class_names) + sum((1, *leaf.shape[1:])[-1] for leaf in floats)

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
        """
        require_count("subset", examples, minimum=2)
        random = np.random.RandomState(SUBSET_SEED)
        ids = random.permutation(len(self))
        if self.groups is not None:
            names, which = np.unique(self.groups, return_inverse=True)
            ids = ids[np.argsort(random.permutation(len(names))[which[ids]], kind="stable")]
        ids = ids[:examples]
        tested = np.flatnonzero(np.isin(ids, () if self.test_ids is None else self.test_ids))
        return replace(
            self,
            x=np.asarray(self.x[ids]),
            y=self.y[ids],
            name=f"a random subset of {self.name}",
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
    x: Numeric,
    y: Any,
    classes: int | Sequence[str] | None = None,
    *,
    name: str = "arrays",
    allow_repeats: bool = False,
    test_ids: Numeric | None = None,
    groups: Any = None,
) -> Dataset:
    """A data set from inputs and their labels.

    Args:
        x: a row for each example. Inputs of type uint8 are pixels, and stay as they are. Others
            become float32. A `np.memmap` stays on disk, and is read a few tasks at a time.
        y: whole numbers or names.
        classes: their number or their names. Labels that are numbers then count from 0. By
            default, the classes are the labels that occur, in order.
        name: what messages and results call the data set.
        allow_repeats: declares that equal or nearly equal examples are independent observations.
        test_ids: the positions of the examples in the data's own test set, which never train.
        groups: a name or number for each example, which related examples share: one patient's
            visits, say, or an image and its augmented copies. A group takes one role and gives at
            most one bound example, so the certified risk is a mean over groups.
    """
    try:
        x = x if isinstance(x, np.memmap) else np.asarray(x)
    except ValueError:
        raise InputError(f"{name}: every example must have the same shape.") from None
    if x.dtype.kind not in "biuf":
        hint = " For texts, use from_texts." * (x.ndim == 1 and x.dtype.kind in "OTU")
        raise InputError(f"{name}: x must hold numbers, not {x.dtype}.{hint}")
    y = as_column(y, name, "label")
    if x.ndim < 2 or y.ndim != 1 or len(x) != len(y) or x.size == 0:
        raise InputError(
            f"{name}: x has shape {x.shape} and y has shape {y.shape}. Give one row of x and "
            "one label for each example."
        )
    if x.dtype != np.uint8 and not isinstance(x, np.memmap):
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False)
    if x.dtype.kind == "f":
        _require_finite(x, name)

    y, names, renumbered = numbered(y, classes, name)
    if len(names) < 2:
        raise InputError(f"{name}: every example has the same label; two classes are needed.")
    ids = None if test_ids is None else _sorted_test_ids(test_ids, name)
    if ids is not None and (ids[-1] >= len(y) or len(ids) == len(y)):
        raise InputError(
            f"{name}: test_ids has {len(ids):,} ids, up to {ids[-1]}. Give some of the ids from 0 "
            f"to {len(y) - 1}, and leave the others for training."
        )
    source = origin(names)
    return Dataset(x, y, names, name, {}, source, allow_repeats, renumbered, ids, groups=groups)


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


def _require_finite(x: np.ndarray, name: str) -> None:
    finite = np.concatenate([np.isfinite(block).all(1) for block in blocks(x)])
    if not finite.all():
        raise InputError(f"{name}: example {finite.argmin()} has a value that is not finite.")
