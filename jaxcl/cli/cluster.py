"""JAX's set-up for `run` and `compare`: devices, and several machines."""

import os
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from jaxcl.cli.failures import RUN_FAILED
from jaxcl.cli.terminal import warn
from jaxcl.errors import InputError, RunError, require_count
from jaxcl.options import declared, picked
from jaxcl.runtime import slurm
from jaxcl.runtime.compilation_cache import use_compilation_cache
from jaxcl.runtime.xla_flags import DETERMINISTIC, add_xla_flags, has_xla_flags

LONGEST_JOIN_SECONDS = 7 * 24 * 3600
# JAX aborts the process at its own timeout, so that must come after ours.
GRACE_SECONDS = 30
LOOPBACK, EVERY_INTERFACE = ("localhost", "127.0.0.1", "[::1]"), "[::]"
STEP_VARIABLES = ("SLURM_PROCID", "SLURM_STEP_NODELIST")


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """The processes that share a run's seeds, and their devices."""

    deterministic: bool = False
    """Makes a GPU repeat its results, so that resuming is exact."""
    slurm: bool = False
    """Shares the seeds among the SLURM job's processes."""
    coordinator: str | None = None
    """Without SLURM: the address of process 0, as HOST:PORT."""
    processes: int | None = None
    """How many there are."""
    process_id: int | None = None
    """This one's number, from 0."""
    local_devices: Sequence[int] | None = None
    """This process's GPUs. By default, its share under SLURM, and otherwise all."""
    bind: str | None = None
    """Where process 0 listens, as HOST:PORT. By default, that port on every interface."""
    join_timeout: int = 300
    """How many seconds to wait for the other processes."""

    def __post_init__(self) -> None:
        if self.slurm and not os.environ.keys() >= set(STEP_VARIABLES):
            raise InputError("--slurm works inside a job step: start the command with srun.")
        is_numbered = self.process_id is not None and 0 <= self.process_id < (self.processes or 0)
        if self.has_others and not (self.slurm or (is_numbered and self.coordinator is not None)):
            raise InputError(
                "give --coordinator HOST:PORT, --processes N and --process-id from 0 to N − 1 "
                "together."
            )
        for name, address in {"coordinator": self.coordinator, "bind": self.bind}.items():
            host, _, port = (address or "").rpartition(":")
            if address is not None and not (host and port.isdecimal() and 0 < float(port) < 2**16):
                raise InputError(
                    f"give --{name} HOST:PORT, with a port up to 65535, not {address!r}."
                )
        for device in self.local_devices or ():
            require_count("each of --local-devices", device, minimum=0)
        require_count("join_timeout", self.join_timeout, maximum=LONGEST_JOIN_SECONDS)

    @property
    def has_others(self) -> bool:
        return self.slurm or (self.coordinator, self.processes, self.process_id) != (None,) * 3


def set_up_jax(flags: Mapping[str, Any]) -> bool:
    """Connects to the other processes, if any. Returns whether this one writes the results."""
    cluster = Cluster(**picked(flags, declared(Cluster)))
    if cluster.deterministic:
        add_xla_flags("--deterministic", *DETERMINISTIC)
    use_compilation_cache()
    if cluster.has_others:
        _join(cluster)
        return jax.process_index() == 0
    if strays := picked(flags, ("local_devices", "bind", "join_timeout")):
        raise InputError(
            f"`{min(strays)}` is for several processes: give --slurm or --coordinator."
        )
    return True


def warn_if_resuming_is_inexact() -> None:
    if jax.default_backend() == "gpu" and not has_xla_flags(*DETERMINISTIC):
        text = "on a GPU, only --deterministic resumes to the ledger of an unbroken run."
        warn([f"{text} The certificate holds either way."])


def _join(cluster: Cluster) -> None:
    address, seconds = cluster.coordinator, cluster.join_timeout
    devices, bind = cluster.local_devices, _bind_address(cluster)
    if devices is None and cluster.slurm and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        devices = slurm.local_devices(os.environ)
    number = os.environ["SLURM_PROCID"] if cluster.process_id is None else cluster.process_id
    if bind is not None and int(number) == 0:
        _require_free(bind)
    # If they shared the tuning of kernels, they would wait for one that has the program cached.
    add_xla_flags("joining other processes", "--xla_gpu_shard_autotuning=false")
    # Its handler would replace ours, and only takes note of a SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    _keep_standard_output_for_python()
    watch = threading.Timer(seconds, _give_up, [seconds, address])
    watch.start()
    try:
        # Never "auto", which would probe for cloud clusters.
        jax.distributed.initialize(
            address,
            cluster.processes,
            cluster.process_id,
            local_device_ids=devices,
            cluster_detection_method="slurm" if cluster.slurm else "deactivate",
            coordinator_bind_address=bind,
            initialization_timeout=seconds + GRACE_SECONDS,
        )
    except RuntimeError as error:
        raise RunError(f"could not join the other processes: {error}") from None
    finally:
        watch.cancel()


def _bind_address(cluster: Cluster) -> str | None:
    if cluster.bind is not None or cluster.coordinator is None:
        return cluster.bind
    # Behind NAT, the address at which the others reach process 0 is none of its own.
    host, _, port = cluster.coordinator.rpartition(":")
    return f"{host if host in LOOPBACK else EVERY_INTERFACE}:{port}"


def _require_free(address: str) -> None:
    """JAX crashes if it cannot listen there."""
    host, _, port = address.rpartition(":")
    host = "" if host == EVERY_INTERFACE else host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, int(port)), family=family).close()
    except OSError as error:
        raise InputError(
            f"process 0 cannot listen at {address}: {error.strerror}. Choose another port, or give "
            "--bind an address of this machine."
        ) from None


def _give_up(seconds: int, address: str | None) -> None:
    """Ends the process, since nothing can interrupt JAX's wait."""
    print(
        f"jaxcl: error: not every process joined within {seconds} s. Check that all have started, "
        f"and can reach process 0{f' at {address}' if address else ''}. --join-timeout waits "
        "longer.",
        file=sys.stderr,
        flush=True,
    )
    os._exit(RUN_FAILED)


def _keep_standard_output_for_python() -> None:
    """Gloo logs its connections to standard output, where they would spoil the JSON."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", 1, sys.stdout.encoding, sys.stdout.errors)
    os.dup2(2, 1)
