"""ResNet-18 (He et al., 2016), with batch-norm statistics that never move.

Modules carry the names that torchvision and timm give them, so checkpoints map one to one.
"""

import functools
import os
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.errors import InputError, require_choice
from jaxcl.models.checkpoints import (
    DEFAULT_WEIGHTS,
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
    read_checkpoint,
)
from jaxcl.models.convolution import convolve
from jaxcl.models.heads import HEADS, with_heads
from jaxcl.models.inputs import as_float, require_one_array
from jaxcl.models.networks import sown
from jaxcl.options import recorded
from jaxcl.types import Key, Model, Spec, TaskInfo, Weights

WIDTHS = (64, 128, 256, 512)
EPSILON = 1e-5
# Fixed statistics normalise nothing at random weights, so branches start small to keep the scale.
BRANCH_SCALE = 0.25


def _by_channel(values: Any) -> jax.Array:
    return jnp.asarray(values).reshape(1, 1, 1, -1)


class Convolution(nn.Module):
    """Padded as PyTorch pads, on (height, width, batch, channels)."""

    channels: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = self.size, self.size, x.shape[-1], self.channels
        kernel = self.param("weight", nn.initializers.he_normal(), shape)
        centre = self.size // 2
        # Small images shrink to one position, where all but the centre would meet padding.
        if x.shape[:2] == (1, 1):
            return x @ kernel[centre, centre][None, None]
        return convolve(x, kernel, self.stride, centre)


class FixedBatchNorm(nn.Module):
    """Batch norm as at test time. It has no mode in which examples affect one another."""

    initial_scale: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1:]
        scale = self.param("weight", nn.initializers.constant(self.initial_scale), channels)
        bias = self.param("bias", nn.initializers.zeros, channels)
        mean = self.variable("batch_stats", "running_mean", jnp.zeros, channels).value
        variance = self.variable("batch_stats", "running_var", jnp.ones, channels).value
        factor = scale * jax.lax.rsqrt(variance + EPSILON)
        return x * _by_channel(factor) + _by_channel(bias - mean * factor)


class Block(nn.Module):
    channels: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        branch = Convolution(self.channels, 3, self.stride, name="conv1")(x)
        branch = nn.relu(FixedBatchNorm(name="bn1")(branch))
        branch = Convolution(self.channels, 3, name="conv2")(branch)
        branch = FixedBatchNorm(BRANCH_SCALE, name="bn2")(branch)
        if self.stride > 1:
            x = Convolution(self.channels, 1, self.stride, name="downsample.0")(x)
            x = FixedBatchNorm(name="downsample.1")(x)
        return nn.relu(x + branch)


class ResNetTrunk(nn.Module):
    """From images in [0, 1] to 512 features."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if x.ndim < 3 or x.shape[3:] not in ((), (1,), (3,)):
            raise InputError(
                "ResNet-18 needs grey or RGB images with their channels last, not inputs of shape "
                f"{x.shape[1:]}. Use the MLP."
            )
        x = x.reshape(*x.shape[:3], -1).transpose(1, 2, 0, 3)
        x = (x - _by_channel(IMAGENET_MEAN)) / _by_channel(IMAGENET_DEVIATION)
        x = FixedBatchNorm(name="bn1")(Convolution(WIDTHS[0], 7, 2, name="conv1")(x))
        x = _overlapping_max_pool(nn.relu(x))
        for stage, width in enumerate(WIDTHS, 1):
            x = Block(width, 1 if stage == 1 else 2, name=f"layer{stage}.0")(x)
            x = Block(width, 1, name=f"layer{stage}.1")(x)
            self.sow("intermediates", f"layer{stage}", x.transpose(2, 0, 1, 3))
        return x.mean((0, 1))


def _overlapping_max_pool(x: jax.Array) -> jax.Array:
    """3 × 3 windows at stride 2. Padding with zeros is right, since `x` follows a ReLU."""
    x = jnp.pad(x, [(1, 1), (1, 1), (0, 0), (0, 0)])
    for axis in (0, 1):
        ends = [(start, x.shape[axis] - 2 + start) for start in range(3)]
        x = functools.reduce(jnp.maximum, [jax.lax.slice_in_dim(x, *e, 2, axis) for e in ends])
    return x


@recorded()
def resnet18(
    weights: str | os.PathLike[str] | None = DEFAULT_WEIGHTS,
    *,
    frozen: bool = False,
    heads: str = "shared",
) -> Model:
    """ResNet-18's trunk under new linear heads.

    Batch norm always uses the stored statistics, so they never move on a bound sample. Its scales
    and biases train. Inputs are grey or RGB of any size, and are standardised with ImageNet's
    constants, but not resized. The default weights were trained at 224 pixels.

    Refused are pickled files such as `.pth`, a missing, extra or misshapen tensor, and a
    `config.json` with another mean, deviation, pooling, activation or stride.

    Args:
        weights: a model on the Hugging Face hub, or a safetensors file, in the layout of
            torchvision and timm. `None` starts from random weights.
        frozen: trains the heads alone, on the trunk's features.
        heads: `"shared"`, or `"task"` for one each.
    """
    require_choice("kind of heads", heads, HEADS)
    trunk, checkpoint = ResNetTrunk(), None
    if weights is not None:
        example = np.zeros((1, 32, 32, 3), np.float32)
        checkpoint = read_checkpoint(
            weights, jax.eval_shape(trunk.init, jax.random.key(0), example)
        )

    def init(key: Key, spec: Spec) -> Weights:
        require_one_array(x := spec.padding().x, "resnet18")
        if checkpoint is None:
            variables = dict(trunk.init(key, as_float(x)))
        else:
            variables = jax.tree.map(jnp.asarray, spec.pretrained or checkpoint.variables)
        return Weights({} if frozen else variables.pop("params"), frozen=variables)

    def apply(weights: Weights, _: TaskInfo, x: jax.Array) -> Any:
        return trunk.apply({"params": weights.shared, **weights.frozen}, as_float(x))

    def activations(weights: Weights, _: TaskInfo, x: jax.Array) -> dict[str, jax.Array]:
        return sown(trunk, {"params": weights.shared, **weights.frozen}, as_float(x))

    model = with_heads(Model(init, apply, name="resnet18", activations=activations), heads)
    if checkpoint is None:
        return model
    return model._replace(
        pretrained_on=checkpoint.trained_on, pretrained=lambda: checkpoint.variables
    )
