"""Losses in [0, 1] to certify. All but `zero_one` are smooth, and so have gradients."""

import functools
import math

import jax
import jax.numpy as jnp

from jaxcl.errors import InputError, require_positive
from jaxcl.types import Loss

__all__ = ["bounded_cross_entropy", "brier", "soft_error", "zero_one"]


def _misclassified(logits: jax.Array, y: jax.Array) -> jax.Array:
    return logits.argmax(-1) != y


ZERO_ONE = Loss(_misclassified, 1.0, "0-1")


def zero_one() -> Loss:
    """1 if the largest logit is not the label's. It is the default."""
    return ZERO_ONE


def _chance_of_label(logits: jax.Array, y: jax.Array) -> jax.Array:
    """A label that is no class, as a missing one is, has none."""
    return (jax.nn.softmax(logits) * jax.nn.one_hot(y, logits.shape[-1], dtype=logits.dtype)).sum(
        -1
    )


# Cached, so that a loss made again finds its compiled programs.
@functools.cache
def soft_error(temperature: float = 1.0) -> Loss:
    """1 − p, where p is the label's probability under softmax(logits / `temperature`).

    It is the error of a predictor that draws its class. It nears 0-1 as the temperature falls.

    >>> print(soft_error().function(jnp.zeros((1, 4)), jnp.array([1])))
    [0.75]
    """
    require_positive("temperature", temperature)
    name = "soft error" + f" at temperature {temperature!r}" * (temperature != 1)
    # A masked logit over a low temperature would overflow.
    floor = -1e30 * min(temperature, 1)
    return Loss(
        lambda logits, y: 1 - _chance_of_label(logits.clip(floor) / temperature, y), 1.0, name
    )


@functools.cache
def brier() -> Loss:
    """Half the squared distance from the softmax to the one-hot label."""

    def function(logits: jax.Array, y: jax.Array) -> jax.Array:
        distance = (jax.nn.softmax(logits) ** 2).sum(-1) + 1 - 2 * _chance_of_label(logits, y)
        return jnp.where(y < 0, 1, distance.clip(0, 2) / 2)

    return Loss(function, 1.0, "half Brier score")


@functools.cache
def bounded_cross_entropy(floor: float = 1e-3) -> Loss:
    """ln(`floor` + (1 − `floor`) p) / ln `floor`, where p is the label's probability.

    Unlike `soft_error`, it keeps a slope on examples that are confidently wrong.
    """
    require_positive("floor", floor)
    if floor >= 1:
        raise InputError(f"floor must be a probability below 1, not {floor!r}.")

    def function(logits: jax.Array, y: jax.Array) -> jax.Array:
        chance = floor + (1 - floor) * _chance_of_label(logits, y)
        return (jnp.log(chance) / math.log(floor)).clip(0, 1)

    return Loss(function, 1.0, f"cross-entropy bounded by a floor of {floor!r}")
