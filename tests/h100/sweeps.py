"""The program that `sweep` would run on a GPU, caught just before it is compiled."""

from typing import NamedTuple

import jax
import pytest

import jaxcl
from jaxcl.engine import driver, memory, placement
from jaxcl.runtime import kept_traces
from tests.h100 import hlo
from tests.h100.card import FIGURES, compiled

CUBLAS_WORKSPACE = 2**25
"""An H100 needs it once, however many runs go together."""


class Swept(NamedTuple):
    instructions: list[hlo.Instruction]
    needed: int
    """The bytes that the compiler plans for the runs."""
    estimate: int
    """Those that `sweep` expected when it chose how many runs go together."""


class _Caught(Exception):
    pass


def swept(kernels, stream, learner, seeds=2, **options):
    estimates = []

    def choose_layout(runs, state_bytes, task_bytes, runs_at_once):
        layout, threads = placement.choose_layout(runs, state_bytes, task_bytes, runs_at_once)
        assert layout.per_device == seeds
        estimates.append(seeds * placement.WORKING_MEMORY_ELSEWHERE * (state_bytes + task_bytes))
        return layout, threads

    def catching(program, *_, **__):
        def call(*arguments):
            raise _Caught(program, arguments)

        return call

    with pytest.MonkeyPatch.context() as patch, pytest.raises(_Caught) as caught:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        patch.setattr(placement, "device_limit", lambda *_: FIGURES["device_memory_size"])
        patch.setattr(placement, "_guarded", catching)
        # A kept trace would be lowered for the host.
        patch.setattr(kept_traces, "_folder", lambda: None)
        # Nor can the host start a run while it compiles, if it is to be caught.
        patch.setattr(driver, "count_cores", lambda: 1)
        patch.setattr(driver, "choose_layout", choose_layout)
        jaxcl.sweep(stream, learner, seeds=range(seeds), **options)
    program = compiled(*caught.value.args, kernels)
    needed = memory.planned_bytes(program) - CUBLAS_WORKSPACE
    return Swept(hlo.instructions(program.as_text()), needed, estimates[-1])
