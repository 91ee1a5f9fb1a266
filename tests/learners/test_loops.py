"""`repeat`, against a loop in Python, by a CPU's branch and by a GPU's."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcl.learners import loops
from tests.platforms import other_branches

MOST, COUNTS = 7, np.arange(8)


def turn(index, carry):
    """A second write to the same row would show, and so would a write to another."""
    total, buffer = carry
    buffer = buffer.at[jnp.stack([index % 3, 9])].set(total + index, mode="drop")
    return total / 2 + buffer.sum(), buffer


def start(first):
    return first, jnp.zeros(4)


def in_python(count, first):
    carry = start(first)
    for index in range(count):
        carry = turn(jnp.int32(index), carry)
    return carry


@pytest.mark.parametrize("branches", [contextlib.nullcontext, other_branches])
@pytest.mark.parametrize("longest", [3, MOST])
def test_spare_turns_change_nothing(monkeypatch, branches, longest):
    monkeypatch.setattr(loops, "LONGEST_STRETCH", longest)
    with branches():
        totals, buffers = jax.jit(jax.vmap(lambda n: loops.repeat(n, MOST, turn, start(1.0))))(
            COUNTS
        )
    wanted = [in_python(count, 1.0) for count in COUNTS]
    np.testing.assert_allclose(totals, [total for total, _ in wanted], rtol=1e-6)
    np.testing.assert_allclose(buffers, [buffer for _, buffer in wanted], rtol=1e-6)


def test_spare_turns_have_no_slope():
    slope = jax.grad(lambda first, count: loops.repeat(count, MOST, turn, start(first))[1].sum())
    # The loop is affine in its first value.
    wanted = [(in_python(count, 2.0)[1] - in_python(count, 1.0)[1]).sum() for count in COUNTS]
    np.testing.assert_allclose(jax.jit(jax.vmap(slope, (None, 0)))(1.0, COUNTS), wanted, rtol=1e-5)
