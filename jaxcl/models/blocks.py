"""The pieces of a transformer's layer. Matrices are (outputs, inputs), as PyTorch stores them."""

import functools
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.models.low_rank import DOWN, UP
from jaxcl.outputs import MASKED_LOGIT
from jaxcl.types import Tree

PREFIXED = ("key", "value")
LONG_SEQUENCE = 96
"""From this many tokens on, a CPU is faster with one head at a time, which stays in its cache."""


def attention(
    heads: int, layer: Tree, asking: jax.Array, x: jax.Array, starts: jax.Array | None = None
) -> jax.Array:
    """`starts` keeps texts apart. Every token sees the layer's `prefix`, if that is open."""
    batch, size = len(x), x.shape[-1] // heads
    queries, keys, values = dense(layer["query"], asking), *(dense(layer[n], x) for n in PREFIXED)
    prefix, is_open = layer.get("prefix") or (None, None)
    if prefix is not None:
        keys, values = (jnp.hstack([prefix[:, at], own]) for at, own in enumerate((keys, values)))

    def by_head(tokens: jax.Array) -> jax.Array:
        split = tokens.reshape(batch, -1, heads, size)
        return split.transpose(0, 2, 1, 3).reshape(batch * heads, -1, size)

    def attend(head: Tree) -> jax.Array:
        queries, keys, values, starts = head
        scores, added = queries @ keys.mT, keys.shape[-2] - x.shape[1]
        if starts is not None:
            visible = jnp.pad(
                same_text(starts), [(0, 0)] * starts.ndim + [(added, 0)], constant_values=True
            )
            scores = jnp.where(visible, scores, MASKED_LOGIT)
        if added:
            is_own = lax.broadcasted_iota(int, scores.shape, scores.ndim - 1) >= added
            scores = jnp.where(is_own | is_open, scores, MASKED_LOGIT)
        shares = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
        return weighted_mean(shares, values)

    starts = None if starts is None else starts.repeat(heads, 0)
    each = by_head(queries) / math.sqrt(size), by_head(keys), by_head(values), starts
    if asking.shape[1] < LONG_SEQUENCE:
        mixed = attend(each)
    else:
        mixed = lax.platform_dependent(each, cpu=functools.partial(lax.map, attend), default=attend)
    mixed = mixed.reshape(batch, heads, -1, size).transpose(0, 2, 1, 3)
    return dense(layer["mix"], mixed.reshape(asking.shape))


def same_text(starts: jax.Array) -> jax.Array:
    return starts[..., None] == starts[..., None, :]


def weighted_mean(shares: jax.Array, values: jax.Array) -> jax.Array:
    return shares @ values / shares.sum(-1, keepdims=True)


def mlp(layer: Tree, x: jax.Array) -> jax.Array:
    return dense(layer["down"], exact_gelu(dense(layer["up"], x)))


def exact_gelu(x: jax.Array) -> jax.Array:
    """`jax.nn.gelu` takes it from erfc, which is slower."""
    return x * (0.5 + 0.5 * lax.erf(x * math.sqrt(0.5)))


def dense(layer: Tree, x: jax.Array) -> jax.Array:
    rows = x.reshape(-1, x.shape[-1])
    if (weight := layer["weight"]).dtype == jnp.bfloat16:
        outputs = (rows.astype(weight.dtype) @ weight.T).astype(x.dtype)
    else:
        outputs = rows @ weight.T
    if "bias" in layer:
        outputs += layer["bias"][None]
    if DOWN in layer:
        outputs += rows @ layer[DOWN].T @ layer[UP].T
    if "scale" in layer:
        outputs *= layer["scale"][None]
    return outputs.reshape(*x.shape[:-1], -1)


def in_bfloat16(layers: Tree, matrices: Iterable[str]) -> Tree:
    """`layers`, whose products with these matrices `dense` then takes in bfloat16."""
    return layers | {
        name: layers[name] | {"weight": layers[name]["weight"].astype(jnp.bfloat16)}
        for name in matrices
    }


def normalise(epsilon: float, norm: Tree, x: jax.Array) -> jax.Array:
    """A layer norm, or without a bias, an RMS norm."""
    x = x - x.mean(-1, keepdims=True) if "bias" in norm else x
    x = x * lax.rsqrt((x**2).mean(-1, keepdims=True) + epsilon) * per_token(norm["weight"], x)
    return x + per_token(norm["bias"], x) if "bias" in norm else x


def per_token(vector: jax.Array, x: jax.Array) -> jax.Array:
    return lax.broadcast_to_rank(vector, x.ndim)
