"""Refuses runs that cannot fit in memory. Every estimate is a lower bound."""

from typing import Any

import jax

from jaxcl.engine.frozen import weights_in
from jaxcl.limits import memory_limit, require_fits
from jaxcl.types import Tree

BYTES_AN_EXAMPLE = 9
"""A run keeps a flag for each base example, and its pull on the test risk."""
SMALLER = "Use a smaller model, buffer or batch"


def device_limit() -> int:
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or memory_limit()


def count_bytes(tree: Tree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def frozen_bytes(carry: Tree) -> int:
    return count_bytes([weights.frozen for weights in weights_in(carry)])


def bytes_a_run(carry: Tree) -> int:
    """Its state and its last predictor, without the frozen weights that runs can share."""
    return count_bytes((carry, [w.shared for w in weights_in(carry)[:1]])) - frozen_bytes(carry)


def require_room_for_runs(carry: Tree, examples: int, runs: int) -> None:
    """`carry` need only have a run's shapes. One more copy is made as a run advances."""
    each, once = bytes_a_run(carry), frozen_bytes(carry)
    require_fits(once + 2 * each, "one run", f"{SMALLER}.", device_limit())
    remedy = "Run fewer seeds at a time."
    require_fits(runs * examples * BYTES_AN_EXAMPLE, f"{runs:,} runs", remedy)
    require_fits(once + (runs + 1) * each, f"{runs:,} runs", remedy, device_limit())


def require_room_for_program(compiled: Any) -> None:
    if (use := compiled.memory_analysis()) is not None:
        needed = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
        remedy = f"{SMALLER}, or fewer draws, examples a task or runs at once."
        require_fits(needed, "a chunk of tasks", remedy, device_limit())
