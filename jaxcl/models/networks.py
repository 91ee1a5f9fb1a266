"""The linear model, the MLP and the paper's CNNs."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxcl import prng
from jaxcl.errors import InputError, require_count
from jaxcl.models.heads import is_head, with_heads
from jaxcl.models.inputs import as_float, flattened, positions_in, require_one_array
from jaxcl.models.layers import Dense, LayerNorm, PooledConvolution
from jaxcl.models.pytrees import path_name
from jaxcl.options import recorded
from jaxcl.types import Key, Layer, Model, Spec, TaskInfo, Tree, Weights

CHANNELS = 64
# Blocks, kernel size and hidden width, from the paper's appendix B.2.
GREY_CNN, COLOUR_CNN = (2, 5, 400), (3, 3, 800)


class MlpTrunk(nn.Module):
    hidden: tuple[int, ...]
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, squaring: bool) -> jax.Array:
        for number, width in enumerate(self.hidden, 1):
            x = Dense(width)(x, squaring)
            x = nn.relu(LayerNorm()(x, squaring) if self.layer_norm else x)
            self.sow("intermediates", f"hidden{number}", x)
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
        for number in range(1, blocks + 1):
            x = jnp.tanh(PooledConvolution(CHANNELS, size)(x, squaring))
            self.sow("intermediates", f"block{number}", x.transpose(2, 0, 1, 3))
        x = x.transpose(2, 0, 1, 3).reshape(x.shape[2], -1)
        x = jnp.tanh(Dense(self.hidden or hidden)(x, squaring))
        self.sow("intermediates", "hidden1", x)
        return x


def sown(module: nn.Module, variables: dict[str, Any], *arguments: Any) -> dict[str, jax.Array]:
    """The activations that one of our own modules has marked."""
    _, collections = module.apply(variables, *arguments, mutable="intermediates")
    return {name: value for name, (value,) in collections.get("intermediates", {}).items()}


def _layers(weights: Weights) -> list[Layer]:
    """Of the trunks above, from the names that Linen gives their weights."""
    kinds = {"PooledConvolution": "block", "Dense": "hidden"}
    names = [
        (f"{activation}{number + 1}", f"{kind}_{number}", f"LayerNorm_{number}")
        for kind, activation in kinds.items()
        for number in range(sum(name.startswith(kind) for name in weights.shared))
    ]
    heads = jax.tree.leaves_with_path({"heads": weights.heads}, is_leaf=is_head)
    last = tuple(path_name(path) for path, _ in heads)
    readers: list[Any] = [*(own for _, own, _ in names), last][1:]
    # A fresh kernel would move a norm's statistics, and with them every other unit.
    return [
        Layer(activation, (norm if norm in weights.shared else own,), reader)
        for (activation, own, norm), reader in zip(names, readers, strict=True)
    ]


def _from_trunk(module: nn.Module, heads: str, name: str, takes_images: bool = False) -> Model:
    def inputs(weights: Weights, x: Tree) -> jax.Array:
        if takes_images:
            require_one_array(x, name)
            return as_float(x)
        return flattened(x, () if weights.frozen is None else weights.frozen["positions"].shape)

    def init(key: Key, spec: Spec) -> Weights:
        # `apply` gets no spec, so this array's shape tells it which axes are positions.
        positions = () if takes_images else positions_in(spec)
        weights = Weights(
            {}, frozen={"positions": jnp.ones(positions, bool)} if positions else None
        )
        variables = module.init(prng.unrolled(key), inputs(weights, spec.padding().x), False)
        return weights._replace(shared=variables.get("params", {}))

    def apply(weights: Weights, _: TaskInfo, x: Tree, squaring: bool = False) -> Any:
        return module.apply({"params": weights.shared}, inputs(weights, x), squaring)

    def activations(weights: Weights, _: TaskInfo, x: Tree) -> dict[str, jax.Array]:
        return sown(module, {"params": weights.shared}, inputs(weights, x), False)

    trunk = Model(init, apply, functools.partial(apply, squaring=True), name)
    return with_heads(trunk._replace(activations=activations, layers=_layers), heads)


@recorded()
def linear(*, heads: str = "shared") -> Model:
    """Logistic or linear regression on the flattened input, or on that of each position.

    Args:
        heads: `shared`, or `task` for a head for each task.
    """
    return _from_trunk(MlpTrunk(()), heads, "linear")


@recorded()
def mlp(
    hidden: Sequence[int] = (400, 400), *, heads: str = "shared", layer_norm: bool = False
) -> Model:
    """A ReLU network on the flattened input, or on that of each position.

    A dictionary of inputs is read side by side, as floats. With targets by position and inputs of
    shape (rows, length, features), an array without that axis is repeated at each position.

    Args:
        hidden: the widths of the hidden layers.
        heads: `shared`, or `task` for a head for each task.
        layer_norm: normalises each layer before its ReLU, with a trained scale and bias.
    """
    if not isinstance(hidden, Iterable):
        raise InputError(f"hidden lists the layers' widths: write [{hidden}] for one layer.")
    for width in hidden:
        require_count("a hidden width", width)
    return _from_trunk(MlpTrunk(tuple(hidden), bool(layer_norm)), heads, "mlp")


@recorded()
def cnn(hidden: int | None = None, *, heads: str = "shared") -> Model:
    """The paper's CNN: blocks of 64 convolutions, max-pooling and tanh, then a tanh layer.

    Grey images get its MNIST form (two 5 × 5 blocks, 400 hidden units), and colour images its
    CIFAR form (three 3 × 3 blocks, 800 hidden units).

    Args:
        hidden: the width of the tanh layer. By default, the paper's.
        heads: `shared`, or `task` for a head for each task.
    """
    if hidden is not None:
        require_count("the hidden width", hidden)
    return _from_trunk(CnnTrunk(hidden), heads, "cnn", takes_images=True)
