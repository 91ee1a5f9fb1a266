"""Streams the examples of one prepared shard, in any of three file formats.

tensorflow-datasets needs TensorFlow for TFRecord, and holds a whole Parquet split in memory.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

from jaxcl.data.containers import MAX_FILE_BYTES
from jaxcl.errors import InputError

RECORDS_AT_ONCE = 256
# A TFRecord is its length and that length's checksum, then the data and the data's checksum.
TFRECORD_HEADER, TFRECORD_FOOTER_BYTES = struct.Struct("<QI"), 4


def read_examples(
    path: Path, count: int, image_key: str, label_key: str
) -> Iterator[tuple[str, bytes, int]]:
    """Each example's place, encoded image and label. The shard must hold `count` of them."""
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    readers = {"tfrecord": _tfrecords, "parquet": _parquet_rows, "array_record": _array_records}
    file_format = path.name.rpartition(".")[2].partition("-")[0]
    if file_format not in readers:
        raise InputError(f"{path} is not in one of the formats {', '.join(readers)}.")
    found = 0
    try:
        for record in readers[file_format](path):
            features = tf_example_pb2.Example.FromString(record).features.feature
            (image,) = features[image_key].bytes_list.value
            (label,) = features[label_key].int64_list.value
            yield f"example {found} of {path}", image, label
            found += 1
        if found != count:
            raise EOFError(f"it has {found:,} of its {count:,} examples")
    except (OSError, EOFError, ValueError, RuntimeError, DecodeError, struct.error) as error:
        how = " in another file format" if file_format == "parquet" else ""
        raise InputError(
            f"{path} is missing or damaged ({error}). Remove its folder and prepare it again{how}."
        ) from None


def _tfrecords(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while header := file.read(TFRECORD_HEADER.size):
            length, _ = TFRECORD_HEADER.unpack(header)
            if length > MAX_FILE_BYTES or len(record := file.read(length)) < length:
                raise EOFError("a record is cut short")
            file.read(TFRECORD_FOOTER_BYTES)
            yield record


def _parquet_rows(path: Path) -> Iterator[bytes]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        for batch in file.iter_batches(RECORDS_AT_ONCE):
            yield from batch.column(0).to_pylist()


def _array_records(path: Path) -> Iterator[bytes]:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError:
        raise RuntimeError("the array_record package is not installed") from None

    reader = ArrayRecordReader(str(path))
    try:
        for _ in range(reader.num_records()):
            yield reader.read()
    finally:
        reader.close()
