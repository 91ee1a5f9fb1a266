"""An encoder's architecture and weights, from files in the layout of `transformers`."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcl.errors import InputError, require_count
from jaxcl.models.encoders.image_settings import MAX_RESOLUTION, ImageSettings, own_side
from jaxcl.models.encoders.network import Architecture, Framing, Pixels, Pooling
from jaxcl.models.encoders.source import Source, find
from jaxcl.models.encoders.text_settings import TextSettings
from jaxcl.models.encoders.tokens import vocabulary_size
from jaxcl.models.files import PREPROCESSOR, TOKENIZER, naming_bad_settings
from jaxcl.models.hub import HUB_FILE
from jaxcl.models.pretraining import TUNED, training_data
from jaxcl.models.tensors import opened
from jaxcl.types import UNKNOWN_DATA, Tree

PARTS = "query", "key", "value", "mix", "attention_norm", "up", "down", "mlp_norm"
_PROJECTIONS = [f"attention.attention.{name}" for name in PARTS[:3]] + ["attention.output.dense"]
_MLP = "intermediate.dense", "output.dense"
# What each `model_type` calls the parts of a layer.
LAYER_NAMES = {
    "dinov2": (*_PROJECTIONS, "norm1", "mlp.fc1", "mlp.fc2", "norm2"),
    "vit": (*_PROJECTIONS, "layernorm_before", *_MLP, "layernorm_after"),
    "bert": (
        *(name.replace("attention.attention", "attention.self") for name in _PROJECTIONS),
        *("attention.output.LayerNorm", *_MLP, "output.LayerNorm"),
    ),
}
CUBIC_SLOPE = -0.75

Read = Callable[..., np.ndarray]
"""A file's `Tensors.read`."""


class Encoder(NamedTuple):
    architecture: Architecture
    variant: Framing | Pooling | None
    weights: Tree
    """On the host."""
    source: Source
    pretrained_on: str


def read_encoder(name: str | os.PathLike[str], resolution: int | None = None) -> Encoder:
    source = find(name)
    config, settings = source.config, source.settings
    with naming_bad_settings(source.files):
        if isinstance(settings, ImageSettings):
            variant: Any = settings.framing if resolution is None else None
            pixels = _pixels(source, settings, resolution)
        elif resolution is None:
            variant, pixels = None if settings.pooling == Pooling() else settings.pooling, None
        else:
            raise InputError(f"{source.name} reads texts, so it has no resolution. Drop it.")
        heads, epsilon = int(config["num_attention_heads"]), float(config["layer_norm_eps"])
        with _opened(source, HUB_FILE) as read:
            weights = _weights(read, config, pixels)
        if isinstance(settings, TextSettings):
            _require_words(source, len(weights["words"]))
            weights |= {"dense": _dense_layers(source, settings)} if settings.dense else {}
    architecture = Architecture(heads, epsilon, pixels)
    return Encoder(architecture, variant, weights, source, pretrained_on(source))


def pretrained_on(source: Source) -> str:
    """The data that the weights are known to have seen, and then which weights they are."""
    data, config = training_data(source.published), source.config
    # An unknown DINOv2 has seen what its base has, and a classifier was fitted to something.
    is_tuned = data == UNKNOWN_DATA and (config["model_type"] == "dinov2" or "id2label" in config)
    return f"{data} ({source.published or source.title}@{source.revision}{f', {TUNED}' * is_tuned})"


def _pixels(source: Source, settings: ImageSettings, resolution: int | None) -> Pixels:
    if resolution is None:
        size, crop, _ = settings.framing or (None, None, None)
        resolution = crop or (size[0] if isinstance(size, tuple) else size)
        resolution = resolution or own_side(source.config)
    patch = int(source.config["patch_size"])
    require_count("the resolution", resolution, minimum=patch, maximum=MAX_RESOLUTION)
    if resolution % patch:
        raise InputError(
            f"{source.name} cuts images into patches of {patch} pixels, so the resolution must be "
            f"a multiple of that, such as {resolution // patch * patch}, not {resolution}."
        )
    processor = source.files.json(PREPROCESSOR)
    stated = (processor["image_mean"], processor["image_std"]) if settings.normalises else (0, 1)
    # jaxcl's pixels lie in [0, 1], so these are scaled in their place.
    mean, deviation = (np.broadcast_to(each, 3) / settings.brightest for each in stated)
    return Pixels(int(resolution), patch, tuple(map(float, mean)), tuple(map(float, deviation)))


