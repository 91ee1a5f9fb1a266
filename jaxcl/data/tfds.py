"""Image data sets that tensorflow-datasets has prepared, in any of its three file formats.

Its own readers need TensorFlow for TFRecord, and hold a whole Parquet split in memory.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxcl.data.cache import cache_folder, cached, fingerprint_files
from jaxcl.data.containers import DAMAGE, MAX_FILE_BYTES
from jaxcl.data.contents import Contents, Request
from jaxcl.data.images import Record, read_records
from jaxcl.data.tfds_download import DOWNLOADABLE, read_published
from jaxcl.errors import InputError

TFDS_PREFIX = "tfds:"
NAME = re.compile(r"[a-z]\w*(/[\w.+-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?", re.ASCII)
UNLABELLED = -1
RECORDS_AT_ONCE = 256


def read_tfds(_: Sequence[Path], request: Request) -> Contents:
    """Every labelled example of every split."""
    if not NAME.fullmatch(name := request.name.removeprefix(TFDS_PREFIX)):
        raise InputError(
            f"{name!r} is not a tensorflow-datasets name. Write it as in tfds:mnist or "
            "tfds:imagenette/160px:1.0.0."
        )
    prepared = Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()

    def find() -> Any:
        return _find_prepared(name, prepared) or _find_prepared(name, cache_folder() / "tfds")

    def read() -> Contents:
        if builder := find():
            return _read_prepared(builder.info, request)
        return read_published(_import_tfds(), name, request)

    if name in DOWNLOADABLE:
        # These never change, so a cached copy needs no import of tensorflow-datasets.
        place, fingerprint = request.name, name
    elif builder := find():
        place = str(Path(builder.data_dir))
        fingerprint = fingerprint_files(sorted(Path(place).iterdir()))
    else:
        raise InputError(
            f"{request.name} is not prepared in {prepared}, and only {', '.join(DOWNLOADABLE)} can "
            f"be prepared without TensorFlow. Check the name, prepare it with `tfds build {name}`, "
            "set TFDS_DATA_DIR, or give local files as `source`."
        )
    fingerprint = "\0".join([fingerprint, *request.rule.missing])
    return cached(request.name, f"{place} {request.image_size}", fingerprint, read)


def _import_tfds() -> ModuleType:
    # Otherwise Google's client libraries look for a cloud metadata server.
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow_datasets

    return tensorflow_datasets


def _find_prepared(name: str, folder: Path) -> Any:
    if not (folder / re.split("[/:]", name)[0]).is_dir():
        return None
    tfds = _import_tfds()
    from tensorflow_datasets.core.read_only_builder import builder_from_files

    try:
        # Unlike `tfds.builder`, this never looks for the name online.
        return builder_from_files(name, data_dir=str(folder))
    except tfds.core.DatasetNotFoundError:
        return None
    # It raises whatever its JSON and protobuf parsers do, with no common base.
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"cannot open tfds:{name} in {folder} ({reason}). Prepare it again."
        ) from None


def _feature(info: Any, kind: type, usual: str, source: str) -> str:
    """The key of the image, or of its label."""
    features = dict(info.features.items()) if hasattr(info.features, "items") else {}
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    for key in (*(info.supervised_keys or ()), usual, *(keys if len(keys) == 1 else ())):
        if key in keys:
            return key
    raise InputError(
        f"{source} has the features {', '.join(sorted(features))}, with no one {usual} among "
        "them. Use an image classification data set."
    )


def _read_prepared(info: Any, request: Request) -> Contents:
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    kinds = _import_tfds().features
    image_key = _feature(info, kinds.Image, "image", request.name)
    label_key = _feature(info, kinds.ClassLabel, "label", request.name)

    def read_shard(path: Path, count: int, split: str) -> Iterator[Record]:
        try:
            for number, example in zip(range(count), _examples(path), strict=True):
                features = tf_example_pb2.Example.FromString(example).features.feature
                (image,) = features[image_key].bytes_list.value
                (label,) = features[label_key].int64_list.value
                place = f"example {number} of {path}"
                yield Record(place, image, None if label == UNLABELLED else label, split)
        except (*DAMAGE, DecodeError, ImportError) as error:
            raise InputError(
                f"{path} is missing or damaged: its {count:,} examples cannot be read ({error}). "
                "Remove its folder, and prepare it again as TFRecord."
            ) from None

    def records() -> Iterator[Record]:
        for split in sorted(info.splits, key=lambda split: (split != "train", split)):
            shards = info.splits[split]
            for path, count in zip(shards.filepaths, shards.shard_lengths, strict=True):
                yield from read_shard(Path(path), count, split)

    return read_records(records, request, info.features[label_key].names)


def _examples(path: Path) -> Iterator[bytes]:
    if path.suffix.startswith(".parquet"):
        from pyarrow.parquet import ParquetFile

        with ParquetFile(path) as table:
            for batch in table.iter_batches(RECORDS_AT_ONCE):
                yield from batch.column(0).to_pylist()
    elif path.suffix.startswith(".array_record"):
        from array_record.python.array_record_module import ArrayRecordReader

        with contextlib.closing(ArrayRecordReader(str(path))) as reader:
            yield from (reader.read() for _ in range(reader.num_records()))
    else:
        with path.open("rb") as file:
            # A TFRecord is its length in 8 bytes and then its data, each with a checksum of 4.
            while header := file.read(8 + 4):
                length = int.from_bytes(header[:8], "little")
                if length > MAX_FILE_BYTES or len(record := file.read(length + 4)) < length + 4:
                    raise EOFError("a record is cut short")
                yield record[:length]
