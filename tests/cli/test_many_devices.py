"""Seeds over several devices and several processes give the ledgers of a single one."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from jaxcl import read_ledger
from jaxcl.engine import placement
from tests.pages import ROOT

pytestmark = pytest.mark.slow

SEEDS = 5


@pytest.fixture(scope="module")
def start(digits_folder):
    def start(out, *words, devices=1, **environment):
        options = f"split --tasks 3 --seeds {SEEDS} --model linear --protocol self --json".split()
        options += ["--predictor", "drawn"]
        command = [sys.executable, "-m", "jaxcl", "run", *options, "--data", digits_folder]
        environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        if "JAXCL_CACHE" in environment:  # JAX's own variable would come before it.
            environment["JAX_COMPILATION_CACHE_DIR"] = None
        return subprocess.Popen(
            [*map(str, [*command, "--out", out, *words])],
            env={name: text for name, text in (os.environ | environment).items() if text},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def finish(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out


@pytest.fixture(scope="module")
def alone(start, tmp_path_factory):
    folder, cache = tmp_path_factory.mktemp("alone"), tmp_path_factory.mktemp("cache")
    finish(start(folder, "--runs-at-once", 1, JAXCL_CACHE=str(cache)))
    assert any((cache / "programs").iterdir())
    return folder


def assert_same_ledgers(folder, other):
    for seed in range(SEEDS):
        ours, theirs = (read_ledger(place / f"ledger-seed{seed}.csv") for place in (folder, other))
        assert ours.empirical_risk.tolist() == theirs.empirical_risk.tolist()
        np.testing.assert_allclose(ours.column("log_ratio"), theirs.column("log_ratio"), atol=1e-3)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def test_five_seeds_on_three_devices(start, alone, tmp_path):
    finish(start(tmp_path, devices=3))
    assert (tmp_path / "config.json").read_text().count('"cpu"') == 3
    assert_same_ledgers(tmp_path, alone)


@pytest.mark.parametrize("slurm", [False, True])
def test_five_seeds_in_two_processes_of_which_one_writes(start, alone, tmp_path, slurm):
    address = free_address()

    def process(number):
        words = ["--coordinator", address, "--runs-at-once", 1, "--deterministic"]
        if not slurm:
            return start(tmp_path / str(number), *words, "--processes", 2, "--process-id", number)
        step = {"JOB_ID": "1", "STEP_NODELIST": "localhost", "NTASKS": "2", "LOCALID": "0"}
        step |= {"NODEID": str(number), "STEP_TASKS_PER_NODE": "1(x2)"}
        environment = {f"SLURM_{k}": v for k, v in (step | {"PROCID": str(number)}).items()}
        return start(tmp_path / str(number), *words, "--slurm", **environment)

    first, second = map(finish, [process(0), process(1)])
    assert first.startswith("{")
    assert not second
    assert not (tmp_path / "1").exists()
    assert_same_ledgers(tmp_path / "0", alone)


@pytest.mark.parametrize("present", [[1], [0, 1]])
def test_a_peer_that_never_joins_ends_the_others_with_one_message(start, tmp_path, present):
    words = "--coordinator", free_address(), "--processes", 3, "--join-timeout", 3, "--process-id"
    for process in [start(tmp_path / str(number), *words, number) for number in present]:
        out, err = process.communicate(timeout=300)
        assert (process.returncode, out) == (3, ""), err
        assert err.splitlines()[-1].startswith("jaxcl: error: not every process joined within 3 s")


TOO_LARGE_FOR_EACH_DEVICE = """
import jax, numpy as np, pytest
from jaxcl import InputError
from jaxcl.engine import placement
from tests.engine.test_memory import small_state_large_activations as function

placement.device_limit = lambda: 12 * 2**20
owns = list(np.arange(1, 33, dtype=np.float32))
with pytest.raises(InputError, match="would take"):
    placement.Placed(function, placement.Layout(16, 2))(owns, ())
split = placement.Placed(function, placement.Layout(16, 2, may_split=True))(owns, ())
np.testing.assert_allclose(split, [function(own, ()) for own in owns], rtol=1e-5)
"""


def test_the_compiler_is_asked_about_a_sharded_program_too():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-c", TOO_LARGE_FOR_EACH_DEVICE]
    finish(subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True))


@pytest.mark.parametrize(
    ("runs", "state_bytes", "task_bytes", "override", "per_device", "threads"),
    [
        (32, 10**4, 10**5, None, 16, 2),
        (32, 10**7, 10**5, None, 1, 2),
        (32, 10**4, 10**9, None, 1, 1),
        (5, 10**7, 10**5, 4, 3, 2),
        (5, 10**7, 10**5, 5, 5, 1),
    ],
)
def test_only_small_runs_are_batched_on_two_cores(
    monkeypatch, runs, state_bytes, task_bytes, override, per_device, threads
):
    if placement.jax.default_backend() != "cpu" or placement.jax.device_count() > 1:
        pytest.skip("needs one CPU device")
    monkeypatch.setattr(placement, "count_cores", lambda: 2)
    chosen = placement.choose_layout(runs, state_bytes, task_bytes, override)
    assert chosen == ((per_device, 1, override is None and per_device > 1), threads)


ON_TWO_DEVICES = """
import jax
import numpy as np
import jaxcl
from jaxcl import learners, models, streams

assert jax.device_count() == 2
x = np.random.default_rng(0).normal(size=(1400, 4, 4))
data = [jaxcl.data.from_arrays(half, half[:, 1, 1] > 0) for half in np.split(x, 2)]
learner = learners.sgd(models.linear(), learning_rate=0.1)
for stream in streams.rotated(data[0], 2, scope="seen"), streams.from_tasks(data, scope="seen"):
    spread, alone = jaxcl.sweep(stream, learner, 2)[1], jaxcl.run(stream, learner, 1)
    assert spread.ledger.empirical_risk.tolist() == alone.ledger.empirical_risk.tolist()

x = np.random.default_rng(0).normal(size=(400, 4))
data = jaxcl.data.from_arrays(x, x.argmax(1))
for stream, learner, anytime in [
    (streams.blurry(data, 2), learners.compose(models.linear(), learners.parts.own_classes()), 2),
    (streams.classes(data, class_order="seed"), learners.icarl(models.linear(), buffer_size=8), 1),
]:
    spread = jaxcl.sweep(stream, learner, 2, anytime=anytime)[1]
    alone = jaxcl.run(stream, learner, 1, anytime=anytime)
    np.testing.assert_allclose(spread.anytime_auc, alone.anytime_auc)

x = np.random.default_rng(0).normal(size=(200, 3))
stream = streams.split(jaxcl.data.from_arrays(x, x[:, 0] > 0), 2, protocol="self")
# Those with generators, buffers or loops of their own. The others share der's.
for name in ("der", "vcl", "align", "bayes_head", "ranpac", "continual_backprop"):
    learner = learners.LEARNERS[name](models.linear())
    scoring = {"predictor": "blocks" if name == "der" else "drawn"}
    spread = jaxcl.sweep(stream, learner, 2, **scoring)[1]
    alone = jaxcl.run(stream, learner, seed=1, **scoring)
    for metric in ("train_loss", "kl"):
        ours, theirs = spread.metrics[metric], alone.metrics[metric]
        np.testing.assert_allclose(ours, theirs, rtol=1e-2, err_msg=name)
"""


def test_other_streams_and_learners_on_two_devices():
    """In one process, since each takes seconds to start."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], env=environment, check=True, timeout=900)
