"""Compiles the scan while the runs' first weights are being compiled and drawn."""

import operator
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcl.engine.driver import Start, begin_all, carry_shapes, layout_of, scan_chunk
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.results import Run, seed_key
from jaxcl.engine.room import count_bytes, frozen_bytes
from jaxcl.threads import count_cores, side_by_side

MOST_SPARE_BYTES = 2**26

_compiled: weakref.WeakSet[Any] = weakref.WeakSet()


def begin_while_compiling(
    experiment: Experiment, starts: Sequence[Start], runs_at_once: int | None
) -> list[Run]:
    """`begin_all`. XLA compiles mostly on one core, so another has time for the scan."""
    shapes = carry_shapes(experiment, starts[0][1])
    layout, _ = layout_of(experiment, shapes, len(starts), runs_at_once)
    scan, leaves = experiment.scan(layout), jax.tree.leaves(shapes)
    # Zeros cannot stand in for keys, nor show which frozen weights the runs will share.
    has_stand_in = all(isinstance(leaf.dtype, np.dtype) for leaf in leaves) and (
        not frozen_bytes(shapes) and layout.runs * count_bytes(shapes) <= MOST_SPARE_BYTES
    )
    if scan in _compiled or not has_stand_in or count_cores() == 1 or jax.device_count() > 1:
        return begin_all(experiment, starts)

    def scan_no_task() -> None:
        plan = experiment.stream.plan(seed_key(0), 0, 1)
        zeros = (jax.tree.map(_zeros, shapes) for _ in range(layout.runs))
        runs = [(seed_key(0), starts[0][1], carry) for carry in zeros]
        scan_chunk(experiment, layout, runs, [plan] * layout.runs, 0, 0)

    with side_by_side(2) as both:
        runs, _ = both(operator.call, [lambda: begin_all(experiment, starts), scan_no_task])
    _compiled.add(scan)
    return runs


def _zeros(leaf: jax.ShapeDtypeStruct) -> jax.Array:
    return jax.device_put(np.zeros(leaf.shape, leaf.dtype))
