"""Downloads and prepares MNIST, Fashion-MNIST and CIFAR-10 with tensorflow-datasets.

Its own builders for them need TensorFlow. The one here takes their addresses and checksums, and
parses the files with our readers.
"""

import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxcl.data.cache import cache_failure, cache_folder
from jaxcl.data.cifar import read_cifar
from jaxcl.data.dataset import Dataset
from jaxcl.data.idx import find_idx_files, read_idx_files
from jaxcl.errors import InputError

DOWNLOADABLE = ("mnist", "fashion_mnist", "cifar10")
MIRROR_VARIABLE = "JAXCL_TFDS_MIRROR"
VERSION = "1.0.0"
# To connect, and then to wait for more of a file.
TIMEOUT_SECONDS = (4, 60)
# The Parquet writer of tensorflow-datasets 4.9.10 skips examples past a shard's first hundred.
EXAMPLES_A_SHARD = 100
FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


class Published(NamedTuple):
    url: str
    sha256: str


def published_files(tfds: ModuleType, name: str) -> dict[str, Published]:
    """The data set's files by name, as tensorflow-datasets records them."""
    recorded = tfds.core.download.checksums.load_url_infos(
        tfds.core.tfds_path(f"url_checksums/{name}.txt")
    )
    return {url.rpartition("/")[2]: Published(url, info.checksum) for url, info in recorded.items()}


def download_and_prepare(tfds: ModuleType, name: str) -> Any:
    """A builder for the data set, prepared in the cache."""
    root = cache_folder() / "tfds"
    prepared = root / name / VERSION
    if not prepared.is_dir():
        files = _locate(published_files(tfds, name), name)
        try:
            root.mkdir(parents=True, exist_ok=True)
            # `--json` needs standard output for itself, and progress bars need a terminal.
            with (
                tempfile.TemporaryDirectory(dir=root) as scratch,
                contextlib.redirect_stdout(io.StringIO()),
                contextlib.redirect_stderr(sys.stderr if sys.stderr.isatty() else io.StringIO()),
            ):
                dataset = _download(name, files, Path(scratch))
                built = _prepare(tfds, name, dataset, Path(scratch))
                prepared.parent.mkdir(exist_ok=True)
                # Another process may have got there first.
                if not prepared.is_dir():
                    built.rename(prepared)
        except OSError as error:
            raise cache_failure(error) from None
    return tfds.builder_from_directory(prepared)


def _locate(files: dict[str, Published], name: str) -> dict[str, Published]:
    if not (mirror := os.environ.get(MIRROR_VARIABLE)):
        return files
    base = f"{mirror.rstrip('/')}/{name}"
    return {file: published._replace(url=f"{base}/{file}") for file, published in files.items()}


def _download_failure(name: str, reason: str) -> InputError:
    return InputError(
        f"cannot download tfds:{name}: {reason}. Give a local copy with --data PATH, or set "
        f"{MIRROR_VARIABLE} to a mirror."
    )


def _download(name: str, files: Mapping[str, Published], folder: Path) -> Dataset:
    # Both are slow to import.
    import pooch  # type: ignore[import-untyped]
    import requests

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(sys.stderr.isatty(), 2**16, timeout=TIMEOUT_SECONDS)
    for file, (url, sha256) in files.items():
        try:
            pooch.retrieve(url, f"sha256:{sha256}", file, folder, downloader=downloader)
        except requests.HTTPError as error:
            status = str(error).partition(" for url")[0]
            raise _download_failure(name, f"{url} answers with {status}") from None
        except requests.RequestException:
            raise _download_failure(name, f"{url} is unreachable, so you may be offline") from None
        except ValueError:
            raise _download_failure(name, f"{url} has the wrong checksum") from None
    if name == "cifar10":
        return read_cifar(folder / next(iter(files)), name)
    return read_idx_files(find_idx_files(folder), name)


def _prepare(tfds: ModuleType, dataset_name: str, dataset: Dataset, folder: Path) -> Path:
    images = np.asarray(dataset.x)
    classes: Sequence[str] = dataset.class_names
    if dataset_name == "fashion_mnist":
        classes = [FASHION_CLASSES[int(label)] for label in classes]
    features = {
        "image": tfds.features.Image(shape=(*images.shape[1:], 1)[:3], encoding_format="png"),
        "label": tfds.features.ClassLabel(names=classes),
    }

    def examples() -> Iterator[tuple[int, dict[str, Any]]]:
        for position, (image, label) in enumerate(zip(images, dataset.y.tolist(), strict=True)):
            # Given an array, it would call TensorFlow to encode it.
            yield position, {"image": Image.fromarray(image), "label": label}

    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore
        name = dataset_name
        VERSION = tfds.core.Version(VERSION)
        url_infos = None

        def _info(self) -> Any:
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
            return {"pooled": self._generate_examples()}

        def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
            return examples()

    # Parquet, since array_record does not install on every system.
    builder = Builder(data_dir=folder / "prepared", file_format="parquet")
    shards = -(-len(dataset) // EXAMPLES_A_SHARD)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    builder.download_and_prepare(download_config=config)
    return Path(builder.data_dir)
