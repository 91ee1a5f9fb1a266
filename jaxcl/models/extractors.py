"""Fixed maps from an image to a vector, which use no statistic of the data they are applied to."""

import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from jaxcl.models.inputs import as_float
from jaxcl.models.resnet import DEFAULT_WEIGHTS, ResNetTrunk, resnet18
from jaxcl.types import Spec, Tree

DIRECTIONS, ZONES = 8, 7
FRAME = 4.5
"""An upright image spans this many standard deviations of its ink."""
LEAST_INK = 1e-6
"""Added to every pixel, so that a blank image has moments too."""
RESNET_MIN_SIDE = 64
"""At 32 pixels the trunk's last stage has one position left, and its features are poor."""


class Extractor(NamedTuple):
    apply: Callable[[Tree, jax.Array], jax.Array]
    """`apply(weights, images)`, for a batch of shape (batch, height, width, channels)."""
    weights: Tree = None
    pretrained_on: str | None = None
    settings: object = None
    """Whatever else changes its output. Its `repr` is part of the cache's key."""
    at_once: int | None = None
    """The images in a batch. By default it follows from their size."""


def _zone_weights(side: int) -> np.ndarray:
    """A Gaussian window over one axis for each zone, as wide as its spacing needs."""
    spacing = side / ZONES
    offsets = np.arange(side) + 0.5 - spacing * (np.arange(ZONES)[:, None] + 0.5)
    windows = np.exp(-0.5 * (offsets * math.pi / (math.sqrt(2) * spacing)) ** 2)
    return (windows / windows.sum(1, keepdims=True)).astype(np.float32)


def _edge_histograms(_: None, images: jax.Array) -> jax.Array:
    x = as_float(images).transpose(0, 3, 1, 2)
    grey = jnp.pad(x.mean(1, keepdims=True), [(0, 0), (0, 0), (1, 1), (1, 1)], mode="edge")
    down, across = grey[..., 2:, :] - grey[..., :-2, :], grey[..., 2:] - grey[..., :-2]
    down = (down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]) / 4
    across = (across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]) / 4
    # An edge's strength is shared between the two directions on either side of its own.
    turn = jnp.arctan2(down, across) * DIRECTIONS / (2 * math.pi)
    gap = (turn - jnp.arange(DIRECTIONS).reshape(1, -1, 1, 1)) % DIRECTIONS
    edges = jnp.hypot(down, across) * jnp.maximum(1 - jnp.minimum(gap, DIRECTIONS - gap), 0)
    rows, columns = map(_zone_weights, x.shape[2:])
    zones = jnp.einsum("ih,bchw,jw->bcij", rows, jnp.concatenate([edges, x], 1), columns)
    # The root evens out the variances of strong and faint zones.
    return (jnp.sign(zones) * jnp.sqrt(abs(zones))).reshape(len(x), -1)


def edges() -> Extractor:
    """Sobel edge strength in 8 directions, and each channel's brightness, over 7 × 7 zones."""
    return Extractor(_edge_histograms)


def _upright(image: jax.Array) -> jax.Array:
    """Centred, unslanted and scaled, by the moments of its own brightness."""
    ink, (height, width) = abs(image).mean(-1) + LEAST_INK, image.shape[:2]
    rows, columns = jnp.indices(ink.shape, image.dtype)

    def mean(values: jax.Array) -> jax.Array:
        return (ink * values).sum() / ink.sum()

    down, across = rows - mean(rows), columns - mean(columns)
    # A pixel's own variance is 1/12, so even a single row has a height.
    tall = jnp.sqrt(mean(down**2) + 1 / 12)
    slant = mean(down * across) / tall**2
    wide = jnp.sqrt(mean((across - slant * down) ** 2) + 1 / 12)
    # The shorter side is stretched only part of the way, or a 1 would become a blot.
    longer = jnp.maximum(tall, wide)
    down = ((rows + 0.5) / height - 0.5) * FRAME * jnp.sqrt(tall * longer)
    across = ((columns + 0.5) / width - 0.5) * FRAME * jnp.sqrt(wide * longer)
    places = [mean(rows) + down, mean(columns) + across + slant * down]
    return jax.vmap(lambda channel: map_coordinates(channel, places, order=1), 2, 2)(image)


def _upright_histograms(_: None, images: jax.Array) -> jax.Array:
    return _edge_histograms(None, jax.vmap(_upright)(as_float(images)))


def strokes() -> Extractor:
    """`edges` of a bright shape on a dark ground, whatever its place, slant and size."""
    return Extractor(_upright_histograms)


def _resnet_features(weights: Tree, images: jax.Array) -> jax.Array:
    batch, height, width, channels = images.shape
    zoom = max(RESNET_MIN_SIDE / min(height, width), 1)
    shape = batch, round(zoom * height), round(zoom * width), channels
    return jnp.asarray(
        ResNetTrunk().apply(weights, jax.image.resize(as_float(images), shape, "cubic"))
    )


def resnet18_features(weights: str | os.PathLike[str] | None = DEFAULT_WEIGHTS) -> Extractor:
    """ResNet-18's 512 pooled features. Images are first enlarged to at least 64 pixels."""
    model = resnet18(weights, frozen=True)
    trunk = model.init(jax.random.key(0), Spec((8, 8, 3), classes=2)).frozen
    return Extractor(_resnet_features, trunk, model.pretrained_on)


EXTRACTORS: dict[str, Callable[[Any], Extractor]] = {
    "edges": lambda _: edges(),
    "resnet18": resnet18_features,
    "strokes": lambda _: strokes(),
}
"""Each is made from the pretrained weights that were asked for."""
