"""The encoder's forward pass.

An image's embedding is its class token, and a text's is pooled from its tokens.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.errors import InputError
from jaxcl.models.blocks import (
    attention,
    dense,
    mlp,
    normalise,
    per_token,
    same_text,
    weighted_mean,
)
from jaxcl.models.inputs import as_float
from jaxcl.types import PADDING, Additions, Encoded, Tree

NORMALIZE = "Normalize"
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "GELU": functools.partial(jax.nn.gelu, approximate=False),
    "Identity": lambda x: x,
    "ReLU": jax.nn.relu,
    "SiLU": jax.nn.silu,
    "Sigmoid": jax.nn.sigmoid,
    "Tanh": jnp.tanh,
}


class Pixels(NamedTuple):
    """How images are shown to the encoder. These are constants, so no statistic leaks in."""

    resolution: int
    patch: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


class Architecture(NamedTuple):
    heads: int
    epsilon: float
    pixels: Pixels | None = None
    """`None` for an encoder of texts."""


class Framing(NamedTuple):
    """How an image is resized and cropped, if not whole to the resolution."""

    size: int | tuple[int, int] | None
    """The shorter side, or the height and the width."""
    crop: int | None
    filter: str


class Pooling(NamedTuple):
    """From a text's tokens to its embedding, if not by their mean alone."""

    modes: tuple[str, ...] = ("mean",)
    """Their results are joined."""
    steps: tuple[str, ...] = ()
    """Each is `NORMALIZE`, or the activation of a dense layer."""
    width: int | None = None
    """How many of the values are kept."""


def encode(
    architecture: Architecture,
    variant: Any,
    weights: Tree,
    x: jax.Array,
    additions: Additions,
) -> Encoded:
    """A batch of images, or of token ids that are filled up with `PADDING`.

    `variant` is a `Framing`, a `Pooling` or `None`.
    """
    prompt, own = additions.prompt, _by_layer(additions, count_layers(weights))
    prompted = 0 if prompt is None else prompt.shape[1]

    def after_prompt(tokens: jax.Array) -> jax.Array:
        return tokens if prompt is None else jnp.hstack([prompt, tokens])

    if architecture.pixels is None:
        places, is_real = jnp.arange(x.shape[1])[None], x != PADDING
        words = _embed_words(architecture, weights, x, jnp.where(is_real, places, 0))
        is_real = jnp.pad(is_real, [(0, 0), (prompted, 0)], constant_values=True)
        starts = jnp.where(is_real, 0, jnp.arange(is_real.shape[1])[None])
        tokens, attended = _text_layers(architecture, weights, after_prompt(words), starts, own)
        pooled = _pooled(variant, weights, tokens[:, prompted:], starts[:, prompted:])[:, 0]
        attended = jnp.where(is_real[None, ..., None], attended, 0)
        return Encoded(pooled, attended, tokens[:, :prompted])
    tokens = after_prompt(_embed_patches(architecture.pixels, variant, weights, x))
    layer = functools.partial(_image_layer, architecture)
    early, last = (jax.tree.map(operator.itemgetter(at), own) for at in (slice(-1), -1))
    tokens, attended = lax.scan(layer, tokens, (weights["layers"], early))
    # The last layer's other tokens would be thrown away, and they are five sixths of its work.
    tokens, at_last = layer(tokens, (weights["last_layer"], last), outputs=prompted + 1)
    tokens = normalise(architecture.epsilon, weights["norm"], tokens)
    return Encoded(tokens[:, -1], jnp.concatenate([attended, at_last[None]]), tokens[:, :-1])


def encode_packed(
    architecture: Architecture,
    pooling: Pooling | None,
    weights: Tree,
    ids: jax.Array,
    starts: jax.Array,
) -> jax.Array:
    """For each token, the embedding of its text. A row of `ids` may hold several texts.

    `starts` gives the place at which each token's text starts, and no token sees another text.
    A place that is padding starts a text of its own.
    """
    words = _embed_words(architecture, weights, ids, jnp.arange(ids.shape[1])[None] - starts)
    tokens, _ = _text_layers(architecture, weights, words, starts, Additions())
    return _pooled(pooling, weights, tokens, starts)


def count_layers(weights: Tree) -> int:
    return len(weights["layers"]["mix"]["bias"]) + ("last_layer" in weights)


def _by_layer(additions: Additions, depth: int) -> Additions:
    """With a row for every layer. A prefix also says which of its rows are open."""
    if (prefix := additions.prefix) is not None:
        padded = jnp.pad(prefix, [(0, depth - len(prefix))] + [(0, 0)] * (prefix.ndim - 1))
        prefix = padded, jnp.arange(depth) < len(prefix)
    return Additions(None, prefix, additions.change)


def _with_additions(layer: Tree, own: Additions) -> Tree:
    changed = {
        name: layer[name] | {"weight": layer[name]["weight"] + change}
        for name, change in (own.change or {}).items()
    }
    return layer | changed | {"prefix": own.prefix}


