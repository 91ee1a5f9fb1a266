"""Bounded losses to certify. All but `zero_one` have gradients.

An example's loss is the mean over its labelled positions, and the full loss if it has none.
"""

import functools
import math

import jax
import jax.numpy as jnp
import optax

from jaxcl.bounds.named_losses import BITS_PER_TOKEN, POWERS, loss_name
from jaxcl.errors import InputError, require_count, require_positive
from jaxcl.outputs import (
    MASKED_LOGIT,
    PositionLoss,
    are_classes,
    are_numbers,
    mean_over_positions,
    wide,
)
from jaxcl.types import Loss, Spec, Tree

__all__ = [
    "absolute_error",
    "bits_per_token",
    "bounded_cross_entropy",
    "brier",
    "soft_error",
    "squared_error",
    "zero_one",
]

FOR_NUMBERS = (
    "Give loss=jaxcl.losses.squared_error(largest) or absolute_error(largest), with the value at "
    "which to clip it, or a jaxcl.Loss of your own."
)


def default_for(spec: Spec) -> Loss:
    """The loss to certify if none is given. Only classes have one, since errors have no range."""
    if not are_classes(jax.eval_shape(spec.padding).y):
        raise InputError(
            f"the targets are floats, and a regression has no default loss. {FOR_NUMBERS}"
        )
    return ZERO_ONE


def _mean(at_position: PositionLoss, outputs: Tree, y: Tree, full: float) -> jax.Array:
    # In 16 bits a small loss rounds to 0, and a count of positions may overflow.
    return mean_over_positions(at_position, jax.tree.map(wide, outputs), y, otherwise=full)


def _of_classes(at_position: PositionLoss, name: str, largest: float = 1.0) -> Loss:
    def function(logits: Tree, y: Tree) -> jax.Array:
        if not are_classes(y):
            raise InputError(f"the loss {name!r} is for classes, not floats. {FOR_NUMBERS}")
        return _mean(at_position, logits, y, largest)

    return Loss(function, largest, name)


ZERO_ONE = _of_classes(lambda logits, y: (logits.argmax(-1) != y).astype(float), "0-1")


def zero_one() -> Loss:
    """1 if the largest logit is not the label's. It is the default."""
    return ZERO_ONE


def _chance_of_label(logits: jax.Array, y: jax.Array) -> jax.Array:
    # In the labels' own type, the numbers of the classes might wrap around.
    is_label = jax.nn.one_hot(y.astype(int), logits.shape[-1], dtype=logits.dtype)
    return (jax.nn.softmax(logits) * is_label).sum(-1)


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
    floor = MASKED_LOGIT * min(temperature, 1)
    return _of_classes(lambda z, y: 1 - _chance_of_label(z.clip(floor) / temperature, y), name)


@functools.cache
def brier() -> Loss:
    """Half the squared distance from the softmax to the one-hot label."""

    def at_position(logits: jax.Array, y: jax.Array) -> jax.Array:
        distance = (jax.nn.softmax(logits) ** 2).sum(-1) + 1 - 2 * _chance_of_label(logits, y)
        return distance.clip(0, 2) / 2

    return _of_classes(at_position, "half Brier score")


@functools.cache
def bounded_cross_entropy(floor: float = 1e-3) -> Loss:
    """ln(`floor` + (1 − `floor`) p) / ln `floor`, where p is the label's probability.

    Unlike `soft_error`, it keeps a slope on examples that are confidently wrong.
    """
    require_positive("floor", floor)
    if floor >= 1:
        raise InputError(f"floor must be a probability below 1, not {floor!r}.")

    def at_position(logits: jax.Array, y: jax.Array) -> jax.Array:
        chance = floor + (1 - floor) * _chance_of_label(logits, y)
        return (jnp.log(chance) / math.log(floor)).clip(0, 1)

    return _of_classes(at_position, f"cross-entropy bounded by a floor of {floor!r}")


@functools.cache
def bits_per_token(smoothing: float = 0.01, vocabulary: int | None = None) -> Loss:
    """A document's mean of −log₂((1 − α) p + α/V), where p is a token's probability.

    It lies in [0, log₂(V/α)], and is the code length of a model that is smoothed in this way.

    Args:
        smoothing: α.
        vocabulary: V. A run takes it from its stream.

    >>> print(bits_per_token().function(jnp.zeros((1, 2, 8)), jnp.array([[5, -1]])).round(4))
    [3.]
    """
    require_positive("smoothing", smoothing)
    if smoothing >= 1:
        raise InputError(f"smoothing must be a probability below 1, not {smoothing!r}.")
    name = f"{BITS_PER_TOKEN}, smoothed by {float(smoothing)!r}"
    if vocabulary is None:
        sized = functools.partial(bits_per_token, smoothing)
        return Loss(lambda z, y: sized(z.shape[-1]).function(z, y), math.inf, name, sized)
    require_count("vocabulary", vocabulary)
    floor, largest = math.log(smoothing / vocabulary), math.log2(vocabulary / smoothing)

    def at_position(logits: jax.Array, y: jax.Array) -> jax.Array:
        if logits.shape[-1] != vocabulary:
            raise InputError(f"the model has {logits.shape[-1]:,} tokens, not {vocabulary:,}.")
        nats = optax.softmax_cross_entropy_with_integer_labels(logits, y)
        return -jnp.logaddexp(math.log1p(-smoothing) - nats, floor) / math.log(2)

    return _of_classes(at_position, name, largest)


def squared_error(largest: float) -> Loss:
    """For regression: an example's mean squared error, which counts for at most `largest`.

    >>> print(squared_error(9).function(jnp.array([[1.0, 5.0]]), jnp.array([[3.0, jnp.nan]])))
    [4.]
    """
    require_positive("largest", largest)
    return _of_numbers("squared", float(largest))


def absolute_error(largest: float) -> Loss:
    """For regression: an example's mean absolute error, which counts for at most `largest`."""
    require_positive("largest", largest)
    return _of_numbers("absolute", float(largest))


@functools.cache
def _of_numbers(kind: str, largest: float) -> Loss:
    def function(outputs: Tree, y: Tree) -> jax.Array:
        if not are_numbers(y):
            raise InputError(
                f"the {kind} error is for float targets, and whole numbers are classes. Give "
                "`regression=True` to from_tasks or from_arrays, or use zero_one()."
            )
        # The engine clips it, and so can count how often.
        return _mean(lambda z, y: abs(z - y) ** POWERS[kind], outputs, y, largest)

    return Loss(function, largest, loss_name(kind, largest))
