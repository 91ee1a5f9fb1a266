"""Small networks of a user's own, with batch norm and dropout, for the 8 × 8 digits."""

import equinox as eqx
import flax.linen as nn
import jax
import numpy as np
from flax import nnx

from jaxcl import models


class Normalised(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.Dense(6, use_bias=False)(x.reshape(len(x), -1))
        x = nn.BatchNorm(use_running_average=not train)(x)
        return nn.Dense(self.outputs)(nn.Dropout(0.5, deterministic=not train)(nn.tanh(x)))


def pretrained_linen(outputs, **options):
    module = Normalised(outputs)
    variables = module.init(jax.random.key(1), np.zeros((1, 8, 8), np.float32))
    mean, variance = np.linspace([-0.3, 0.5], [0.3, 2], 6, dtype=np.float32).T
    variables["batch_stats"] = {"BatchNorm_0": {"mean": mean, "var": variance}}
    return models.from_linen(module, variables, arguments={"train": False}, **options)


def flat(x):
    return x.reshape(len(x), -1)


def nnx_features(rngs):
    normalise, drop = nnx.BatchNorm(6, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
    return nnx.Sequential(flat, nnx.Linear(64, 6, rngs=rngs), normalise, drop, nnx.tanh)


def equinox_logits(key):
    layers = eqx.nn.Lambda(jax.numpy.ravel), eqx.nn.Dropout(0.5), eqx.nn.Linear(64, 10, key=key)
    return eqx.nn.Sequential(layers)
