"""Labels and groups that are given in Python, as numbers or as names."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcl.errors import InputError, require_count
from jaxcl.tables.labels import LabelRule, doubtful_among, label_text

MAX_CLASSES = 100_000
MAX_DECLARED_CLASSES = 1_000_000


class Numbered(NamedTuple):
    y: np.ndarray
    """Indices into `names`."""
    names: tuple[str, ...]
    numbers: tuple[int, ...] = ()
    """As `Dataset.label_numbers`."""


def as_column(values: Any, name: str, what: str) -> np.ndarray:
    """Numbers if all are, and otherwise texts. None may be missing."""
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    try:
        column = np.asarray(values)
    except ValueError:
        raise InputError(f"{name}: give one {what} for each example.") from None
    if column.dtype.kind not in "biuf":
        # From the source, since NumPy writes a NaN among texts as 'nan'.
        cells = np.asarray(values, object)
        read = functools.cache(label_text)
        each = (read(cell) if isinstance(cell, str) else label_text(cell) for cell in cells.ravel())
        texts = np.array(list(each), str).reshape(cells.shape)
        are_numbers = all(isinstance(cell, int | float | np.number) for cell in cells.ravel())
        column = np.array(cells.tolist()) if are_numbers and (texts != "").all() else texts
    column = column[:, 0] if column.shape[1:] == (1,) else column
    is_missing = column == "" if column.dtype.kind == "U" else column != column
    if column.ndim == 1 and is_missing.any():
        raise InputError(
            f"{name}: example {is_missing.argmax()} has no {what} ({is_missing.sum():,} of "
            f"{len(column):,} have none). Give each its {what}, or leave those examples out."
        )
    return column


def numbered(labels: np.ndarray, classes: int | Sequence[str] | None, name: str) -> Numbered:
    """A column of labels as classes: those that occur, in order, unless they are declared."""
    names = None if classes is None else _class_names(classes)
    if labels.dtype.kind == "U":
        found = _by_name(labels, names if isinstance(classes, Iterable) else None, name)
        if names is not None and len(names) != len(found.names):
            raise InputError(
                f"{name}: the labels name {len(found.names):,} classes, not {classes}."
            )
        return found
    limit = MAX_CLASSES if names is None else len(names)
    are_signs = names is None and np.isin(labels, (-1, 1)).all()
    outside = ~((labels >= 0) & (labels < limit) & (labels == np.floor(labels)))
    if not are_signs and outside.any():
        # Beside other labels, −1 usually marks an example that has none.
        raise InputError(
            f"{name}: example {outside.argmax()} has the label {labels[outside][0]}, but labels "
            f"must be whole numbers from 0 to {limit - 1}, or names. Leave out examples that have "
            "no label or, if this is a class, give the labels as names: y.astype(str)."
        )
    if names is not None:
        return Numbered(labels.astype(np.int32), names)
    numbers, y = np.unique(labels.astype(np.int32), return_inverse=True)
    renumbered = () if (numbers == np.arange(len(numbers))).all() else tuple(numbers.tolist())
    return Numbered(y.astype(np.int32), tuple(map(str, numbers.tolist())), renumbered)


def _by_name(labels: np.ndarray, declared: tuple[str, ...] | None, name: str) -> Numbered:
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
    return Numbered(np.array([places[text] for text in found], np.int32)[which], declared or found)


def _class_names(classes: int | Sequence[str]) -> tuple[str, ...]:
    if not isinstance(classes, Iterable):
        require_count("classes", classes, minimum=2)
    names = classes if isinstance(classes, Iterable) else range(classes)
    listed = list(itertools.islice(names, MAX_DECLARED_CLASSES + 1))
    if len(listed) > MAX_DECLARED_CLASSES:
        raise InputError(f"classes is above the limit of {MAX_DECLARED_CLASSES:,}. Give fewer.")
    return tuple(map(str, listed))
