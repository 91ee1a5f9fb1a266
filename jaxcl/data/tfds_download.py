"""Downloads MNIST, Fashion-MNIST and CIFAR-10, from where tensorflow-datasets says they are.

Its own builders for them need TensorFlow, so our readers parse the files.
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from jaxcl.data.cache import Contents, cache_failure, cache_folder, contents_of
from jaxcl.data.cifar import read_cifar
from jaxcl.data.dataset import Dataset
from jaxcl.data.idx import find_idx_files, read_idx_files
from jaxcl.errors import InputError

DOWNLOADABLE = ("mnist", "fashion_mnist", "cifar10")
MIRROR_VARIABLE = "JAXCL_TFDS_MIRROR"
# To connect, and then to wait for more of a file.
TIMEOUT_SECONDS = (4, 60)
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


def read_published(tfds: ModuleType, name: str, image_size: int | None) -> Contents:
    """The data set, whose files are kept in the cache for the next image size."""
    files = _locate(published_files(tfds, name), name)
    try:
        dataset = _download(name, files, cache_folder() / "downloads" / name)
    except OSError as error:
        raise cache_failure(error) from None
    contents = contents_of(dataset, image_size)
    if name != "fashion_mnist":
        return contents
    return contents._replace(class_names=[FASHION_CLASSES[int(n)] for n in dataset.class_names])


def _locate(files: dict[str, Published], name: str) -> dict[str, Published]:
    if not (mirror := os.environ.get(MIRROR_VARIABLE)):
        return files
    base = f"{mirror.rstrip('/')}/{name}"
    return {file: published._replace(url=f"{base}/{file}") for file, published in files.items()}


def _download_failure(name: str, reason: str) -> InputError:
    return InputError(
        f"cannot download tfds:{name}: {reason}. Give a local copy as `source`, or set "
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
