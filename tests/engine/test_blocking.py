import threading
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcl.engine import placement
from jaxcl.engine.blocking import blocks, blocks_if_batched
from jaxcl.engine.placement import Layout, Placed

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU deadlocks")
MATRICES = [np.diag([1.0, 2.0 + run]).astype(np.float32) for run in range(3)]


def in_a_loop(operation):
    return lambda matrix, _=None: jax.lax.fori_loop(
        0, 1, lambda _, total: jax.jit(operation)(matrix).real.sum(), 0.0
    )


@pytest.mark.parametrize(
    ("operation", "alone", "if_batched"),
    [
        (lambda matrix: matrix @ matrix, False, False),
        (jnp.linalg.eigvalsh, False, True),
        (lambda matrix: jnp.linalg.solve(matrix, matrix), False, True),
        (lambda matrix: jnp.linalg.cholesky(jnp.stack([matrix, matrix])), True, True),
        (jnp.fft.fft, True, False),
    ],
)
def test_blocking_operations_are_found_inside_loops(operation, alone, if_batched):
    jaxpr = jax.make_jaxpr(in_a_loop(operation))(MATRICES[0]).jaxpr
    assert (blocks(jaxpr), blocks_if_batched(jaxpr)) == (alone, if_batched)


@on_cpu
def test_batching_runs_never_batches_their_decompositions(monkeypatch):
    traces = in_a_loop(jnp.linalg.eigvalsh)
    assert blocks(jax.make_jaxpr(jax.vmap(traces))(np.stack(MATRICES)).jaxpr)
    compiled = []
    monkeypatch.setattr(placement, "program_bytes", lambda traced: compiled.append(traced) or 0)
    assert np.allclose(Placed(traces, Layout(3))(MATRICES, ()), [3, 4, 5])
    assert [blocks(traced.jaxpr.jaxpr) for traced in compiled] == [False]


@on_cpu
@pytest.mark.parametrize(("operation", "expected"), [(jnp.fft.fft, [True]), (jnp.sin, [])])
def test_only_a_program_that_blocks_finishes_within_its_turn(operation, expected, monkeypatch):
    turn, held = threading.Lock(), []
    monkeypatch.setattr(placement, "threading", SimpleNamespace(Lock=lambda: turn))
    monkeypatch.setattr(jax, "block_until_ready", lambda out: held.append(turn.locked()) or out)
    Placed(in_a_loop(operation), Layout())(MATRICES[:1], ())
    assert held == expected
