"""Computed features on disk, found by the content of their examples.

So an interrupted computation goes on where it stopped, and a data set that is reordered, cut or
extended computes only what is new. Each maker of features has a folder of small files, which are
written atomically and never changed.
"""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from jaxcl.data.cache import cache_folder, writing
from jaxcl.data.examples import Examples, are_texts, batches

FORMAT_VERSION = "1"
KEY = np.dtype("V16")


def content_keys(examples: Iterable[bytes]) -> np.ndarray:
    digests = (hashlib.sha256(example).digest()[: KEY.itemsize] for example in examples)
    return np.frombuffer(b"".join(digests), KEY)


def keys_of(examples: Examples) -> np.ndarray:
    if are_texts(examples):
        return content_keys(text.encode() for some in batches(examples) for text in some.tolist())
    return content_keys(row.tobytes() for some in batches(examples) for row in some)


class FeatureCache:
    def __init__(self, identity: str) -> None:
        """`identity` must hold all that changes the features, but the examples themselves."""
        self.folder = cache_folder() / "features" / hashlib.sha256(identity.encode()).hexdigest()

    def read(self, keys: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Places among the sorted `keys`, with their features. A damaged file is deleted."""
        for path in sorted(self.folder.glob("*.safetensors")):
            try:
                with safe_open(path, "np") as file:
                    if (file.metadata() or {}).get("format", "1") != FORMAT_VERSION:
                        continue  # Another release may share the cache.
                    stored = file.get_tensor("keys").view(KEY)
                    places = np.searchsorted(keys, stored).clip(max=len(keys) - 1)
                    if not (wanted := keys[places] == stored).any():
                        continue
                    rows = file.get_tensor("features")
                if _checksum(stored, rows) == path.stem:
                    yield places[wanted], rows[wanted]
                    continue
            except (SafetensorError, OSError, ValueError, TypeError):
                pass
            with contextlib.suppress(OSError):
                path.unlink()

    def write(self, keys: np.ndarray, rows: np.ndarray) -> None:
        tensors = {"keys": keys.view(np.uint8), "features": np.ascontiguousarray(rows)}
        with writing(self.folder / f"{_checksum(keys, rows)}.safetensors") as file:
            file.write(save(tensors, {"format": FORMAT_VERSION}))


def _checksum(keys: np.ndarray, rows: np.ndarray) -> str:
    described = ascii((rows.shape, rows.dtype.name)).encode()
    return hashlib.sha256(described + keys.tobytes() + rows.tobytes()).hexdigest()[:32]
