"""Threads that share the cores, and that JAX's settings reach."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def side_by_side(threads: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yields a `map` that uses threads, unless a scope such as `enable_x64` would miss them."""
    pool = ThreadPoolExecutor(threads)
    try:
        usable = (
            threads > 1 and pool.submit(lambda: jax.config.values).result() == jax.config.values
        )
        yield pool.map if usable else map
    finally:
        # Without waiting, so that Ctrl-C is answered during a long chunk.
        pool.shutdown(wait=False, cancel_futures=True)
