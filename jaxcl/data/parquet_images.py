"""Labelled images in Parquet files, as Hugging Face's `datasets` writes them."""

import contextlib
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxcl.data.cache import Contents
from jaxcl.data.containers import require_small
from jaxcl.data.idx import MAX_BYTES
from jaxcl.data.images import Encoded, Survey, decode_all
from jaxcl.data.parquet_columns import (
    Label,
    as_label,
    choose_label_column,
    class_names,
    image_column,
)
from jaxcl.data.parquet_shards import Shard, describe_missing, require_one_configuration
from jaxcl.data.splits import held_out_ids
from jaxcl.errors import InputError

ROWS_AT_ONCE = 32
BUFFER_BYTES = 2**20
MAX_ROWS = 50_000_000
UNLABELLED = -1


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


def read_parquet_images(
    shards: list[Shard], name: str, image_size: int | None, label_column: str | None
) -> Contents:
    """Pools the shards' rows. One pass finds the labels and the shape, and a second decodes."""
    parts, notes = _find_images(shards, name)
    with _opened(parts[0].shard):
        column = choose_label_column(parts[0].schema, parts[0].image, label_column, name)
    declared = _declared_classes(parts, column)

    def rows() -> Iterator[_Row]:
        return (row for part in parts for row in _rows(part, column, declared))

    # −1 marks an example that has no label, unless the labels are −1 and +1.
    no_label = {None} if not declared and _are_signs(parts, column) else {None, UNLABELLED}

    def lacks(row: _Row) -> str | None:
        return "label" if row.label in no_label else None if row.content else "image"

    survey, labels, splits, lacking = Survey(), [], [], Counter[str]()
    for row in rows():
        if what := lacks(row):
            lacking[what] += 1
        else:
            assert row.content is not None and row.label is not None
            survey.add(io.BytesIO(row.content), row.place)
            labels.append(row.label)
            splits.append(row.split)
    for what, count in lacking.items():
        examples = "1 example that has" if count == 1 else f"{count:,} examples that have"
        notes.append(f"left out {examples} no {what}.")
    names, numbers, indices = _classes(labels, declared, f"the column {column} of {name}")

    def encoded() -> Iterator[Encoded]:
        kept = (row for row in rows() if not lacks(row))
        for position, label in enumerate(labels):
            if (row := next(kept, None)) is None or row.content is None or row.label != label:
                raise InputError(f"{name} changed while it was being read. Run again.")
            yield Encoded(position, row.place, row.content)

    shape = survey.shape(image_size)
    pixels = decode_all(encoded(), shape, len(labels))
    return Contents(
        shape, indices, names, pixels, notes, test_ids=held_out_ids(splits), label_numbers=numbers
    )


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


def _are_signs(parts: list[_Part], column: str) -> bool:
    seen = set()
    for shard, schema, _ in parts:
        if column in schema.names:
            with _opened(shard) as file:
                for batch in file.iter_batches(ROWS_AT_ONCE, columns=[column], use_threads=False):
                    cells = batch.column(column).drop_null().to_pylist()
                    if any(cell not in (-1, 1) for cell in cells):
                        return False
                    seen.update(cells)
    return len(seen) == 2


def _rows(part: _Part, column: str, declared: Sequence[str]) -> Iterator[_Row]:
    # A test split may come with no column of labels at all.
    columns = [part.image, column] if column in part.schema.names else [part.image]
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
            yield _Row(part.shard.name, place, content, label)


def _classes(
    labels: list[Label], declared: tuple[str, ...], place: str
) -> tuple[tuple[str, ...], tuple[int, ...], np.ndarray]:
    """The names of the classes, their `Dataset.label_numbers`, and each example's class."""
    found = set(labels)
    if len(found) < 2:
        what = "only one class" if found else "no labelled images"
        raise InputError(f"{place} has {what}. Give the folder with all of the data set's files.")
    numbers = tuple(sorted(label for label in found if isinstance(label, int)))
    if 0 < len(numbers) < len(found):
        raise InputError(f"{place} has both numbers and texts. Give files of one data set.")
    if numbers and declared:
        return declared, (), np.array(labels)
    classes: Sequence[Label] = numbers or sorted(map(str, found))
    index = {label: position for position, label in enumerate(classes)}
    renumbered = () if numbers == tuple(range(len(numbers))) else numbers
    return tuple(map(str, classes)), renumbered, np.array([index[label] for label in labels])
