"""The one place where labels become classes, and where they are told from a regression's targets.

Classes are the labels that occur, in order, unless they are declared.
"""

import functools
import itertools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcl.data.trees import leaves, map_named_leaves
from jaxcl.errors import InputError, require_count
from jaxcl.tables.labels import (
    LabelRule,
    doubtful_among,
    label_text,
    marks_among,
    plain_number,
    refuse_doubtful,
    why_alike,
    why_doubtful,
)
from jaxcl.types import PADDING, Tree

MAX_CLASSES = 100_000
MAX_DECLARED_CLASSES = 1_000_000
FEW_CLASSES = 20
WHOLE_NUMBER = re.compile(r"([+-]?\d{1,9})(?:[.,]00?)?", re.ASCII)

Label = int | str | None
"""As a file holds it."""
Declared = int | Sequence[str] | None
"""The number of classes, or their names."""

_log = logging.getLogger(__name__)


class Targets(NamedTuple):
    y: Tree
    """Places in `names`, with −1 where there is no label, or else floats."""
    names: tuple[str, ...] = ()
    numbers: tuple[int, ...] = ()
    """As `Dataset.label_numbers`."""


def given_targets(
    y: Any, classes: Declared, regression: bool, name: str, *, codes: bool = False
) -> Targets:
    """Targets that were given in Python. With `codes`, a label may be a number of any size."""
    declared = None if classes is None else _class_names(classes)
    if regression and declared:
        raise InputError(f"{name}: a regression has no classes. Drop classes or regression.")
    if isinstance(y, Mapping):
        return _by_type(given_arrays(y, name, "y"), declared, regression, name)
    column = as_column(y, name, "label")
    are_floats = column.dtype.kind == "f" and not declared
    if regression or (are_floats and _are_measurements(column, name)):
        return _by_type(column.reshape(np.shape(y)), None, True, name)
    if column.ndim > 1:
        if not declared and _is_one_hot(column):
            raise InputError(
                f"{name}: y looks one-hot. Give one label for each example, y.argmax(-1), or if "
                "it has a class for each position, give from_arrays classes=2."
            )
        return _counted_from_zero(_positions(column, declared, f"{name}: y"), declared)
    if codes and column.dtype.kind != "U" and (column >= MAX_CLASSES).any():
        column = column.astype(int).astype(str)
    if column.dtype.kind != "U":
        return _by_number(column, declared, name)
    found = _by_name(column, declared if isinstance(classes, Iterable) else None, name)
    if declared and len(declared) != len(found.names):
        raise InputError(f"{name}: the labels name {len(found.names):,} classes, not {classes}.")
    return found


def warn_of_float_classes(given: Iterable[Any], names: tuple[str, ...], name: str) -> None:
    """Such as ratings from 1 to 5: a user's own loss would get their places, and not the values."""
    is_renumbered = len(names) > 2 and names != tuple(map(str, range(len(names))))
    if is_renumbered and any(np.asarray(y).dtype.kind == "f" for y in given):
        _log.warning(
            f"{name}: y holds whole numbers, so these are {len(names):,} classes. For a "
            "regression, set regression=True."
        )


def stored_targets(
    labels: Sequence[Label],
    rule: LabelRule,
    source: str,
    declared: Sequence[str] = (),
    *,
    by_value: bool = False,
) -> Targets:
    """The labels of a file. Whole numbers are places among the `declared` classes, if it has any.

    Otherwise they are sorted as numbers. So are texts that are all whole numbers, with `by_value`.
    """
    distinct = set(labels) - {None}
    if len(are_numbers := {isinstance(label, int) for label in distinct}) > 1:
        raise InputError(f"{source} has both numbers and texts. Give files of one data set.")
    texts = {label: label_text(label) for label in distinct}
    marks = marks_among({*texts.values(), *map(label_text, declared)}, rule.missing)
    found = sorted({*texts.values()} - marks)
    names = tuple(declared)
    numbers: tuple[int, ...] = ()
    if declared:
        written = map(str, range(len(names))) if True in are_numbers else map(label_text, names)
        places = {text: place for place, text in enumerate(written)}
        for text in sorted(set(found) - set(places)):
            first = next(i for i, label in enumerate(labels) if label_text(label) == text)
            known = f"go from 0 to {len(names) - 1}" if True in are_numbers else "do not have it"
            raise InputError(
                f"{source}: example {first} has the label {text:.40}, but its classes {known}. "
                "Correct it or, if it stands for no label, name it in `missing`."
            )
        kept = {text: at for text, at in places.items() if label_text(names[at]) not in marks}
    else:
        refuse_doubtful(found, rule, source)
        found, names, numbers = _in_order(found, rule, source, by_value or True in are_numbers)
        kept = {text: place for place, text in enumerate(found)}
    place = {label: kept.get(text, PADDING) for label, text in texts.items() if text not in marks}
    y = np.array([place.get(label, PADDING) for label in labels], np.int32)
    return Targets(y, names, numbers)


