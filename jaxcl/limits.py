"""Refuses work that cannot fit in memory, before any of it is done."""

import sys
from pathlib import Path

import psutil

from jaxcl.errors import InputError

# Where Linux states a container's limit, under versions 2 and 1 of its control groups.
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> int:
    """The most bytes that this process may hold: the machine's, its container's or its own."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    stated = (path.read_text().strip() for path in map(Path, CONTAINER_LIMITS) if path.is_file())
    limits += [int(text) for text in stated if text.isdecimal()]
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
