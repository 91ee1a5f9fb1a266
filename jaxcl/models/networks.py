"""The linear model, the MLP and the paper's CNNs."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxcl.errors import InputError, require_count
from jaxcl.models.heads import with_heads
from jaxcl.models.layers import Dense, PooledConvolution
from jaxcl.types import Model, Weights

CHANNELS = 64
# Blocks, kernel size and hidden width, from the paper's appendix B.2.
GREY_CNN, COLOUR_CNN = (2, 5, 400), (3, 3, 800)


class MlpTrunk(nn.Module):
    hidden: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array, squaring: bool) -> jax.Array:
        x = x.reshape(len(x), -1)
        for width in self.hidden:
            x = nn.relu(Dense(width)(x, squaring))
        return x


class CnnTrunk(nn.Module):
    hidden: int | None

    @nn.compact
    def __call__(self, x: jax.Array, squaring: bool) -> jax.Array:
        shape = x.shape[1:]
        x = x[..., None] if x.ndim == 3 else x
        blocks, size, hidden = GREY_CNN if x.shape[-1] == 1 else COLOUR_CNN
        smallest = 2**blocks * size - size + 1
        if x.ndim != 4 or min(x.shape[1:3]) < smallest:
            raise InputError(
                f"the CNN needs images of at least {smallest} × {smallest} pixels, not inputs of "
                f"shape {shape}. Use the MLP."
            )
        # Pooling drops an odd last row or column, so pixels that reach only those go first.
        height, width = (side - (side - smallest) % 2**blocks for side in x.shape[1:3])
        x = x[:, :height, :width].transpose(1, 2, 0, 3)
        for _ in range(blocks):
            x = jnp.tanh(PooledConvolution(CHANNELS, size)(x, squaring))
        x = x.transpose(2, 0, 1, 3).reshape(x.shape[2], -1)
        return jnp.tanh(Dense(self.hidden or hidden)(x, squaring))


def _from_trunk(trunk: nn.Module, heads: str, name: str) -> Model:
    def features(weights: Weights, x: jax.Array, squaring: bool) -> Any:
        return trunk.apply({"params": weights.shared}, x, squaring)

    def init(key: jax.Array, x: jax.Array) -> Weights:
        return Weights(trunk.init(key, x, False).get("params", {}))

    return with_heads(init, features, heads, name, can_square=True)


def linear(*, heads: str = "shared") -> Model:
    """Multinomial logistic regression on the flattened input."""
    return _from_trunk(MlpTrunk(()), heads, "linear")


def mlp(hidden: Sequence[int] = (400, 400), *, heads: str = "shared") -> Model:
    """A ReLU network on the flattened input. `heads` is `"shared"`, or `"task"` for one each."""
    for width in hidden:
        require_count("a hidden width", width)
    return _from_trunk(MlpTrunk(tuple(hidden)), heads, "mlp")


def cnn(hidden: int | None = None, *, heads: str = "shared") -> Model:
    """The paper's CNN: blocks of 64 convolutions, max-pooling and tanh, then a tanh layer.

    Grey images get its MNIST form (two 5 × 5 blocks, 400 hidden units), and colour images its
    CIFAR form (three 3 × 3 blocks, 800 hidden units).
    """
    if hidden is not None:
        require_count("the hidden width", hidden)
    return _from_trunk(CnnTrunk(hidden), heads, "cnn")
