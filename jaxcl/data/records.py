"""Encoded images with their labels, from any source, as the contents of a data set."""

import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcl.data.cache import Contents
from jaxcl.data.images import Encoded, Survey, decode_all
from jaxcl.data.labels import Label, left_out, stored_targets
from jaxcl.data.splits import held_out_ids
from jaxcl.errors import InputError
from jaxcl.tables.labels import LabelRule, label_text, marks_among


class Record(NamedTuple):
    place: str
    """Where it comes from, for messages."""
    content: bytes | None
    label: Label
    split: str
    group: str | None = None
    rank: Any = 0
    """Ids follow this, and then the order of reading."""


def read_records(
    records: Callable[[], Iterable[Record]],
    name: str,
    image_size: int | None,
    rule: LabelRule,
    declared: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Contents:
    """One pass over `records` finds the labels and the shape, and a second decodes."""

    @functools.cache
    def is_missing(label: Label) -> bool:
        named = declared[label] if isinstance(label, int) and 0 <= label < len(declared) else label
        return bool(marks_among([label_text(label), label_text(named)], rule.missing))

    survey, labels, splits, groups, ranks, has_image = Survey(), [], [], [], [], []
    for record in records():
        if record.content and not is_missing(record.label):
            survey.add(io.BytesIO(record.content), record.place)
            if record.group == "":
                raise InputError(f"{record.place} has no group. Give each its group.")
        labels.append(record.label if record.content else None)
        has_image.append(bool(record.content) or is_missing(record.label))
        splits.append(record.split)
        groups.append(record.group)
        ranks.append(record.rank)
    y, names, numbers = stored_targets(labels, rule, name, declared)
    kept = sorted(np.flatnonzero(y >= 0).tolist(), key=ranks.__getitem__)
    if len(np.unique(y[kept])) < 2:
        what = "only one class" if kept else "no labelled images"
        raise InputError(f"{name} has {what}. Give the folder with all of the data set's files.")
    ids, without_image = np.full(len(y), -1), has_image.count(False)
    ids[kept] = range(len(kept))

    def encoded() -> Iterator[Encoded]:
        for record, label, position in itertools.zip_longest(records(), labels, ids.tolist()):
            if record is None or position is None or (position >= 0 and record.label != label):
                raise InputError(f"{name} changed while it was being read. Run again.")
            if position >= 0:
                yield Encoded(position, record.place, record.content or b"")

    shape = survey.shape(image_size)
    return Contents(
        shape,
        y[kept],
        names,
        decode_all(encoded(), shape, len(kept)),
        [*notes, *left_out(len(y) - len(kept) - without_image), *left_out(without_image, "image")],
        test_ids=held_out_ids([splits[each] for each in kept]),
        label_numbers=numbers,
        groups=None if groups[0] is None else np.array([groups[each] for each in kept]),
    )
