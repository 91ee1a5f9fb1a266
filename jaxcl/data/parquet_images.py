"""Labelled images in Parquet files, as Hugging Face's `datasets` writes them."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxcl.data.cache import Contents
from jaxcl.data.containers import require_small
from jaxcl.data.idx import MAX_BYTES
from jaxcl.data.images import Encoded, Survey, decode_all
from jaxcl.data.numbering import Classes, left_out, number_classes
from jaxcl.data.parquet_columns import (
    Label,
    as_label,
    choose_label_column,
    class_names,
    image_column,
)
from jaxcl.data.parquet_shards import Shard, describe_missing, require_one_configuration
from jaxcl.data.splits import held_out_ids
from jaxcl.errors import InputError, require_choice
from jaxcl.tables.labels import LabelRule, label_text, marks_among

ROWS_AT_ONCE = 32
BUFFER_BYTES = 2**20
MAX_ROWS = 50_000_000


class _Part(NamedTuple):
    """A shard that has images."""

    shard: Shard
    schema: pa.Schema
    image: str


class _Row(NamedTuple):
    split: str
    place: str
    content: bytes | None
    label: Label | None
    group: str


def read_parquet_images(
    shards: list[Shard],
    name: str,
    image_size: int | None,
    label_column: str | None,
    group_column: str | None,
    rule: LabelRule,
) -> Contents:
    """Pools the shards' rows. One pass finds the labels and the shape, and a second decodes."""
    parts, notes = _find_images(shards, name)
    column, declared = _labels_of(parts, label_column, group_column, name)

    def rows() -> Iterator[_Row]:
        return (row for part in parts for row in _rows(part, column, declared))

    survey, labels, splits, unlabelled, without_image = Survey(), [], [], 0, 0
    is_mark = _mark_test(declared, rule)
    for row in rows():
        if row.label is None or is_mark(row.label):
            unlabelled += 1
        elif not row.content:
            without_image += 1
        else:
            survey.add(io.BytesIO(row.content), row.place)
            labels.append(row.label)
            splits.append(row.split)
    notes += [*left_out(unlabelled), *left_out(without_image, "image")]
    names, indices, numbers = _classes(labels, declared, rule, f"the column {column} of {name}")

    def encoded() -> Iterator[Encoded]:
        kept = (row for row in rows() if row.content and not is_mark(row.label))
        for position, label in enumerate(labels):
            if (row := next(kept, None)) is None or row.content is None or row.label != label:
                raise InputError(f"{name} changed while it was being read. Run again.")
            yield Encoded(position, row.place, row.content)

    shape = survey.shape(image_size)
    pixels = decode_all(encoded(), shape, len(labels))
    return Contents(
        shape, indices, names, pixels, notes, test_ids=held_out_ids(splits), label_numbers=numbers
    )


def read_groups(
    shards: list[Shard], name: str, label_column: str | None, group_column: str, rule: LabelRule
) -> np.ndarray:
    """The group of each example that `read_parquet_images` keeps."""
    parts, _ = _find_images(shards, name)
    require_choice("group column", group_column, parts[0].schema.names)
    column, declared = _labels_of(parts, label_column, group_column, name)
    is_mark, groups = _mark_test(declared, rule), []
    for row in (row for part in parts for row in _rows(part, column, declared, group_column)):
        if row.content and not is_mark(row.label):
            if not row.group:
                raise InputError(f"{row.place} has no {group_column}. Give each its group.")
            groups.append(row.group)
    return np.array(groups)


def _labels_of(
    parts: list[_Part], label_column: str | None, group_column: str | None, name: str
) -> tuple[str, tuple[str, ...]]:
    """Their column, and its declared classes."""
    shard, schema, image = parts[0]
    with _opened(shard):
        column = choose_label_column(schema, (image, group_column), label_column, name)
    return column, _declared_classes(parts, column)


