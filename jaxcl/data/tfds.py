"""Image data sets that tensorflow-datasets has prepared, read without TensorFlow."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxcl.data.cache import Contents, cache_folder, cached, fingerprint_files
from jaxcl.data.dataset import Dataset
from jaxcl.data.records import Record, read_records
from jaxcl.data.tfds_download import DOWNLOADABLE, read_published
from jaxcl.data.tfds_shards import read_examples
from jaxcl.errors import InputError
from jaxcl.tables.labels import LabelRule

NAME = re.compile(r"[a-z]\w*(/[\w.+-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?", re.ASCII)
UNLABELLED = -1


def read_tfds(name: str, image_size: int | None) -> tuple[Dataset, Sequence[str]]:
    """Every labelled example of every split, and notes on what was left out."""
    if not NAME.fullmatch(name):
        raise InputError(
            f"{name!r} is not a tensorflow-datasets name. Write it as in tfds:mnist or "
            "tfds:imagenette/160px:1.0.0."
        )
    source = f"tfds:{name}"
    if name in DOWNLOADABLE:
        # These never change, so a cached copy needs no import of tensorflow-datasets.
        def read() -> Contents:
            copies = (_find_prepared(name, at) for at in (_data_dir(), cache_folder() / "tfds"))
            if (builder := next(filter(None, copies), None)) is None:
                return read_published(_import_tfds(), name, image_size)
            return _read_prepared(builder, source, image_size)

        return cached(source, f"{source} {image_size}", name, read)

    if (builder := _find_prepared(name, _data_dir())) is None:
        raise InputError(
            f"{source} is not prepared in {_data_dir()}, and only {', '.join(DOWNLOADABLE)} can "
            f"be prepared without TensorFlow. Check the name, prepare it with `tfds build {name}`, "
            "set TFDS_DATA_DIR, or give local files as `source`."
        )
    folder = Path(builder.data_dir)
    return cached(
        source,
        f"{folder} {image_size}",
        fingerprint_files(sorted(folder.iterdir())),
        lambda: _read_prepared(builder, source, image_size),
    )


def _import_tfds() -> ModuleType:
    # Otherwise Google's client libraries look for a cloud metadata server.
    os.environ.setdefault("NO_GCE_CHECK", "true")
    try:
        import tensorflow_datasets
    except ImportError as error:
        raise InputError(
            f"tensorflow-datasets cannot be imported ({error}). Install it with `pip install "
            "tensorflow-datasets`, or give local files as `source`."
        ) from None
    return tensorflow_datasets


def _data_dir() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()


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


def _choose_features(info: Any, source: str) -> tuple[str, str]:
    """The keys of the image and of its label."""
    kinds = _import_tfds().features
    features = dict(info.features.items()) if isinstance(info.features, kinds.FeaturesDict) else {}

    def choose(kind: type, usual: str) -> str:
        keys = [key for key, feature in features.items() if isinstance(feature, kind)]
        for key in (*(info.supervised_keys or ()), usual, *(keys if len(keys) == 1 else ())):
            if key in keys:
                return key
        raise InputError(
            f"{source} has the features {', '.join(sorted(features))}, with no one {usual} among "
            "them. Use an image classification data set."
        )

    return choose(kinds.Image, "image"), choose(kinds.ClassLabel, "label")


def _read_prepared(builder: Any, source: str, image_size: int | None) -> Contents:
    info = builder.info
    image_key, label_key = _choose_features(info, source)
    class_names = info.features[label_key].names

    def records() -> Iterator[Record]:
        for split in sorted(info.splits, key=lambda split: (split != "train", split)):
            shards = info.splits[split]
            for path, count in zip(shards.filepaths, shards.shard_lengths, strict=True):
                for place, image, label in read_examples(Path(path), count, image_key, label_key):
                    yield Record(place, image, None if label == UNLABELLED else label, split)

    return read_records(records, source, image_size, LabelRule(), class_names)
