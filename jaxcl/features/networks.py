"""Features from jaxcl's own networks: their batches, and what their cache is keyed by."""

import functools
import hashlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxcl.data.examples import Examples
from jaxcl.features.cache import content_keys, keys_of
from jaxcl.features.extraction import Extraction, batches_of
from jaxcl.models.encoders.network import Architecture, encode, encode_packed
from jaxcl.models.encoders.reading import Encoder
from jaxcl.models.encoders.tokens import laid_out, packed
from jaxcl.models.extractors import Extractor
from jaxcl.precision import in_full_precision
from jaxcl.types import PADDING, Additions, Tree

FEATURES_VERSION = 1
"""Raised when an extractor's output changes, so that cached features are computed again."""
PIXELS_AT_ONCE = 200 * 32 * 32
TOKENS_AT_ONCE, TOKENS_AT_ONCE_ON_ACCELERATORS = 1024, 16_384
ROW_WIDTHS = (32, 128, 256)
"""Texts are packed into the narrowest rows that fit them, so few shapes are compiled."""

Packed = tuple[list[np.ndarray], tuple[int, int]]
"""The ids of the texts in each row of a batch, and the batch's shape."""


def of_images(name: str, extractor: Extractor, images: Examples) -> Extraction:
    count, height, width = images.shape[:3]
    size = extractor.at_once or min(math.ceil(PIXELS_AT_ONCE / (height * width)), count)
    apply, weights = in_full_precision(jax.jit(extractor.apply)), _on_first_use(extractor.weights)

    def compute(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Batches have one shape, so that one compilation serves and rounding never differs.
        batch = images[np.resize(ids, size)].reshape(size, height, width, -1)
        return ids, np.asarray(apply(weights(), batch), np.float32)[: len(ids)]

    settings = extractor.settings or name, size, images.shape[1:], images.dtype.name
    identity = _identity(settings, extractor.weights)
    keys = keys_of(images)
    return Extraction(name, batches_of(size), compute, keys, identity, extractor.pretrained_on)


def image_extractor(encoder: Encoder) -> Extractor:
    pixels = encoder.architecture.pixels
    assert pixels is not None
    at_once = math.ceil(_tokens_at_once() / (1 + (pixels.resolution // pixels.patch) ** 2))
    apply = _bound(_embeddings, encoder.architecture, encoder.variant)
    return Extractor(apply, encoder.weights, encoder.pretrained_on, _settings(encoder), at_once)


def of_tokens(name: str, encoder: Encoder, tokens: np.ndarray) -> Extraction:
    """Embeddings of length 1, as sentence-transformers gives them with `normalize_embeddings`."""
    lengths, weights = (tokens != PADDING).sum(1), _on_first_use(encoder.weights)
    texts = [row[:length] for row, length in zip(tokens, lengths, strict=True)]
    apply = in_full_precision(jax.jit(_bound(encode_packed, encoder.architecture, encoder.variant)))
    at_once = _tokens_at_once()

    def compute(batch: Packed) -> tuple[np.ndarray, np.ndarray]:
        rows, shape = batch
        ids, starts, places = laid_out([[texts[i] for i in row] for row in rows], shape)
        every = np.asarray(apply(weights(), ids, starts), np.float32)
        return np.concatenate(rows), to_unit_length(every.reshape(ids.size, -1)[places])

    def batches(ids: np.ndarray) -> Iterator[Packed]:
        widths = np.array([*ROW_WIDTHS, len(encoder.weights["positions"])])
        own = widths[np.searchsorted(ROW_WIDTHS, lengths[ids])]
        for width in np.unique(own).tolist():
            alike, height = ids[own == width], max(at_once // width, 1)
            rows = [alike[row] for row in packed(lengths[alike], width)]
            for first in range(0, len(rows), height):
                yield rows[first : first + height], (height, width)

    identity = _identity((_settings(encoder), at_once), encoder.weights)
    keys = content_keys(text.tobytes() for text in texts)
    return Extraction(name, batches, compute, keys, identity, encoder.pretrained_on)


def to_unit_length(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def _embeddings(architecture: Architecture, variant: Any, weights: Tree, x: jax.Array) -> jax.Array:
    return encode(architecture, variant, weights, x, Additions()).features


def _tokens_at_once() -> int:
    return TOKENS_AT_ONCE if jax.default_backend() == "cpu" else TOKENS_AT_ONCE_ON_ACCELERATORS


# Cached, so that the same architecture finds its compiled program.
@functools.lru_cache(maxsize=8)
def _bound(function: Callable[..., jax.Array], architecture: Architecture, variant: Any) -> Any:
    return functools.partial(function, architecture, variant)


def _settings(encoder: Encoder) -> object:
    """Without a variant it is the architecture alone, by which stored caches are named."""
    variant = encoder.variant
    return encoder.architecture if variant is None else (encoder.architecture, variant)


def _on_first_use(weights: Tree) -> Callable[[], Tree]:
    return functools.cache(lambda: jax.device_put(weights))


def _identity(settings: object, weights: Tree) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(weights):
        digest.update(np.ascontiguousarray(leaf).data)
    is_double, device = jax.config.values["jax_enable_x64"], jax.local_devices()[0].device_kind
    return ascii((FEATURES_VERSION, settings, digest.hexdigest(), is_double, device))
