"""The accuracy at any time: the latest model on all that it has met, as it learns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcl.engine.losses import measure
from jaxcl.engine.online import ANYTIME, LEARNED
from jaxcl.engine.task_scan import Draw, draw_role
from jaxcl.engine.task_step import Keys
from jaxcl.losses import ZERO_ONE
from jaxcl.types import Key, TaskInfo, Tree


@dataclass(frozen=True)
class Watch:
    draw: Draw
    has_met: Callable[..., jax.Array]
    """The stream's."""
    tasks: int
    moments: int
    """In each task. The last is its end."""

    def __call__(
        self,
        key: Key,
        arrays: Tree,
        now: TaskInfo,
        predict: Callable[..., Tree],
        learned: jax.Array,
    ) -> jax.Array:
        """Over all the test examples that count. It has no slope."""

        def of_task(number: jax.Array) -> jax.Array:
            drawn = draw_role(self.draw, key, number, "test", arrays)
            assert drawn is not None
            (x, y, mask), info = drawn.batch, drawn.info._replace(number=number)
            is_met = self.has_met(
                Keys.of(key).stream, now.number, learned, drawn._replace(info=info), arrays
            )
            counts = mask & is_met

            def errors() -> jax.Array:
                measured = measure(ZERO_ONE, without_slope, info.as_of(now), x, y)
                return jnp.where(counts, measured.losses, 0).sum()

            wrong = lax.cond(counts.any(), errors, lambda: 0 * counts.sum().astype(float))
            return jnp.stack([counts.sum() - wrong, counts.sum()])

        def without_slope(info: TaskInfo, x: Tree) -> Tree:
            return lax.stop_gradient(predict(info, x))

        right, counted = lax.map(of_task, jnp.arange(self.tasks, dtype=jnp.int32)).sum(0)
        return right / jnp.maximum(counted, 1)


class Curve(NamedTuple):
    examples: np.ndarray
    """How many had been learned at each moment, to within a minibatch."""
    accuracy: np.ndarray

    @classmethod
    def of(cls, metrics: Mapping[str, np.ndarray]) -> "Curve":
        accuracy, moments = metrics[ANYTIME].astype(float), metrics[ANYTIME].shape[1]
        return cls(np.repeat(metrics[LEARNED] / moments, moments).cumsum(), accuracy.ravel())

    @property
    def area(self) -> float:
        """Each moment stands for the examples since the one before."""
        return float(np.average(self.accuracy, weights=np.diff(self.examples, prepend=0)))
