"""Refuses work that cannot fit in memory, and explains it if some runs out all the same."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from jaxcl import cgroups
from jaxcl.errors import InputError, RunError

# XLA has no class for it, and its status depends on where the allocation failed.
EXHAUSTED = re.compile(r"[A-Z_]+: .*((?i:out.of.memory)|Failed to allocate)", re.DOTALL)


class OutOfMemoryError(RunError):
    """A device ran out of memory."""


def memory_limit() -> int:
    """The most bytes that this process may hold: the machine's, its container's or its own."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total, *cgroups.memory_limits()]
    if sys.platform == "linux":
        limits += [
            psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)
        ]
    return min(limit for limit in limits if limit > 0)


def require_fits(needed_bytes: float, what: str, remedy: str, limit: int | None = None) -> None:
    """Refuses `what` if it needs more than `limit`, which is by default this process's."""
    limit = memory_limit() if limit is None else limit
    if needed_bytes > limit:
        raise InputError(
            f"{what} would take at least {needed_bytes / 2**30:,.1f} GiB, and the memory limit "
            f"here is {limit / 2**30:,.1f} GiB. {remedy}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, OutOfMemoryError) or bool(EXHAUSTED.match(str(error)))


def out_of_memory_message(remedy: str) -> str:
    return (
        f"the device ran out of memory. {remedy} If programs share a GPU, set "
        "XLA_PYTHON_CLIENT_PREALLOCATE=false for each."
    )


@contextmanager
def if_memory_runs_out(remedy: str) -> Iterator[None]:
    """Puts `remedy` in place of XLA's error, which stays as the cause."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemoryError(out_of_memory_message(remedy)) from error
