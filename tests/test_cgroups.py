"""A container's or a job's memory limit, from files laid out as Linux lays them out."""

import jax
import pytest

from jaxcl import InputError, cgroups, limits
from jaxcl.engine.memory import device_limit

MIB = 2**20
V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw"
NO_LIMIT_IN_V1 = 9223372036854771712


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    def set_up(groups, mounts, stated):
        (tmp_path / "cgroup").write_text("".join(f"{line}\n" for line in groups))
        lines = ["22 1 8:1 / / rw shared:1 - ext4 /dev/caf\xe9 rw"]
        lines += [f"36 27 0:32 {root} {tmp_path / at} rw - {kind}" for at, root, kind in mounts]
        (tmp_path / "mountinfo").write_text("".join(f"{line}\n" for line in lines), "latin-1")
        for name, limit in stated.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{limit}\n")

    monkeypatch.setattr(cgroups, "OWN_PROCESS", tmp_path)
    return set_up


LAYOUTS = {
    "a container in v2": (["0::/"], [("fs", "/", V2)], {"fs/memory.max": MIB}),
    "a SLURM job in v2": (
        ["0::/slurm/job_1/step_0/task_0"],
        [("fs", "/", V2)],
        {
            "fs/slurm/memory.max": 3 * MIB,
            "fs/slurm/job_1/memory.max": MIB,
            "fs/slurm/job_1/step_0/memory.max": 2 * MIB,
            "fs/slurm/job_1/step_0/task_0/memory.max": "max",
            "fs/slurm/job_2/memory.max": 1,
        },
    ),
    "a SLURM job in v1, beside v2": (
        ["5:cpu,cpuacct:/other", "4:memory:/slurm/job:1/task_0", "1:name=systemd:/other", "0::/"],
        [("memory", "/", V1), ("unified", "/", V2)],
        {
            "memory/memory.limit_in_bytes": NO_LIMIT_IN_V1,
            "memory/slurm/job:1/memory.limit_in_bytes": MIB,
            "memory/slurm/job:1/task_0/memory.limit_in_bytes": NO_LIMIT_IN_V1,
            "memory/other/memory.limit_in_bytes": 1,
        },
    ),
    "a container in v1": (
        ["4:memory:/docker/a"],
        [("memory", "/docker/a", V1), ("neighbour", "/docker/b", V1)],
        {"memory/memory.limit_in_bytes": MIB, "neighbour/memory.limit_in_bytes": 1},
    ),
    "a group inside a container": (
        ["4:cpu,memory:/docker/a/inner"],
        [("memory", "/docker/a", V1)],
        {"memory/memory.limit_in_bytes": 2 * MIB, "memory/inner/memory.limit_in_bytes": MIB},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_least_limit_above_the_process_counts(set_up, layout):
    set_up(*LAYOUTS[layout])
    assert limits.memory_limit() == MIB
    with pytest.raises(InputError, match="memory limit"):
        limits.require_fits(MIB + 1, "this", "")


def test_without_groups_or_limits_the_machines_counts(set_up):
    machine = limits.memory_limit()
    set_up(["0::/job"], [("fs", "/", V2)], {"fs/job/memory.max": "max"})
    assert limits.memory_limit() == machine > MIB


def test_a_guess_at_a_cpus_memory_stays_within_the_limit(set_up):
    if jax.default_backend() != "cpu":
        pytest.skip("other devices state their memory")
    set_up(*LAYOUTS["a container in v2"])
    assert [device_limit(guess) for guess in (None, 2 * MIB, 1000)] == [MIB, MIB, 1000]
