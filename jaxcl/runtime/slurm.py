"""Which GPUs are a SLURM task's own. JAX assumes one each, with all of the node's in view."""

import re
from collections.abc import Mapping

# As in `gres/gpu:2` and `cpu=4,gres/gpu:h100=2`. Older releases write `gres:gpu:2`.
GPUS_IN_TRES = re.compile(r"gres[/:]gpu(?::[^,:=]+)?[:=](\d+)(?:,|$)")


def local_devices(environment: Mapping[str, str]) -> list[int] | None:
    """This task's share of the GPUs that it sees, as their places among those. `None` if none."""
    visible = len([name for name in environment.get("CUDA_VISIBLE_DEVICES", "").split(",") if name])
    if not visible:
        return None
    tasks, own = _tasks_on_this_node(environment), int(environment["SLURM_LOCALID"])
    if _is_bound(environment, visible, tasks):
        return list(range(visible))
    return list(range(own * visible // tasks, (own + 1) * visible // tasks))


def _is_bound(environment: Mapping[str, str], visible: int, tasks: int) -> bool:
    """Whether the task sees only its own GPUs."""
    each = GPUS_IN_TRES.findall(environment.get("SLURM_TRES_PER_TASK", ""))
    each.append(environment.get("SLURM_GPUS_PER_TASK", "").split(":")[-1])
    on_node = environment.get("SLURM_GPUS_ON_NODE", "")
    has_room_for_all = on_node.isdecimal() and visible * tasks <= int(on_node)
    return visible < tasks or str(visible) in each or has_room_for_all


def _tasks_on_this_node(environment: Mapping[str, str]) -> int:
    """`4(x2),3` stands for two nodes with four tasks, and then one with three."""
    counts = []
    for entry in environment["SLURM_STEP_TASKS_PER_NODE"].split(","):
        tasks, _, nodes = entry.removesuffix(")").partition("(x")
        counts += [int(tasks)] * int(nodes or 1)
    return counts[int(environment["SLURM_NODEID"])]
