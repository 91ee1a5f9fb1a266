"""The encoder's forward pass. Matrices are (outputs, inputs), as PyTorch stores them.

An image's embedding is its class token, and a text's is pooled from its tokens.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.errors import InputError
from jaxcl.models.inputs import as_float
from jaxcl.outputs import MASKED_LOGIT
from jaxcl.types import PADDING, Tree

LONG_SEQUENCE = 96
"""From this many tokens on, a CPU is faster with one head at a time, which stays in its cache."""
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


def encode(architecture: Architecture, variant: Any, weights: Tree, x: jax.Array) -> jax.Array:
    """The embeddings of a batch of images, or of token ids that are filled up with `PADDING`.

    `variant` is a `Framing`, a `Pooling` or `None`.
    """
    if architecture.pixels is None:
        starts = jnp.where(x == PADDING, jnp.arange(x.shape[1])[None], 0)
        return encode_packed(architecture, variant, weights, x.astype(jnp.int32), starts)[:, 0]
    tokens = _embed_patches(architecture.pixels, variant, weights, x)
    layer = functools.partial(_image_layer, architecture)
    tokens, _ = lax.scan(lambda x, own: (layer(own, x), None), tokens, weights["layers"])
    # The last layer's other tokens would be thrown away, and they are five sixths of its work.
    first = layer(weights["last_layer"], tokens, outputs=1)[:, 0]
    return _normalise(architecture, weights["norm"], first)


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
    words = jnp.take(weights["words"], jnp.maximum(ids, 0), axis=0)
    positions = weights["positions"][jnp.arange(ids.shape[1])[None] - starts]

    def text_layer(x: jax.Array, layer: Tree) -> tuple[jax.Array, None]:
        x = x + _attention(architecture, layer, x, x, starts)
        x = _normalise(architecture, layer["attention_norm"], x)
        return _normalise(architecture, layer["mlp_norm"], x + _mlp(layer, x)), None

    x = _normalise(architecture, weights["norm"], words + positions)
    x, _ = lax.scan(text_layer, x, weights["layers"])
    modes, steps, width = pooling or Pooling()
    x = jnp.concatenate([_pool(mode, x, starts) for mode in modes], -1)
    layers = iter(weights.get("dense", ()))
    for step in steps:
        if step == NORMALIZE:
            x = x * lax.rsqrt(jnp.maximum((x**2).sum(-1, keepdims=True), 1e-24))
        else:
            x = ACTIVATIONS[step](_dense(next(layers), x))
    return x[..., :width]


def _pool(mode: str, x: jax.Array, starts: jax.Array) -> jax.Array:
    together = _same_text(starts)
    shares, lengths = together.astype(x.dtype), together.sum(-1)
    if mode == "mean":
        return _weighted_mean(shares, x)
    if mode == "mean_sqrt_len_tokens":
        return shares @ x / jnp.sqrt(shares.sum(-1, keepdims=True))
    if mode == "weightedmean":
        ranks = 1 + jnp.arange(x.shape[1])[None] - starts
        return _weighted_mean(shares * ranks[:, None], x)
    if mode == "max":
        x = jax.vmap(functools.partial(jax.ops.segment_max, num_segments=x.shape[1]))(x, starts)
    places = starts + lengths - 1 if mode == "lasttoken" else starts
    return jnp.take_along_axis(x, places[..., None], 1)


def _same_text(starts: jax.Array) -> jax.Array:
    return starts[..., None] == starts[..., None, :]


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
    x = (x - _per_token(jnp.array(pixels.mean), x)) / _per_token(jnp.array(pixels.deviation), x)
    x = x.reshape(batch, side // patch, patch, side // patch, patch, 3).transpose(0, 1, 3, 5, 2, 4)
    patches = _dense(weights["patches"], x.reshape(batch, -1, 3 * patch**2))
    first = jnp.broadcast_to(weights["class_token"], (batch, 1, patches.shape[-1]))
    return jnp.concatenate([first, patches], 1) + weights["positions"]


def _image_layer(
    architecture: Architecture, layer: Tree, x: jax.Array, outputs: int | None = None
) -> jax.Array:
    """Its first `outputs` tokens. Unlike a text's layer, it normalises before each branch."""
    normalised = _normalise(architecture, layer["attention_norm"], x)
    x = x[:, :outputs] + _attention(architecture, layer, normalised[:, :outputs], normalised)
    return x + _mlp(layer, _normalise(architecture, layer["mlp_norm"], x))


def _attention(
    architecture: Architecture,
    layer: Tree,
    asking: jax.Array,
    x: jax.Array,
    starts: jax.Array | None = None,
) -> jax.Array:
    batch, heads, size = len(x), architecture.heads, x.shape[-1] // architecture.heads

    def by_head(name: str, tokens: jax.Array) -> jax.Array:
        projected = _dense(layer[name], tokens).reshape(batch, -1, heads, size)
        return projected.transpose(0, 2, 1, 3).reshape(batch * heads, -1, size)

    queries = by_head("query", asking) / math.sqrt(size)
    starts = None if starts is None else starts.repeat(heads, 0)
    each = queries, by_head("key", x), by_head("value", x), starts
    if jax.default_backend() == "cpu" and asking.shape[1] >= LONG_SEQUENCE:
        mixed = lax.map(lambda head: _attend(*head), each)
    else:
        mixed = _attend(*each)
    mixed = mixed.reshape(batch, heads, -1, size).transpose(0, 2, 1, 3)
    return _dense(layer["mix"], mixed.reshape(asking.shape))


def _attend(
    queries: jax.Array, keys: jax.Array, values: jax.Array, starts: jax.Array | None
) -> jax.Array:
    scores = queries @ keys.mT
    scores = scores if starts is None else jnp.where(_same_text(starts), scores, MASKED_LOGIT)
    shares = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
    return _weighted_mean(shares, values)


def _weighted_mean(shares: jax.Array, values: jax.Array) -> jax.Array:
    return shares @ values / shares.sum(-1, keepdims=True)


def _mlp(layer: Tree, x: jax.Array) -> jax.Array:
    x = _dense(layer["up"], x)
    # The exact GELU. `jax.nn.gelu` takes it from erfc, which is slower.
    return _dense(layer["down"], x * (0.5 + 0.5 * lax.erf(x * math.sqrt(0.5))))


def _dense(layer: Tree, x: jax.Array) -> jax.Array:
    rows = x.reshape(-1, x.shape[-1])
    outputs = rows @ layer["weight"].T + layer["bias"][None]
    if "lora_a" in layer:
        outputs += rows @ layer["lora_a"].T @ layer["lora_b"].T
    if "scale" in layer:
        outputs *= layer["scale"][None]
    return outputs.reshape(*x.shape[:-1], -1)


def _normalise(architecture: Architecture, norm: Tree, x: jax.Array) -> jax.Array:
    x = x - x.mean(-1, keepdims=True)
    x = x * lax.rsqrt((x**2).mean(-1, keepdims=True) + architecture.epsilon)
    return x * _per_token(norm["weight"], x) + _per_token(norm["bias"], x)


def _per_token(vector: jax.Array, x: jax.Array) -> jax.Array:
    return lax.broadcast_to_rank(vector, x.ndim)