def _embed_words(
    architecture: Architecture, weights: Tree, ids: jax.Array, places: jax.Array
) -> jax.Array:
    words = jnp.take(weights["words"], jnp.maximum(ids.astype(jnp.int32), 0), axis=0)
    return normalise(architecture.epsilon, weights["norm"], words + weights["positions"][places])


def _text_layers(
    architecture: Architecture, weights: Tree, x: jax.Array, starts: jax.Array, own: Additions
) -> tuple[jax.Array, jax.Array]:
    def text_layer(given: jax.Array, parts: Tree) -> tuple[jax.Array, jax.Array]:
        layer = _with_additions(*parts)
        x = given + attention(architecture.heads, layer, given, given, starts)
        x = normalise(architecture.epsilon, layer["attention_norm"], x)
        return normalise(architecture.epsilon, layer["mlp_norm"], x + mlp(layer, x)), given

    return lax.scan(text_layer, x, (weights["layers"], own))


def _pooled(pooling: Pooling | None, weights: Tree, x: jax.Array, starts: jax.Array) -> jax.Array:
    modes, steps, width = pooling or Pooling()
    x = jnp.concatenate([_pool(mode, x, starts) for mode in modes], -1)
    layers = iter(weights.get("dense", ()))
    for step in steps:
        if step == NORMALIZE:
            x = x * lax.rsqrt(jnp.maximum((x**2).sum(-1, keepdims=True), 1e-24))
        else:
            x = ACTIVATIONS[step](dense(next(layers), x))
    return x[..., :width]


def _pool(mode: str, x: jax.Array, starts: jax.Array) -> jax.Array:
    together = same_text(starts)
    shares, lengths = together.astype(x.dtype), together.sum(-1)
    if mode == "mean":
        return weighted_mean(shares, x)
    if mode == "mean_sqrt_len_tokens":
        return shares @ x / jnp.sqrt(shares.sum(-1, keepdims=True))
    if mode == "weightedmean":
        ranks = 1 + jnp.arange(x.shape[1])[None] - starts
        return weighted_mean(shares * ranks[:, None], x)
    if mode == "max":
        x = jax.vmap(functools.partial(jax.ops.segment_max, num_segments=x.shape[1]))(x, starts)
    places = starts + lengths - 1 if mode == "lasttoken" else starts
    return jnp.take_along_axis(x, places[..., None], 1)


def _framed(framing: Framing, side: int, x: jax.Array, are_bytes: bool) -> jax.Array:
    size, crop, given = framing.size or x.shape[1:3], framing.crop, x.shape[1:3]
    height, width = [size * n // min(given) for n in given] if isinstance(size, int) else size
    # Pillow rounds to bytes after each direction, and DINOv2 can tell.
    for rows in (given[0], height):
        x = jax.image.resize(x, (len(x), rows, width, x.shape[-1]), framing.filter)
        x = jnp.floor(255 * x + 0.5).clip(0, 255) / 255 if are_bytes else x
    if crop is not None and crop <= min(height, width):
        top, left = (height - crop) // 2, (width - crop) // 2
        x = x[:, top : top + crop, left : left + crop]
    if x.shape[1:3] != (side, side):
        raise InputError(
            f"the encoder's do_resize, size and do_center_crop leave images of {height} × {width} "
            f"pixels, and it needs {side} × {side}. Give a resolution to scale them to."
        )
    return x


def _embed_patches(
    pixels: Pixels, framing: Framing | None, weights: Tree, images: jax.Array
) -> jax.Array:
    batch, side, patch = len(images), pixels.resolution, pixels.patch
    x = as_float(images).reshape(*images.shape[:3], -1)
    if framing is None:
        x = jax.image.resize(x, (batch, side, side, x.shape[-1]), "cubic")
    else:
        x = _framed(framing, side, x, images.dtype == jnp.uint8)
    x = (x - per_token(jnp.array(pixels.mean), x)) / per_token(jnp.array(pixels.deviation), x)
    x = x.reshape(batch, side // patch, patch, side // patch, patch, 3).transpose(0, 1, 3, 5, 2, 4)
    patches = dense(weights["patches"], x.reshape(batch, -1, 3 * patch**2))
    first = jnp.broadcast_to(weights["class_token"], (batch, 1, patches.shape[-1]))
    return jnp.concatenate([first, patches], 1) + weights["positions"]


def _image_layer(
    architecture: Architecture, x: jax.Array, parts: Tree, outputs: int | None = None
) -> tuple[jax.Array, jax.Array]:
    """Its first `outputs` tokens. Unlike a text's layer, it normalises before each branch."""
    layer = _with_additions(*parts)
    attended = normalise(architecture.epsilon, layer["attention_norm"], x)
    x = x[:, :outputs] + attention(architecture.heads, layer, attended[:, :outputs], attended)
    return x + mlp(layer, normalise(architecture.epsilon, layer["mlp_norm"], x)), attended