@contextlib.contextmanager
def _opened(shard: Shard) -> Iterator[pq.ParquetFile]:
    try:
        # With a buffer, Arrow reads page by page and not a whole row group.
        with pq.ParquetFile(
            shard.path, buffer_size=BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except InputError:
        raise
    except PermissionError:
        raise InputError(f"cannot read {shard.path}: Permission denied.") from None
    # Damaged metadata raise errors of Python's own, too.
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError) as why:
        reason = str(why).strip().partition("\n")[0][:200]
        raise InputError(
            f"{shard.path} is truncated or damaged ({reason!r}). Download it again, with `git lfs "
            "pull` if it is in a clone."
        ) from None


def _find_images(shards: list[Shard], name: str) -> tuple[list[_Part], list[str]]:
    """The shards that have images, and notes on the others and on any that are missing."""
    parts, notes, rows = [], [], 0
    for shard in shards:
        with _opened(shard) as file:
            if (image := image_column(file.schema_arrow, str(shard.path))) is None:
                notes.append(f"left out {shard.name}, which has no column of images.")
                continue
            parts.append(_Part(shard, file.schema_arrow, image))
            rows += file.metadata.num_rows
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if any(group.total_byte_size > MAX_BYTES for group in groups):
                raise InputError(
                    f"{shard.path} has a row group above the limit of {MAX_BYTES >> 30} GiB. Save "
                    "it with a smaller row_group_size."
                )
    if not parts:
        raise InputError(
            f"found no images in {name}: no Parquet column holds records of `bytes` and `path`, "
            "as Hugging Face writes images. For a table, use jaxcl run table."
        )
    if rows > MAX_ROWS:
        raise InputError(f"{name} is above the limit of {MAX_ROWS:,} rows. Give fewer files.")
    with_images = [part.shard for part in parts]
    require_one_configuration(with_images, name)
    return parts, notes + describe_missing(with_images)


def _declared_classes(parts: list[_Part], column: str) -> tuple[str, ...]:
    lists: dict[tuple[str, ...], Shard] = {}
    for shard, schema, _ in parts:
        with _opened(shard):
            if names := class_names(schema, column, str(shard.path)):
                lists.setdefault(names, shard)
    if len(lists) > 1:
        first, second, *_ = lists.values()
        raise InputError(
            f"{first.path} and {second.name} name different classes. Give files of one data set."
        )
    return next(iter(lists), ())


def _mark_test(declared: Sequence[str], rule: LabelRule) -> Callable[[Label | None], bool]:
    @functools.cache
    def is_mark(label: Label | None) -> bool:
        name = declared[label] if declared and isinstance(label, int) else label
        return bool(marks_among([label_text(name)], rule.missing))

    return is_mark


def _rows(
    part: _Part, column: str, declared: Sequence[str], group_column: str | None = None
) -> Iterator[_Row]:
    # A test split may come with no column of labels at all.
    columns = [name for name in part.schema.names if name in (part.image, column, group_column)]
    with _opened(part.shard) as file:
        batches = file.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False)
        for number, record in enumerate(row for batch in batches for row in batch.to_pylist()):
            place, image = f"example {number} of {part.shard.path}", record[part.image] or {}
            if not (content := image.get("bytes")) and image.get("path"):
                raise InputError(
                    f"{place} has only the path {image['path']!r} and not the image. Give the "
                    "folder of the images themselves, or save the file with their bytes."
                )
            require_small(len(content or b""), place)
            label = as_label(record.get(column), declared, column, place)
            yield _Row(part.shard.name, place, content, label, label_text(record.get(group_column)))


def _classes(
    labels: list[Label], declared: tuple[str, ...], rule: LabelRule, place: str
) -> Classes:
    are_numbers = {isinstance(label, int) for label in labels}
    if len(are_numbers) > 1:
        raise InputError(f"{place} has both numbers and texts. Give files of one data set.")
    if declared and True in are_numbers:
        classes = Classes(declared, np.array(labels))
    else:
        texts, rule = list(map(str, labels)), rule._replace(missing=(), known=declared)
        classes = number_classes(texts, rule, place, by_value=True in are_numbers)
    if len(np.unique(classes.y)) < 2:
        what = "only one class" if labels else "no labelled images"
        raise InputError(f"{place} has {what}. Give the folder with all of the data set's files.")
    return classes
