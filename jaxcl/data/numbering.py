"""Numbers a data set's classes, from its labels as they were written."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcl.errors import InputError
from jaxcl.tables.labels import (
    LabelRule,
    label_text,
    marks_among,
    plain_number,
    refuse_doubtful,
    why_alike,
    why_doubtful,
)

WHOLE_NUMBER = re.compile(r"([+-]?\d{1,9})(?:[.,]00?)?", re.ASCII)


class Classes(NamedTuple):
    names: tuple[str, ...]
    y: np.ndarray
    """Each example's place in `names`, or −1 if it has no label."""
    numbers: tuple[int, ...] = ()
    """As `Dataset.label_numbers`."""


def number_classes(
    labels: Sequence[str], rule: LabelRule, source: str, *, by_value: bool = False
) -> Classes:
    """The classes are sorted as texts or, with `by_value`, as numbers if all are whole."""
    texts = {label: label_text(label) for label in set(labels)}
    found = sorted({*texts.values()} - marks_among({*texts.values()}, rule.missing))
    refuse_doubtful(found, rule, source)
    values = {text: int(match[1]) for text in found if (match := WHOLE_NUMBER.fullmatch(text))}
    names, numbers = found, []
    if by_value and len(values) == len(found):
        found = sorted(found, key=values.__getitem__)
        names, numbers = _as_numbers(found, rule, source), sorted({*values.values()})
        _refuse_lone_minus_one(numbers, rule, source)
    places = {text: place for place, text in enumerate(found)}
    by_label = {label: places.get(text, -1) for label, text in texts.items()}
    is_renumbered = len(numbers) == len(names) and numbers != list(range(len(names)))
    y = np.array([by_label[label] for label in labels], np.int32)
    return Classes(tuple(names), y, tuple(numbers) if is_renumbered else ())


def left_out(count: int, lacking: str = "label") -> list[str]:
    """A note, unless no example was."""
    examples = "1 example that has" if count == 1 else f"{count:,} examples that have"
    return [f"left out {examples} no {lacking}."] if count else []


def _as_numbers(found: list[str], rule: LabelRule, source: str) -> list[str]:
    """Each without a `.0`, unless that alone tells two apart."""
    first_of: dict[str, str] = {}
    for text in found:
        if (first := first_of.setdefault(plain_number(text), text)) != text:
            if rule.as_written:
                return found
            raise InputError(f"{source}: {why_alike(text, first)}")
    return list(first_of)


def _refuse_lone_minus_one(numbers: list[int], rule: LabelRule, source: str) -> None:
    """Many data sets mark their unlabelled examples so."""
    if numbers[:1] == [-1] and numbers != [-1, 1] and not rule.as_written:
        raise InputError(f"{source}: {why_doubtful('-1')}")
