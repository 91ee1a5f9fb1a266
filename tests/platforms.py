"""Runs a GPU's branches on whatever device there is."""

import contextlib

import jax
import pytest


@contextlib.contextmanager
def other_branches():
    """It holds for what is traced anew inside it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.lax, "platform_dependent", lambda *given, cpu, default: default(*given))
        yield
