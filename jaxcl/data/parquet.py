"""Labelled images in Parquet files, as Hugging Face's `datasets` writes and lays them out."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from jaxcl.data.cache import cached, fingerprint_files
from jaxcl.data.containers import MAX_ARRAY_BYTES, require_small
from jaxcl.data.contents import Contents, Request, split_kind
from jaxcl.data.images import Record, read_records
from jaxcl.data.labels import as_label
from jaxcl.errors import InputError, require_choice
from jaxcl.tables.labels import label_text
from jaxcl.tables.parquet import refusing_damage

USUAL_IMAGES = ("image", "img")
USUAL_LABELS = ("label", "labels", "fine_label")
BYTES_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view(), pa.null())
NAME_THE_LABEL = "Name the column of classes with `label`."
NUMBERED = re.compile(r"(.*)-\d+-of-(\d+)\b.*")
ROWS_AT_ONCE = 32
BUFFER_BYTES = 2**20
MAX_ROWS = 50_000_000


class _Shard(NamedTuple):
    name: str
    """Its path inside the source, which tells its split."""
    path: Path
    columns: list[str]
    image: str
    classes: dict[str, tuple[str, ...]]
    """The names that each `ClassLabel` column declares."""


def read_parquet_images(files: Sequence[Path], request: Request) -> Contents:
    """Pools the rows of the files, with the training split first."""
    identity = f"{request.path} {request.image_size} parquet {request.label!r}"
    fingerprint = f"{fingerprint_files(files)} {request.rule} groups in {request.group!r}"
    return cached(request.name, identity, fingerprint, lambda: _read(files, request))


def _read(files: Sequence[Path], request: Request) -> Contents:
    top = request.path if request.path.is_dir() else request.path.parent
    shards, notes = _find_images({f.relative_to(top).as_posix(): f for f in files}, request.name)
    if request.group is not None:
        require_choice("group column", request.group, shards[0].columns)
    column = _label_column(shards[0], request)
    if len(lists := {each.classes.get(column, ()) for each in shards} - {()}) > 1:
        raise InputError(
            f"the files of {request.name} name different classes. Give files of one data set."
        )
    declared = next(iter(lists), ())

    def records() -> Iterator[Record]:
        for shard in shards:
            yield from _records(shard, column, request.group, bool(declared))

    return read_records(records, request, declared, notes)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    # With a buffer, Arrow reads page by page and not a whole row group.
    how = {"buffer_size": BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
    remedy = "Download it again, with `git lfs pull` if it is in a clone."
    with refusing_damage(path, remedy), pq.ParquetFile(path, **how) as file:
        yield file


def _records(shard: _Shard, label: str, group: str | None, is_declared: bool) -> Iterator[Record]:
    # A test split may come with no column of labels at all.
    columns = [name for name in shard.columns if name in (shard.image, label, group)]
    with _opened(shard.path) as file:
        batches = file.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False)
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            place, image = f"example {number} of {shard.path}", row[shard.image] or {}
            if not (content := image.get("bytes")) and image.get("path"):
                raise InputError(
                    f"{place} has only the path {image['path']!r} and not the image. Give the "
                    "folder of the images themselves, or save the file with their bytes."
                )
            require_small(len(content or b""), place)
            written = as_label(row.get(label), place, NAME_THE_LABEL)
            written = None if is_declared and written == -1 else written  # A `ClassLabel`'s null.
            related = None if group is None else label_text(row.get(group))
            yield Record(place, content, written, shard.name, related)


def _find_images(files: dict[str, Path], source: str) -> tuple[list[_Shard], list[str]]:
    """The shards that have images, and notes on the others and on any that are missing."""
    shards, notes, rows = [], [], 0
    for name in sorted(files, key=lambda name: (split_kind(name) != "train", name)):
        with _opened(path := files[name]) as file:
            schema, features = file.schema_arrow, _declared_features(file.schema_arrow)
            if (image := _image_column(schema, features, path)) is None:
                notes.append(f"left out {name}, which has no column of images.")
                continue
            classes = {
                column: tuple(map(str, feature.get("names") or ()))
                for column, feature in features.items()
                if feature.get("_type") == "ClassLabel"
            }
            shards.append(_Shard(name, path, schema.names, image, classes))
            rows += file.metadata.num_rows
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if any(group.total_byte_size > MAX_ARRAY_BYTES for group in groups):
                raise InputError(
                    f"{path} has a row group above the limit of {MAX_ARRAY_BYTES >> 30} GiB. Save "
                    "it with a smaller row_group_size."
                )
    if not shards:
        raise InputError(
            f"found no images in {source}: no Parquet column holds records of bytes and a path, "
            "as Hugging Face writes images. For a table, use jaxcl run table."
        )
    if rows > MAX_ROWS:
        raise InputError(f"{source} is above the limit of {MAX_ROWS:,} rows. Give fewer files.")
    # A repository's configurations often hold the same images, so they are never pooled.
    if len(folders := sorted(set(map(_configuration, shards)))) > 1:
        raise InputError(
            f"{source} holds the Parquet files of several data sets, in "
            f"{', '.join(folder or '.' for folder in folders)}. Give the folder of one."
        )
    return shards, notes + _missing_files(shards)


def _configuration(shard: _Shard) -> str:
    folders = shard.name.split("/")[:-1]
    # In `extra/0000.parquet`, only the folder can be the split, whatever it is called.
    if folders and (split_kind(folders[-1]) or shard.path.stem.isdigit()):
        folders.pop()
    return "/".join(folders)


def _missing_files(shards: Sequence[_Shard]) -> list[str]:
    matches = (NUMBERED.fullmatch(shard.name) for shard in shards)
    counts = Counter((match[1], int(match[2])) for match in matches if match)
    return [
        f"found only {count:,} of the {total:,} files of {split}."
        for (split, total), count in counts.items()
        if count < total
    ]


def _declared_features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    record = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = (record.get("info", {}).get("features") or {}).items()
    return {
        name: each for name, each in features if isinstance(each, dict) and name in schema.names
    }


def _image_column(schema: pa.Schema, features: dict[str, Any], path: Path) -> str | None:
    """The column of records with `bytes`. Sound and video have that form too."""
    names = [
        field.name
        for field in schema
        if pa.types.is_struct(field.type)
        and any(part.name == "bytes" and part.type in BYTES_TYPES for part in field.type)
        and features.get(field.name, {}).get("_type", "Image") == "Image"
    ]
    chosen = [name for name in names if name.lower() in USUAL_IMAGES] or names
    if len(chosen) > 1:
        raise InputError(
            f"{path} has images in the columns {', '.join(names)}. Save it with only the one to "
            "classify, or with only that one called image."
        )
    return chosen[0] if chosen else None


def _label_column(shard: _Shard, request: Request) -> str:
    others = [name for name in shard.columns if name not in (shard.image, request.group)]
    if request.label is not None:
        require_choice("label column", request.label, others)
        return request.label
    usual = [name for name in others if name.lower() in USUAL_LABELS]
    if len(chosen := usual or list(filter(shard.classes.get, others))) != 1:
        raise InputError(
            f"{request.name} does not tell which column is the label: it has "
            f"{', '.join(chosen or others) or 'images but no labels'}. {NAME_THE_LABEL}"
        )
    return chosen[0]
