"""The scan over tasks: whole when traced, and otherwise in chunks that return to the host."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.oracle.risk import join
from jaxcl.oracle.tracing import vary_with

TASKS_PER_CHUNK = 10

Progress = Callable[[int], None]
# (static settings, arrays, state, task) -> (state, output)
TaskStep = Callable[[Any, Any, Any, jax.Array], tuple[Any, Any]]


def scan_whole(step: TaskStep, static: Any, arrays: Any, state: Any, tasks: int) -> tuple[Any, Any]:
    """The last state and every output. A gradient keeps one state a task, and redoes the rest."""
    recomputed = jax.checkpoint(partial(step, static, arrays), prevent_cse=False)
    return jax.lax.scan(recomputed, vary_with(state, arrays), jnp.arange(tasks, dtype=jnp.int32))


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
    return jax.tree.map(join, *chunks)


@partial(jax.jit, static_argnums=(0, 1))
def _scan(step: TaskStep, static: Any, arrays: Any, state: Any, tasks: jax.Array) -> Any:
    return jax.lax.scan(partial(step, static, arrays), state, tasks)
