"""The memory limits of Linux's control groups, which containers and SLURM set."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

OWN_PROCESS = Path("/proc/self")
LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}


def memory_limits() -> list[int]:
    """In bytes: those of this process's group, and of each group above it that it can see."""
    return [int(text) for path in _limit_files() for text in _lines(path) if text.isdecimal()]


def _limit_files() -> Iterator[Path]:
    groups = {}
    for line in _lines(OWN_PROCESS / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(OWN_PROCESS / "mountinfo"):
        mount, _, system = line.partition(" - ")
        # A container's mount may show only the part of the tree under `root`.
        (root, top), kind = mount.split(" ")[3:5], system.split(" ")[0]
        if kind in groups and groups[kind].is_relative_to(root):
            inner = groups[kind].relative_to(root)
            yield from (Path(top, group, LIMIT_FILES[kind]) for group in (inner, *inner.parents))


def _lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).split("\n")[:-1]
    except OSError:
        return []
