"""What each of the generators in `jaxcl.prng` saves, in seconds of CPU time on one task.

    taskset -c 0 python benchmarks/generators.py

Each row swaps one of them for JAX's own. Use no compilation cache.
"""

import contextlib
import time
from unittest import mock

import jax
import numpy as np
import optax

from jaxcl import learners, models, prng
from jaxcl.types import Batch, Spec, TaskInfo

ROUNDS = 5
SPEC, INFO = Spec((784,), 10), TaskInfo(np.int32(0), np.int32(0), np.ones(10, bool))


def plain_noise(key, draws, like):
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((draws, *leaf.shape), leaf.dtype), like)
    return optax.tree.random_like(prng.unrolled(key), shapes)


SWAPS = {
    "nothing": contextlib.nullcontext(),
    "unrolled keys": mock.patch.object(prng, "unrolled", lambda key: key),
    "the inverse of erf": mock.patch.object(
        prng, "_as_normal", lambda x: 2**0.5 * jax.lax.erf_inv(x)
    ),
    "all of normal_noise": mock.patch.object(prng, "normal_noise", plain_noise),
}
DER = learners.der(models.mlp([100, 100]), buffer_size=500, batch_size=10, optimizer=optax.sgd)
WORK = [(DER, 4000, list(SWAPS)[:2]), (learners.vi(models.mlp()), 2048, list(SWAPS))]


def seconds(learner, rows):
    """To compile, and to run."""
    random, key = np.random.default_rng(0), jax.random.key(0)
    x, y = random.random((rows, 784), np.float32), random.integers(10, size=rows, dtype=np.int32)
    batch = jax.device_put(Batch(x, y, np.ones(rows, bool)))

    def task(key, batch):
        state = learner.init(key, learner.hyper, SPEC)
        return learner.update(key, learner.hyper, state, INFO, batch)

    jax.clear_caches()
    times = [time.process_time()]
    compiled = jax.jit(task).lower(key, batch).compile()
    for _ in range(ROUNDS):
        times.append(time.process_time())
        jax.block_until_ready(compiled(key, batch))
    compiling, *running = np.diff([*times, time.process_time()])
    return compiling, min(running)


if __name__ == "__main__":
    seconds(learners.sgd(models.linear()), 8)  # The first compilation pays for imports.
    print("| Learner | Swapped for JAX's own | Compiling | Running |\n| --- | --- | --- | --- |")
    for learner, rows, swaps in WORK:
        for name in swaps:
            with SWAPS[name]:
                compiling, running = seconds(learner, rows)
            print(f"| {learner.name} | {name} | {compiling:.1f} | {running:.3f} |", flush=True)
