"""What JAX is told about the other processes. Nothing here connects to any."""

import os
import socket

import jax
import pytest

from jaxcl.cli import cluster

MANUAL = "--processes 2 --process-id 1 --coordinator"


@pytest.fixture
def told(monkeypatch, run_flags):
    def told(words):
        given = {}
        monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: given.update(named))
        cluster.set_up_jax(run_flags(*words.split()))
        return given

    monkeypatch.setattr(cluster, "add_xla_flags", lambda *_: None)
    monkeypatch.setattr(cluster, "_keep_standard_output_for_python", lambda: None)
    return told


@pytest.fixture
def in_a_step(monkeypatch):
    """The second of two tasks on a node with four GPUs."""
    step = {"PROCID": 1, "LOCALID": 1, "NODEID": 0, "STEP_NODELIST": "a", "STEP_TASKS_PER_NODE": 2}
    variables = {f"SLURM_{name}": str(value) for name, value in step.items()}
    monkeypatch.setattr(os, "environ", {**variables, "CUDA_VISIBLE_DEVICES": "0,1,2,3"})


@pytest.mark.parametrize(
    ("words", "bound"),
    [
        ("public.invalid:1234", "[::]:1234"),
        ("127.0.0.1:1234", "127.0.0.1:1234"),
        ("public.invalid:1234 --bind private.invalid:99", "private.invalid:99"),
    ],
)
def test_process_0_listens_at_an_address_of_its_own(told, words, bound):
    assert told(f"{MANUAL} {words}")["coordinator_bind_address"] == bound


@pytest.mark.parametrize(
    ("words", "devices"),
    [
        ("--slurm", [2, 3]),
        ("--slurm --local-devices 1", (1,)),
        (f"{MANUAL} localhost:1234", None),
        (f"{MANUAL} localhost:1234 --local-devices 0,2", (0, 2)),
    ],
)
def test_local_devices(told, in_a_step, words, devices):
    assert told(words)["local_device_ids"] == devices


def test_a_port_in_use_is_refused(jaxcl_command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        words = "--coordinator", address, "--processes", 2, "--process-id", 0
        status, _, err = jaxcl_command("run", *words)
    assert status == 2 and f"cannot listen at {address}" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--local-devices 0", "--local-devices is for several processes"),
        ("--processes 2", "together"),
        (f"{MANUAL} localhost", "--coordinator HOST:PORT, with a port"),
        (f"{MANUAL} localhost:1234 --bind localhost:65536", "--bind HOST:PORT"),
        (f"{MANUAL} localhost:1234 --join-timeout 0", "--join-timeout must be"),
        (f"{MANUAL} localhost:1234 --local-devices 0,-1", "--local-devices must be a whole number"),
    ],
)
def test_bad_flags(jaxcl_command, words, message):
    status, _, err = jaxcl_command("run", *words.split())
    assert status == 2 and message in err


@pytest.mark.parametrize(
    ("backend", "is_deterministic", "warns"),
    [("gpu", False, True), ("gpu", True, False), ("cpu", False, False)],
)
def test_only_an_inexact_resumption_warns(monkeypatch, capsys, backend, is_deterministic, warns):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setenv("XLA_FLAGS", " ".join(cluster.DETERMINISTIC * is_deterministic))
    cluster.warn_if_resuming_is_inexact()
    assert ("--deterministic" in capsys.readouterr().err) == warns
