"""One decoder for both families. Its weights keep the names that their checkpoint gave them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcl.logits import Logits
from jaxcl.models.blocks import dense, exact_gelu, normalise
from jaxcl.types import Tree

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": exact_gelu,
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}
KEPT_ACTIVATIONS = 2**23
"""If the layers' inputs have more values than this, a gradient works each layer out again."""


class Family(NamedTuple):
    """What a kind of checkpoint calls its parts."""

    body: str
    layers: str
    words: str
    positions: str | None
    last_norm: str
    norms: tuple[str, str]
    attention: tuple[str, ...]
    """The queries', keys' and values' matrices, or one for all. The last mixes the heads."""
    mlp: tuple[str, ...]
    """Any gate, then up, then down."""
    is_transposed: bool
    """Whether the file has a layer's matrices as (inputs, outputs)."""

    @property
    def matrices(self) -> tuple[str, ...]:
        return *self.attention, *self.mlp


class Architecture(NamedTuple):
    family: Family
    head_size: int
    epsilon: float
    activation: str
    frequencies: tuple[float, ...]
    """Of rotary positions, if it has those."""


def decode(architecture: Architecture, weights: Tree, ids: jax.Array) -> Logits:
    """At each position, the logits of the next token. Padding is negative, and on either side."""
    family, is_real = architecture.family, ids >= 0
    places = jnp.maximum(is_real.cumsum(1) - 1, 0)
    # An id past the vocabulary gives NaN, and so a full loss.
    x = jnp.take(weights["words"], jnp.maximum(ids, 0), 0)
    x += weights["positions"][places] if family.positions else 0
    frequencies = np.array(architecture.frequencies, np.float32).reshape(1, 1, 1, -1)
    angles = places[:, :, None, None].astype(np.float32) * frequencies
    turns = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    layer = functools.partial(_layer, architecture, is_real, turns)
    if x.size * len(weights["layers"][family.norms[0]]["weight"]) > KEPT_ACTIVATIONS:
        layer = jax.checkpoint(layer, prevent_cse=False)  # type: ignore[assignment]
    x, _ = lax.scan(layer, x, weights["layers"])
    features = normalise(architecture.epsilon, weights["norm"], x)
    return Logits(features, weights.get("outputs", weights["words"]))


def _layer(
    architecture: Architecture, is_real: jax.Array, turns: Tree, x: jax.Array, layer: Tree
) -> tuple[jax.Array, None]:
    family, size, epsilon, activation, _ = architecture
    *projections, mix = (layer[name] for name in family.attention)
    normal = normalise(epsilon, layer[family.norms[0]], x)
    projected = [dense(each, normal) for each in projections]
    projected = projected if len(projected) > 1 else jnp.split(projected[0], 3, -1)
    queries, keys, values = (each.reshape(*x.shape[:2], -1, size) for each in projected)
    if not family.positions:
        queries, keys = _rotated(queries, *turns), _rotated(keys, *turns)
    # With nothing to attend to, padding on the left would attend to everything.
    visible = is_real[:, None, None, :] | np.eye(x.shape[1], dtype=bool)[None, None]
    mixed = jax.nn.dot_product_attention(queries, keys, values, mask=visible, is_causal=True)
    x += dense(mix, mixed.reshape(*x.shape[:2], -1))

    *ups, down = (layer[name] for name in family.mlp)
    normal = normalise(epsilon, layer[family.norms[1]], x)
    hidden = ACTIVATIONS[activation](dense(ups[0], normal))
    hidden *= dense(ups[1], normal) if len(ups) > 1 else 1
    return x + dense(down, hidden), None


def _rotated(heads: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    first, second = jnp.split(heads, 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
