import pytest

from jaxcl.runtime.slurm import local_devices


@pytest.mark.parametrize(
    ("tasks_per_node", "node", "visible", "gpus_per_task", "shares"),
    [
        pytest.param("4(x2)", 1, "0,1,2,3", "", [[0], [1], [2], [3]], id="a task for each GPU"),
        pytest.param("1(x2)", 1, "0,1,2,3", "", [[0, 1, 2, 3]], id="a task for each node"),
        pytest.param("2", 0, "4,5,6,7", "", [[0, 1], [2, 3]], id="two GPUs each"),
        pytest.param("4(x2),2", 2, "0,1,2", "", [[0], [1, 2]], id="uneven"),
        pytest.param("2", 0, "3", "", [[0], [0]], id="bound to one"),
        pytest.param("2", 0, "0,1", "h100:2", [[0, 1], [0, 1]], id="bound to two"),
        pytest.param("2", 0, "0,1", "1", [[0], [1]], id="one each, and not bound"),
        pytest.param("2", 0, "", "", [None, None], id="no GPU"),
    ],
)
def test_each_task_takes_its_share(tasks_per_node, node, visible, gpus_per_task, shares):
    step = {
        "SLURM_STEP_TASKS_PER_NODE": tasks_per_node,
        "SLURM_NODEID": str(node),
        "SLURM_GPUS_PER_TASK": gpus_per_task,
        "CUDA_VISIBLE_DEVICES": visible,
    }
    found = [local_devices(step | {"SLURM_LOCALID": str(task)}) for task in range(len(shares))]
    assert found == shares


@pytest.mark.parametrize(
    ("variables", "share"),
    [
        pytest.param({"GPUS_ON_NODE": "4"}, [2, 3], id="--gpus-per-node=4"),
        pytest.param({"GPUS_ON_NODE": "8"}, [0, 1, 2, 3], id="--gpus-per-node=8 --gpu-bind"),
        pytest.param({"GPUS_ON_NODE": "4", "GPUS_PER_TASK": "2"}, [2, 3], id="--gpu-bind=none"),
        pytest.param({"TRES_PER_TASK": "gres/gpu:4"}, [0, 1, 2, 3], id="--tres-per-task"),
        pytest.param({"TRES_PER_TASK": "gres/gpu:h100=4,cpu=2"}, [0, 1, 2, 3], id="with a type"),
        pytest.param({"TRES_PER_TASK": "cpu=4,gres/gpu=2"}, [2, 3], id="four cores"),
    ],
)
def test_the_second_of_two_tasks_that_sees_four_gpus(variables, share):
    step = {"STEP_TASKS_PER_NODE": "2", "NODEID": "0", "LOCALID": "1"} | variables
    named = {f"SLURM_{name}": value for name, value in step.items()}
    assert local_devices(named | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}) == share
