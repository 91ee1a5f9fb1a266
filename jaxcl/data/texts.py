"""Data sets of texts."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcl.data.dataset import Dataset, from_arrays
from jaxcl.data.origins import origin
from jaxcl.errors import InputError
from jaxcl.types import Numeric


def from_texts(
    texts: Iterable[str],
    labels: Iterable[Any],
    classes: int | Sequence[str] | None = None,
    *,
    name: str = "texts",
    allow_repeats: bool = False,
    test_ids: Numeric | None = None,
    groups: Any = None,
    regression: bool = False,
) -> Dataset:
    """A data set from texts and their labels, or the numbers to predict from them.

    Args:
        texts: a string for each example.
        labels: a name or a whole number for each, or a float to predict.
        classes: the classes in their order. By default, names are sorted.
        name, allow_repeats, test_ids, groups, regression: as for `from_arrays`.

    >>> from_texts(["Where is my card?", "Close my account"], ["card", "account"]).y.tolist()
    [1, 0]
    """
    x, given = as_texts(texts, name), _listed(labels, f"{name}: labels")
    if len(x) != len(given):
        raise InputError(
            f"{name} has {len(x):,} texts and {len(given):,} labels. Give one for each text."
        )
    # Labels, test ids and groups are checked as for any inputs.
    stand_in = np.zeros((len(x), 1), np.uint8)
    options: dict[str, Any] = {"test_ids": test_ids, "groups": groups, "regression": regression}
    dataset = from_arrays(stand_in, given, classes, name=name, allow_repeats=True, **options)
    source = origin(dataset.class_names, name)
    return dataclasses.replace(dataset, x=x, allow_repeats=allow_repeats, derived_from=source)


def as_texts(texts: Iterable[str], name: str) -> np.ndarray:
    listed = _listed(texts, f"{name}: texts")
    for number, text in enumerate(listed):
        if not isinstance(text, str):
            raise InputError(f"{name}: text {number} is {text!r:.40}, not a string. Leave it out.")
    try:
        return np.array(listed, np.dtypes.StringDType())
    except UnicodeError as error:
        raise InputError(
            f"{name}: a text is not valid Unicode ({error}). Decode it again."
        ) from None


def _listed(values: Any, what: str) -> list[Any]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | set)
    values = values.tolist() if np.ma.isMaskedArray(values) else values
    # A data frame would give its columns' names.
    if not is_list or getattr(values, "ndim", 1) != 1 or not (listed := list(values)):
        raise InputError(f"{what} must be a list, with an entry for each example.")
    return listed
