"""Downloads MNIST, Fashion-MNIST and CIFAR-10, from where tensorflow-datasets says they are.

Its own builders for them need TensorFlow, so our readers parse the files.
"""

import os
import sys
from types import ModuleType
from typing import NamedTuple

from jaxcl.data.cache import cache_failure, cache_folder
from jaxcl.data.cifar import read_cifar
from jaxcl.data.contents import Contents, Request
from jaxcl.data.idx import read_idx
from jaxcl.data.images import resized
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


def read_published(tfds: ModuleType, name: str, request: Request) -> Contents:
    """The data set, whose files are kept in the cache for the next image size."""
    # Both are slow to import.
    import pooch  # type: ignore[import-untyped]
    import requests

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(sys.stderr.isatty(), 2**16, timeout=TIMEOUT_SECONDS)
    folder, files = cache_folder() / "downloads" / name, published_files(tfds, name)
    for file, (url, sha256) in files.items():
        if mirror := os.environ.get(MIRROR_VARIABLE):
            url = f"{mirror.rstrip('/')}/{name}/{file}"
        try:
            pooch.retrieve(url, f"sha256:{sha256}", file, folder, downloader=downloader)
            continue
        except requests.HTTPError as error:
            reason = "answers with " + str(error).partition(" for url")[0]
        except requests.RequestException:
            reason = "is unreachable, so you may be offline"
        except ValueError:
            reason = "has the wrong checksum"
        except OSError as error:
            raise cache_failure(error) from None
        raise InputError(
            f"cannot download {request.name}: {url} {reason}. Give a local copy as `source`, or "
            f"set {MIRROR_VARIABLE} to a mirror."
        )
    paths = [folder / file for file in files]
    if name == "cifar10":
        return resized(read_cifar(paths, request), request.image_size)
    classes = FASHION_CLASSES if name == "fashion_mnist" else ()
    return resized(read_idx(paths, request, classes), request.image_size)
