"""What every reader is asked and gives, and the one way from its labels and splits to those."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcl.data.labels import as_column, as_label, stored_targets
from jaxcl.errors import InputError
from jaxcl.tables.labels import LabelRule

SPLIT_WORD = re.compile(
    r"(?<![a-z0-9])"
    r"(?:(?P<train>train(ing)?)|(?P<test>test(ing)?|t10k)|(?P<evaluation>eval(uation)?)"
    r"|(?P<validation>val(id(ation)?)?|dev))"
    r"(set|data|images|\d+)?(?![a-z0-9])",
    re.IGNORECASE,
)
HELD_OUT = ("test", "evaluation", "validation")
"""In order of preference. An evaluation split stands for the first or the last."""


class Request(NamedTuple):
    """The arguments of `load`, with the source as it was written and as a resolved path."""

    name: str
    path: Path
    image_size: int | None
    label: str | None
    text: str | None
    group: str | None
    rule: LabelRule


class Contents(NamedTuple):
    """The fields of a `Dataset`, and notes on what was left out of it."""

    x: Any
    y: np.ndarray
    class_names: tuple[str, ...]
    label_numbers: tuple[int, ...]
    test_ids: np.ndarray | None
    groups: np.ndarray | None
    notes: Sequence[str]


class Part(NamedTuple):
    """Examples that a file holds as arrays."""

    split: str
    x: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None


def labelled(
    labels: Any,
    splits: Any,
    request: Request,
    declared: Sequence[str] = (),
    groups: np.ndarray | None = None,
    order: np.ndarray | None = None,
    lacking: str = "label",
) -> tuple[np.ndarray, Contents]:
    """The places of the examples that have a label, in `order`, and their contents but for `x`.

    Each example has its label as the file holds it, and the name of its split.
    """
    name, by_value = request.name, request.text is not None
    y, names, numbers = stored_targets(labels, request.rule, name, declared, by_value=by_value)
    kept = np.flatnonzero(y >= 0) if order is None else order[y[order] >= 0]
    if len(np.unique(y[kept])) < 2:
        what = "only one class" if len(kept) else "no labelled examples"
        raise InputError(
            f"{name} has {what}, and two classes are needed. Check its labels, and give all of "
            "the data set's files."
        )
    count = len(y) - len(kept)
    examples = "1 example that has" if count == 1 else f"{count:,} examples that have"
    notes = [f"left out {examples} no {lacking}."] if count else []
    test_ids = _held_out(np.asarray(splits, object)[kept])
    groups = None if groups is None else as_column(groups[kept], name, "group")
    return kept, Contents(None, y[kept], names, numbers, test_ids, groups, notes)


def pool(parts: Sequence[Part], request: Request, declared: Sequence[str] = ()) -> Contents:
    """The parts one after another."""
    splits, xs, ys, groups = zip(*parts, strict=True)
    if len({(x.shape[1:], x.dtype == np.uint8) for x in xs}) > 1:
        raise InputError(
            f"the parts of {request.name} differ: their inputs have the sizes "
            f"{' and '.join(str(x.shape[1:]) for x in xs)}, and the types "
            f"{' and '.join(x.dtype.name for x in xs)}. Give files of one data set."
        )
    if 0 in xs[0].shape[1:]:
        raise InputError(f"{request.name} has inputs with no values. Check its files.")
    cells, which = np.unique(np.concatenate(ys), return_inverse=True)
    remedy = "For a regression, use from_arrays."
    labels = np.array([as_label(cell, request.name, remedy) for cell in cells.tolist()], object)
    each = np.repeat(np.array(splits, object), list(map(len, xs)))
    related = None if groups[0] is None else np.concatenate(groups)
    kept, contents = labelled(labels[which], each, request, declared, related)
    x = np.concatenate(xs)
    return contents._replace(x=x if len(kept) == len(x) else x[kept])


def refuse_stray_label(contents: Contents, name: str, spread: int, remedy: str) -> None:
    """Refuses a lone largest label, if the labels then span `spread` times their number."""
    numbers, is_last = contents.label_numbers, contents.y == contents.y.max()
    if numbers and is_last.sum() == 1 and numbers[-1] - numbers[0] >= spread * len(numbers):
        raise InputError(
            f"{name}: example {is_last.argmax()} has the label {numbers[-1]}, far from the others, "
            f"and is alone in it. {remedy}"
        )


def split_kind(name: str) -> str | None:
    """`"train"` or one of `HELD_OUT`, by the last word in `name` that tells."""
    kinds = [match.lastgroup for match in SPLIT_WORD.finditer(name)]
    return kinds[-1] if kinds else None


def _held_out(splits: Iterable[str]) -> np.ndarray | None:
    """The ids of the test split, or else of the validation split, unless that is all there is."""
    kinds = np.array(list(map(functools.cache(split_kind), splits)), object)
    for kind in HELD_OUT:
        if (is_held_out := kinds == kind).any():
            return None if is_held_out.all() else np.flatnonzero(is_held_out)
    return None
