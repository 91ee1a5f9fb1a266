"""Refuses runs that cannot fit in memory. Every estimate is a lower bound."""

import math
from typing import Any

import jax

from jaxcl.engine.frozen import weights_in
from jaxcl.engine.processes import in_every_process
from jaxcl.errors import InputError
from jaxcl.limits import is_out_of_memory, memory_limit, require_fits
from jaxcl.types import Tree

BYTES_AN_EXAMPLE = 9
"""A run keeps a flag for each base example, and its pull on the test risk."""
SMALLER = "Use a smaller model, buffer or batch"


def device_limit(default: int | None = None) -> int:
    """The least of any process's. A CPU has that of its process, or `default` if that is less."""
    stated = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return int(in_every_process(stated or min(default or math.inf, memory_limit())).min())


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


def program_bytes(traced: Any) -> float:
    """What the compiler plans for each device, activations included.

    It is infinite if compiling runs out of memory, as it can when a GPU tries its kernels.
    """
    try:
        compiled = traced.lower().compile()
    except jax.errors.JaxRuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return float(in_every_process(math.inf).max())
    return float(in_every_process(planned_bytes(compiled)).max())


def planned_bytes(compiled: Any) -> int:
    use, parts = compiled.memory_analysis(), ("argument", "output", "temp")
    return 0 if use is None else sum(getattr(use, f"{part}_size_in_bytes") for part in parts)


def require_room_for_program(needed_bytes: float, limit: int) -> None:
    remedy = f"{SMALLER}, or fewer draws, examples a task or runs at once."
    if math.isinf(needed_bytes):
        raise InputError(f"a chunk of tasks is too large to compile on this device. {remedy}")
    require_fits(needed_bytes, "a chunk of tasks", remedy, limit)
