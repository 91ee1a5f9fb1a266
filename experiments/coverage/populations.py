"""A population small enough to score exactly, and a model that can memorise its samples.

Inputs are one-hot points, each with its own chance of the label 1. Examples are drawn afresh, and
a predictor's true error is a finite sum.
"""

import functools

import jax
import jax.numpy as jnp

import jaxcl
from jaxcl import prng
from jaxcl.types import Batch, Drawn, Key, Model, Stream, TaskInfo, Weights

TASKS, SIZE, POINTS = 10, 30, 40
FRESH_HEAD_SCALE = 0.5


def uniforms(key: Key, count: int) -> jax.Array:
    return jax.random.uniform(prng.unrolled(key), (count,))


def chances(number: jax.Array, points: int = POINTS) -> jax.Array:
    """P(label 1) at each point. It drifts from task to task."""
    return 0.5 + 0.25 * jnp.sin(jnp.arange(points) + 0.7 * number)


def true_error(says_one: jax.Array, number: jax.Array) -> jax.Array:
    """Of a predictor that says 1 at each point with these chances."""
    ones = chances(number, len(says_one))
    return (says_one * (1 - ones) + (1 - says_one) * ones).mean()


def numbered_point(key: Key, number: jax.Array, points: int = POINTS) -> tuple[jax.Array, ...]:
    where, luck = uniforms(key, 2)
    point = (where * points).astype(int)
    return point, luck < chances(number, points)[point]


def one_hot_point(key: Key, number: jax.Array) -> tuple[jax.Array, jax.Array]:
    point, label = numbered_point(key, number)
    return jax.nn.one_hot(point, POINTS), label


@functools.cache
def generated(protocol: str, draw=one_hot_point) -> Stream:
    train = SIZE * (protocol == "holdout")
    sizes = {"train": train, "samples": SIZE, "test": 1}
    return jaxcl.streams.generated(draw, TASKS, classes=2, protocol=protocol, **sizes)


class Population(Stream):
    """`generated`, with samples that may be `unequal`.

    If `exact`, it tests on every point with its chance for a label. Under `EXPECTED_ERROR`, the
    engine's test risk is then the true risk of whatever it scored, even a draw of the weights.
    """

    needs_run_key = True

    def __init__(self, protocol: str, unequal: bool, exact: bool = True, draw=one_hot_point):
        self.source, self.unequal, self.exact = generated(protocol, draw), unequal, exact
        self.tasks, self.spec, self.protocol = TASKS, self.source.spec, protocol

    def draw(self, key: Key, task: jax.Array, role: str, arrays: None) -> Drawn | None:
        drawn = self.source.draw(key, task, role, arrays)
        if role == "test" and self.exact:
            whole = Batch(jnp.eye(POINTS), chances(task), jnp.ones(POINTS, bool))
            return drawn._replace(batch=whole)
        if role == "sample" and self.unequal:
            mask = jnp.arange(SIZE) < SIZE - 7 * (task % 4)
            return drawn._replace(batch=drawn.batch._replace(mask=mask))
        return drawn


# With a 0 or 1 for y this is the 0-1 loss, and with a chance it is that loss's exact mean.
EXPECTED_ERROR = jaxcl.Loss(
    lambda logits, y: jnp.where(logits.argmax(-1) == 1, 1 - y, y), name="0-1"
)


def as_logits(margins: jax.Array) -> jax.Array:
    return jnp.stack([-margins, margins], axis=-1) / 2


def _apply(weights: Weights, info: TaskInfo, x: jax.Array) -> jax.Array:
    # The head's number is one for the batch, or one per example in replay.
    head = weights.heads[info.head % len(weights.heads)]
    return as_logits(x @ weights.shared + (x * head.reshape(-1, POINTS)).sum(-1))


MODEL = Model(lambda key, spec: Weights(jnp.zeros(POINTS), jnp.zeros((TASKS, POINTS))), _apply)


def lookup(points: int) -> Model:
    """For inputs that are points' numbers, or sequences of them: a margin for each point."""
    return Model(
        lambda key, spec: Weights(jnp.zeros(points)),
        lambda weights, info, x: as_logits(weights.shared[x]),
    )