def as_label(cell: object, place: str, remedy: str) -> Label:
    """A stored value as a whole number or a text, or `None` if it is empty."""
    if isinstance(cell, float) and (cell.is_integer() or cell != cell):
        # pandas turns whole numbers into floats when one is missing.
        cell = int(cell) if cell == cell else None
    cell = label_text(cell) if isinstance(cell, bytes) else cell
    if not isinstance(cell, int | str | None):
        raise InputError(
            f"{place} has {cell!r:.40} as its label, which is not a whole number or a text. "
            + remedy
        )
    return int(cell) if isinstance(cell, int) else cell or None


def as_column(values: Any, name: str, what: str) -> np.ndarray:
    """Numbers if all are, and otherwise texts. With one for each example, none may be missing."""
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    try:
        column = np.asarray(values)
    except ValueError:
        padding = " Pad sequences of labels to one length with -1." * (what == "label")
        raise InputError(f"{name}: give one {what} for each example.{padding}") from None
    if column.dtype.kind not in "biuf":
        # From the source, since NumPy writes a NaN among texts as 'nan'.
        cells = np.asarray(values, object)
        read = functools.cache(label_text)
        each = (read(cell) if isinstance(cell, str) else label_text(cell) for cell in cells.ravel())
        texts = np.array(list(each), str).reshape(cells.shape)
        are_numbers = all(isinstance(cell, int | float | np.number) for cell in cells.ravel())
        column = np.array(cells.tolist()) if are_numbers and (texts != "").all() else texts
    if column.ndim == 0:
        raise InputError(f"{name}: give one {what} for each example.")
    column = column[:, 0] if column.shape[1:] == (1,) else column
    is_missing = column == "" if column.dtype.kind == "U" else column != column
    if column.ndim == 1 and is_missing.any():
        raise InputError(
            f"{name}: example {is_missing.argmax()} has no {what} ({is_missing.sum():,} of "
            f"{len(column):,} have none). Give each its {what}, or leave those examples out."
        )
    return column


def given_arrays(tree: Any, name: str, what: str) -> Tree:
    """An array, or a dict of them, from whatever NumPy takes for one."""

    def as_array(path: str, leaf: Any) -> np.ndarray:
        try:
            return leaf if isinstance(leaf, np.memmap) else np.asarray(leaf)
        except ValueError:
            raise InputError(
                f"{name}: every example must have the same shape in {path}. Give several arrays as "
                "a dict, and no tuple. Pad sequences to one length."
            ) from None

    return map_named_leaves(as_array, tree, what)


def _are_measurements(y: np.ndarray, name: str) -> bool:
    """Whether floats are a regression's targets, and not classes. Doubtful ones are refused."""
    values, counts = np.unique(y[~np.isnan(y)], return_counts=True)
    whole = int((values == np.floor(values)).sum())
    if 2 * whole < len(values):
        return True
    if whole < len(values):
        example = np.argwhere(y % 1 > 0)[0]
        doubt = f"example {example[0]} has the label {y[tuple(example)]:g}, among whole numbers"
    elif y.ndim > 1:
        doubt = "y holds floats that are all whole numbers"
    elif whole > FEW_CLASSES and counts.min() == 1:
        doubt = f"y holds {whole:,} different whole numbers as floats, some only once"
    else:
        return False
    raise InputError(
        f"{name}: {doubt}, so these could be classes or measurements. For a regression, set "
        "regression=True. For classes, give one label for each example or position as an integer."
    )


def _is_one_hot(y: np.ndarray) -> bool:
    return y.dtype.kind in "biu" and y.min(initial=0) == 0 and bool((y.sum(-1) == 1).all())


def _by_type(y: Any, declared: tuple[str, ...] | None, regression: bool, name: str) -> Targets:
    def typed(path: str, array: np.ndarray) -> np.ndarray:
        if regression and array.dtype.kind not in "biuf":
            raise InputError(f"{name}: a regression needs numbers in {path}, not {array.dtype}.")
        if not regression and array.dtype.kind != "f":
            return _positions(array, declared, f"{name}: {path}")
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
        if np.isinf(array).any() or (array.size and np.isnan(array).all()):
            raise InputError(f"{name}: {path} must hold finite numbers, and NaN only for gaps.")
        return array

    return _counted_from_zero(map_named_leaves(typed, y, "y"), declared)