def _require_words(source: Source, words: int) -> None:
    if (tokens := vocabulary_size(source)) > words:
        raise InputError(
            f"{source.name}: {TOKENIZER} has {tokens:,} tokens, and the weights only {words:,}. "
            "Save the model with its own tokeniser."
        )


def _dense_layers(source: Source, settings: TextSettings) -> list[Tree]:
    layers, inputs = [], source.config["hidden_size"] * len(settings.pooling.modes)
    for file, has_bias in settings.dense:
        with _opened(source, file) as read:
            inputs = len(weight := read("linear.weight", -1, inputs))
            bias = read("linear.bias", inputs) if has_bias else np.zeros(inputs, np.float32)
        layers.append({"weight": weight, "bias": bias})
    return layers


@contextlib.contextmanager
def _opened(source: Source, file: str) -> Iterator[Read]:
    with opened(source.files.path(file), source.name) as tensors:
        # Under a classifier, names start with the model's type. Early BERTs name norms otherwise.
        names = {
            name.removeprefix(f"{source.config['model_type']}.")
            .replace("Norm.gamma", "Norm.weight")
            .replace("Norm.beta", "Norm.bias"): name
            for name in tensors.names
        }
        yield tensors._replace(names=names).read


def _affine(read: Read, name: str, *shape: int) -> dict[str, np.ndarray]:
    return {"weight": read(f"{name}.weight", *shape), "bias": read(f"{name}.bias", shape[0])}


def _layer(read: Read, config: dict[str, Any], number: int) -> Tree:
    kind, width, prefix = config["model_type"], config["hidden_size"], f"encoder.layer.{number}"
    wide = int(width * config["mlp_ratio"]) if kind == "dinov2" else config["intermediate_size"]
    shapes = [*[(width, width)] * 4, (width,), (wide, width), (width, wide), (width,)]
    layer = {
        part: _affine(read, f"{prefix}.{name}", *shape)
        for part, name, shape in zip(PARTS, LAYER_NAMES[kind], shapes, strict=True)
    }
    if kind == "dinov2":
        for branch, part in enumerate(("mix", "down"), 1):
            layer[part]["scale"] = read(f"{prefix}.layer_scale{branch}.lambda1", width)
    return layer


def _weights(read: Read, config: dict[str, Any], pixels: Pixels | None) -> Tree:
    width, depth = config["hidden_size"], config["num_hidden_layers"]
    if width % config["num_attention_heads"] or depth < 1:
        raise ValueError("num_attention_heads or num_hidden_layers")
    layers = [_layer(read, config, number) for number in range(depth)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *layers)
    if pixels is None:
        first_type = read("embeddings.token_type_embeddings.weight", -1, width)[:1]
        return {
            "words": read("embeddings.word_embeddings.weight", -1, width),
            "positions": read("embeddings.position_embeddings.weight", -1, width) + first_type,
            "norm": _affine(read, "embeddings.LayerNorm", width),
            "layers": stacked,
        }
    patch = pixels.patch
    patches = _affine(read, "embeddings.patch_embeddings.projection", width, 3, patch, patch)
    positions = read("embeddings.position_embeddings", 1, -1, width)[0]
    return {
        "patches": patches | {"weight": patches["weight"].reshape(width, -1)},
        "class_token": read("embeddings.cls_token", 1, 1, width),
        "positions": _resampled(positions, pixels.resolution // patch)[None],
        "layers": jax.tree.map(lambda leaf: leaf[:-1], stacked),
        "last_layer": layers[-1],
        "norm": _affine(read, "layernorm", width),
    }


def _resampled(positions: np.ndarray, side: int) -> np.ndarray:
    """For another grid of patches, by PyTorch's bicubic rule, which differs from JAX's."""
    stored = math.isqrt(len(positions) - 1)
    centres = (np.arange(side) + 0.5) * stored / side - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap, slope = abs(taps - centres[:, None]), CUBIC_SLOPE
    near, far = ((slope + 2) * gap - slope - 3) * gap**2 + 1, slope * (gap - 1) * (gap - 2) ** 2
    matrix = np.einsum(
        "it,itj->ij", np.where(gap <= 1, near, far), np.eye(stored)[taps.clip(0, stored - 1)]
    )
    grid = positions[1:].reshape(stored, stored, -1)
    grid = np.einsum("ia,jb,abd->ijd", matrix, matrix, grid, optimize=True)
    return np.vstack([positions[:1], grid.reshape(side**2, -1)], dtype=np.float32)
