"""How the processes of one job learn each other's values, so that all take the same decisions."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def in_every_process(value: float) -> np.ndarray:
    """Every process's `value`, some perhaps twice, and rounded to float32. All of them must ask."""
    if jax.process_count() == 1:
        return np.array([value])
    spread, gather = _across_devices()
    own = np.full(1, value, np.float32)
    values = jax.make_array_from_callback((jax.device_count(),), spread, lambda _: own)
    return np.asarray(gather(values).addressable_data(0))


@functools.cache
def _across_devices() -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    """JAX's `process_allgather` fails unless every process has as many devices."""
    mesh = Mesh(np.array(jax.devices()), ("devices",))
    gather = jax.jit(lambda values: values, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("devices")), gather
