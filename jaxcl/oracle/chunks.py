"""A scan over tasks that returns to the host between chunks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

TASKS_PER_CHUNK = 10

Progress = Callable[[int], None]
# (static settings, arrays, state, task) -> (state, output)
TaskStep = Callable[[Any, Any, Any, jax.Array], tuple[Any, Any]]


def scan_in_chunks(
    step: TaskStep, static: Any, arrays: Any, state: Any, tasks: int, progress: Progress | None
) -> Iterator[tuple[range, Any, Any]]:
    """Yields the tasks of each chunk, the state after it and its outputs. Compiles once."""
    for start in range(0, tasks, TASKS_PER_CHUNK):
        chunk = range(start, min(start + TASKS_PER_CHUNK, tasks))
        state, outputs = _scan(step, static, arrays, state, jnp.asarray(chunk, jnp.int32))
        yield chunk, state, jax.device_get(outputs)
        if progress is not None:
            progress(chunk.stop)


def concatenate(chunks: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts, dtype=np.float64), *chunks)


@partial(jax.jit, static_argnums=(0, 1))
def _scan(step: TaskStep, static: Any, arrays: Any, state: Any, tasks: jax.Array) -> Any:
    return jax.lax.scan(partial(step, static, arrays), state, tasks)
