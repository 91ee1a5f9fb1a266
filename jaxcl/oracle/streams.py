"""Streams of linear regression tasks: y = w_t·x + ε, with x ∼ N(0, I) and ε ∼ N(0, σ²)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.oracle.settings import SCENARIOS
from jaxcl.oracle.tracing import continuous, vary_with


class RegressionStream(NamedTuple):
    """A sequence of tasks and, through its key, every training example of each.

    Attributes:
      key: Examples are a pure function of this key, the task and the row, so none is stored.
      weights: The true weights w_t, of shape (tasks, features).
      noise: σ, the standard deviation of the noise on training labels.
    """

    key: jax.Array
    weights: jax.Array
    noise: float

    @jax.jit
    def examples(self, tasks: jax.Array, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Inputs and labels of row `rows[i]` of task `tasks[i]`, both counted from 0."""

        def example(task: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
            key = jax.random.fold_in(jax.random.fold_in(self.key, task), row)
            input_key, noise_key = jax.random.split(key)
            x = jax.random.normal(input_key, self.weights.shape[1:], jnp.float32)
            label = x @ self.weights[task]
            error = jax.random.normal(noise_key, (), jnp.float32).astype(label.dtype)
            return x, (label + self.noise * error).astype(label.dtype)

        return jax.vmap(example, in_axes=(0 if jnp.ndim(tasks) else None, 0))(tasks, rows)

    def sample(self, task: jax.Array, samples: int) -> tuple[jax.Array, jax.Array]:
        """S_t: the first `samples` rows of one task."""
        return self.examples(task, jnp.arange(samples, dtype=jnp.int32))


def regression_stream(
    key: jax.Array,
    scenario: str,
    *,
    tasks: int,
    features: int,
    active: int | None = None,
    noise: float = 0.3,
    drift: float = 0.3,
) -> RegressionStream:
    """Draws the true weights of one of the paper's four scenarios.

    Args:
      key: Decides the weights and the examples.
      scenario: `stationary` keeps one weight vector. `alternating` takes turns between two, and
        `swap` changes from one to the other after half the tasks. `gradual` is a random walk on
        the unit sphere: w ← (w + ε) / ‖w + ε‖.
      tasks: T.
      features: The length of an input.
      active: How many entries of a weight vector are standard normal, the rest being 0; all by
        default. Each of the two vectors has its own random support. A walk stays on its first.
      noise: The standard deviation of the label noise.
      drift: The standard deviation of each entry of the walk's ε.
    """
    active = features if active is None else active
    require_choice("scenario", scenario, SCENARIOS)
    for name, count in {"tasks": tasks, "features": features, "active": active}.items():
        require_count(name, count)
    noise = continuous("noise", noise, or_zero=True)
    drift = continuous("drift", drift, or_zero=True)
    if active > features:
        raise InputError(f"active ({active}) exceeds features ({features}): lower it.")

    examples_key, weights = _draw_tasks(key, scenario, tasks, features, active, drift)
    return RegressionStream(examples_key, weights, noise)


@partial(jax.jit, static_argnames=("scenario", "tasks", "features"))
def _draw_tasks(
    key: jax.Array, scenario: str, tasks: int, features: int, active: int, drift: float
) -> tuple[jax.Array, jax.Array]:
    """The examples' key and the true weights."""
    examples_key, support_key, value_key, walk_key = jax.random.split(key, 4)
    in_order = jnp.broadcast_to(jnp.arange(features) < active, (2, features))
    supports = jax.random.permutation(support_key, in_order, axis=1, independent=True)
    # Drawn in float32 at any precision, so that a key gives the same tasks in float64.
    pair = supports * jax.random.normal(value_key, (2, features), jnp.float32).astype(float)
    task = jnp.arange(tasks)
    if scenario == "gradual":
        weights = _walk_on_sphere(walk_key, pair[0], drift * supports[0], task)
    else:
        second = {"stationary": 0 * task, "alternating": task % 2, "swap": 2 * task // tasks}
        weights = pair[second[scenario]]
    return examples_key, weights


def _walk_on_sphere(
    key: jax.Array, start: jax.Array, drift: jax.Array, tasks: jax.Array
) -> jax.Array:
    def step(point: jax.Array, task: jax.Array) -> tuple[jax.Array, jax.Array]:
        weights = point / jnp.linalg.norm(point)
        push = jax.random.normal(jax.random.fold_in(key, task), point.shape, jnp.float32)
        return (weights + drift * push.astype(point.dtype)).astype(point.dtype), weights

    return jax.lax.scan(step, vary_with(start, drift), tasks)[1]
