"""A model that takes a table's raw rows, scaled by what it has been trained on and nothing else."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcl.models.wrapping import wrapped
from jaxcl.outputs import masked
from jaxcl.types import Key, Model, Spec, TaskInfo, Tree, Weights

LARGEST_DEVIATION = 5.0
MISSING = 1e30
"""Stands for NaN where that would pass for divergence, such as in a replay buffer."""


def _present(x: jax.Array) -> jax.Array:
    return jnp.abs(x) < MISSING


class Moments(NamedTuple):
    """Running statistics of each column, over the values that are not missing."""

    values: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def empty(cls, columns: int) -> "Moments":
        return cls(*jnp.zeros((3, columns), jnp.float32))

    def including(self, x: jax.Array, rows: jax.Array) -> "Moments":
        present = rows[:, None] & _present(x)
        added = present.sum(0).astype(jnp.float32)

        def average(each: jax.Array) -> jax.Array:
            return jnp.where(present, each / jnp.maximum(added, 1)[None], 0).sum(0)

        mean = average(x)
        share, shift = added / jnp.maximum(self.values + added, 1), mean - self.mean
        within = (1 - share) * self.variance + share * average((x - mean[None]) ** 2)
        between = share * (1 - share) * shift**2
        return Moments(self.values + added, self.mean + share * shift, within + between)

    @property
    def scale(self) -> jax.Array:
        # The variance of a constant column is only rounding.
        return jnp.sqrt(self.variance) + 1e-6 * jnp.abs(self.mean) + 1e-30

    def standardise(self, x: jax.Array) -> jax.Array:
        return (x - self.mean[None]) / self.scale[None]


class Known(NamedTuple):
    """All that the model has taken from its training rows, apart from its weights."""

    numbers: Moments
    categories: jax.Array
    """For each column of codes, which have been seen."""
    outputs: jax.Array
    """Each class's output, given out in the order in which they were met; −1 until then."""
    label: Moments
    """For regression."""
    inner: Tree
    """The wrapped model's own frozen weights."""

    def encode(self, x: jax.Array) -> jax.Array:
        """What has never been seen gives zeros, and so changes no prediction."""
        numbers, codes = jnp.split(x, [len(self.numbers.mean)], axis=1)
        seen, missing = self.numbers.values[None] > 0, ~_present(numbers)
        scaled = self.numbers.standardise(numbers).clip(-LARGEST_DEVIATION, LARGEST_DEVIATION)
        one_hot = codes[:, :, None] == jnp.arange(self.categories.shape[1])[None, None]
        flags = (one_hot & self.categories[None]).reshape(len(x), self.categories.size)
        return jnp.hstack([jnp.where(seen & ~missing, scaled, 0), seen & missing, flags])

    def with_features(self, x: jax.Array, rows: jax.Array) -> "Known":
        numbers, codes = jnp.split(x, [len(self.numbers.mean)], axis=1)
        columns, capacity = self.categories.shape
        codes = jnp.where(rows[:, None] & _present(codes), codes, capacity).astype(jnp.int32)
        categories = self.categories.at[jnp.arange(columns)[None], codes].set(True, mode="drop")
        return self._replace(numbers=self.numbers.including(numbers, rows), categories=categories)

    def with_classes(self, y: jax.Array, rows: jax.Array) -> "Known":
        never = len(y)
        positions = jnp.where(rows, jnp.arange(never), never)
        first = jnp.full(len(self.outputs), never).at[y].min(positions)
        new = (first < never) & (self.outputs < 0)
        turn = jnp.where(new, first, never).argsort().argsort() + (self.outputs >= 0).sum()
        return self._replace(outputs=jnp.where(new, turn, self.outputs).astype(jnp.int32))


def on_table_rows(model: Model) -> Model:
    """`model` on encoded rows, with a `Known` as its frozen weights. Its outputs are its own."""

    def init(key: Key, spec: Spec) -> Weights:
        coded = len(spec.categories)
        known = Known(
            Moments.empty(spec.input_shape[0] - coded),
            jnp.zeros((coded, max(spec.categories, default=0)), bool),
            jnp.full(spec.classes, -1, jnp.int32),
            Moments.empty(1),
            None,
        )
        encoded = jax.eval_shape(known.encode, jnp.zeros((1, *spec.input_shape)))
        inner = dataclasses.replace(
            spec, input_shape=encoded.shape[1:], heads=1, categories=(), whole_inputs=False
        )
        weights = model.init(key, inner)
        return weights._replace(frozen=known._replace(inner=weights.frozen))

    def enter(weights: Weights, info: TaskInfo, x: jax.Array) -> tuple[Weights, jax.Array]:
        return weights._replace(frozen=weights.frozen.inner), weights.frozen.encode(x)

    def leave(weights: Weights, outputs: jax.Array) -> jax.Array:
        known: Known = weights.frozen
        if len(known.outputs) == 1:
            return outputs
        in_use = jnp.arange(len(known.outputs)) < (known.outputs >= 0).sum()
        return masked(outputs, in_use)

    return wrapped(model, init, enter, lambda known, inner: known._replace(inner=inner), leave)