def _positions(y: np.ndarray, declared: tuple[str, ...] | None, place: str) -> np.ndarray:
    limit = len(declared) if declared else MAX_CLASSES
    wrong = y if y.dtype.kind not in "biuf" else y[(y < PADDING) | (y >= limit) | (y % 1 != 0)]
    if wrong.size:
        raise InputError(
            f"{place} has the label {wrong.flat[0]!s:.40}, but it must hold whole numbers from 0 "
            f"to {limit - 1}, and -1 where a position has no label."
        )
    return y.astype(np.int32)


def _counted_from_zero(y: Tree, declared: tuple[str, ...] | None) -> Targets:
    largest = (leaf.max(initial=0) for leaf in leaves(y) if leaf.dtype.kind == "i")
    count = max(largest, default=-1) + 1
    if declared and not count:
        raise InputError("y holds only floats, which are no classes. Drop classes.")
    return Targets(y, declared or tuple(map(str, range(count))))


def _by_number(labels: np.ndarray, declared: tuple[str, ...] | None, name: str) -> Targets:
    limit = len(declared) if declared else MAX_CLASSES
    are_signs = not declared and np.isin(labels, (-1, 1)).all()
    outside = ~((labels >= 0) & (labels < limit) & (labels == np.floor(labels)))
    if not are_signs and outside.any():
        # Beside other labels, −1 usually marks an example that has none.
        raise InputError(
            f"{name}: example {outside.argmax()} has the label {labels[outside][0]}, but labels "
            f"must be whole numbers from 0 to {limit - 1}, or names. Leave out examples that have "
            "no label or, if this is a class, give the labels as names: y.astype(str). For a "
            "regression, set regression=True."
        )
    if declared:
        return Targets(labels.astype(np.int32), declared)
    values, y = np.unique(labels.astype(np.int32), return_inverse=True)
    numbers = values.tolist()
    return Targets(y.astype(np.int32), tuple(map(str, numbers)), _unless_counting(numbers))


def _by_name(labels: np.ndarray, declared: tuple[str, ...] | None, name: str) -> Targets:
    texts, which = np.unique(labels, return_inverse=True)
    found = tuple(texts.tolist())
    places = {label_text(text): place for place, text in enumerate(declared or found)}
    suspects = set(found) - set(places) if declared else doubtful_among(found, LabelRule(), "marks")
    for text in sorted(suspects):
        problem = (
            "names no class. Mend it, or leave the example out"
            if declared
            else "may be a class, or a mark for a missing one. Leave those examples out, or list "
            "it among the classes of from_arrays or from_texts"
        )
        first = (labels == text).argmax()
        raise InputError(f"{name}: example {first} has the label {text!r:.40}, which {problem}.")
    return Targets(np.array([places[text] for text in found], np.int32)[which], declared or found)


def _in_order(
    found: list[str], rule: LabelRule, source: str, by_value: bool
) -> tuple[list[str], tuple[str, ...], tuple[int, ...]]:
    """The sorted labels as they were written, the names of their classes, and any numbers."""
    values = {text: int(match[1]) for text in found if (match := WHOLE_NUMBER.fullmatch(text))}
    if not by_value or len(values) < len(found):
        return found, tuple(found), ()
    found, numbers = sorted(found, key=values.__getitem__), sorted({*values.values()})
    # Many data sets mark their unlabelled examples so.
    if numbers[:1] == [-1] and numbers != [-1, 1] and not rule.as_written:
        raise InputError(f"{source}: {why_doubtful('-1')}")
    first_of: dict[str, str] = {}
    for text in found:
        if (first := first_of.setdefault(plain_number(text), text)) != text:
            if rule.as_written:
                return found, tuple(found), ()
            raise InputError(f"{source}: {why_alike(text, first)}")
    return found, tuple(first_of), _unless_counting(numbers) if len(numbers) == len(found) else ()


def _unless_counting(numbers: list[int]) -> tuple[int, ...]:
    return () if numbers == list(range(len(numbers))) else tuple(numbers)


def _class_names(classes: int | Sequence[str]) -> tuple[str, ...]:
    if not isinstance(classes, Iterable):
        require_count("classes", classes, minimum=2)
    names = classes if isinstance(classes, Iterable) else range(classes)
    listed = list(itertools.islice(names, MAX_DECLARED_CLASSES + 1))
    if len(listed) > MAX_DECLARED_CLASSES:
        raise InputError(f"classes is above the limit of {MAX_DECLARED_CLASSES:,}. Give fewer.")
    return tuple(map(str, listed))
