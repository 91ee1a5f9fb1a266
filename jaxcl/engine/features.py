"""A data set of fixed features in place of images, computed once and cached."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxcl.data.cache import Contents, cached_rows
from jaxcl.data.dataset import Dataset, Examples
from jaxcl.errors import InputError, require_choice
from jaxcl.models.extractors import EXTRACTORS, Extractor
from jaxcl.models.resnet import DEFAULT_WEIGHTS
from jaxcl.types import UNKNOWN_DATA

FEATURES_VERSION = 1
"""Raised when an extractor's output changes, so that cached features are computed again."""
PIXELS_AT_ONCE = 200 * 32 * 32

_log = logging.getLogger(__name__)


def with_features(dataset: Dataset, *names: str, weights: Any = DEFAULT_WEIGHTS) -> Dataset:
    """The data set with each image replaced by its `edges` or `resnet18` features, or by both.

    An image's features depend on that image alone, so no bound sample leaks into a prior. Ids,
    labels, the test split and failed premises carry over, and premise 2 fails if `weights`, which
    are as for the `resnet18` model, may have seen the images.
    """
    for name in names or [""]:
        require_choice("kind of features", name, EXTRACTORS)
    shape, title = dataset.x.shape[1:], " and ".join(names)
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise InputError(
            f"{title} features need grey or RGB images with their channels last, but "
            f"{dataset.name} has inputs of shape {shape}. Use it without features."
        )
    source, failed, parts = dataset.derived_from, dict(dataset.failed_premises), []
    for name in names:
        extractor = EXTRACTORS[name](weights)
        parts.append(_extract(dataset, name, extractor))
        if source is not None and (seen := extractor.pretrained_on) in (source, UNKNOWN_DATA):
            failed[2] = f"the data comes from {source}, and the features were trained on {seen}"
    name = f"{title} features of {dataset.name}"
    return dataclasses.replace(dataset, x=_joined(parts), name=name, failed_premises=failed)


def features_of(images: np.ndarray, *names: str, weights: Any = DEFAULT_WEIGHTS) -> np.ndarray:
    """What `with_features` makes of these images, without the cache."""
    extractors = (EXTRACTORS[name](weights) for name in names)
    return _joined([np.array(list(_rows(images, each))[: len(images)]) for each in extractors])


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    # Side by side, no kind may drown out another.
    return parts[0] if len(parts) == 1 else np.hstack([_to_unit_length(part) for part in parts])


def _extract(dataset: Dataset, name: str, extractor: Extractor) -> np.ndarray:
    def contents() -> Contents:
        _log.warning("%s: computing %s features, which are then cached", dataset.name, name)
        output = jax.eval_shape(extractor.apply, extractor.weights, next(_blocks(dataset.x)))
        rows = zip(range(len(dataset)), _rows(dataset.x, extractor), strict=False)
        return Contents(output.shape[1:], dataset.y, dataset.class_names, rows, dtype="float32")

    identity = f"{name} {_digest(dataset, extractor)}"
    x = cached_rows(dataset.name, identity, str(FEATURES_VERSION), contents)[:]
    if not np.isfinite(x).all():
        raise InputError(f"some {name} features of {dataset.name} overflow: use other weights.")
    return x


def _to_unit_length(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def _blocks(images: Examples) -> Iterator[np.ndarray]:
    """Batches of one shape, so that one compilation serves. The last repeats its last image."""
    height, width = images.shape[1:3]
    size = min(math.ceil(PIXELS_AT_ONCE / (height * width)), images.shape[0])
    for start in range(0, images.shape[0], size):
        ids = np.minimum(np.arange(start, start + size), images.shape[0] - 1)
        yield images[ids].reshape(size, height, width, -1)


def _rows(images: Examples, extractor: Extractor) -> Iterator[np.ndarray]:
    apply = jax.jit(extractor.apply)
    for block in _blocks(images):
        yield from np.asarray(apply(extractor.weights, block))


def _digest(dataset: Dataset, extractor: Extractor) -> str:
    digest = hashlib.sha256(ascii((dataset.x.shape, dataset.x.dtype)).encode())
    for arrays in (jax.tree.leaves(extractor.weights), _blocks(dataset.x)):
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
