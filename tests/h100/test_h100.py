"""What `sweep` runs, as XLA compiles it for an H100: `JAX_PLATFORMS=cpu pytest -m h100`."""

import functools
import importlib.util
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.interpreters import mlir

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.learners import loops
from jaxcl.models import native_convolution
from tests.encoders import ON_A_BACKBONE, learner_named
from tests.h100 import hlo
from tests.h100.sweeps import swept

has_plugin = any(importlib.util.find_spec(f"jax_cuda{number}_plugin") for number in (12, 13))
pytestmark = [
    pytest.mark.h100,
    pytest.mark.slow,
    pytest.mark.skipif(not has_plugin, reason="needs JAX's CUDA plugin"),
]

SIDE, KERNEL_SIDE = 28, 5
SLOTS = 3001
"""A prime, so that no other array has a multiple of a buffer's size."""
BUFFER = SLOTS * SIDE**2
# How many loops ask the host for their count, since spare turns would cost more than asking.
ASKING = {
    # Once an epoch, whether there is anything to train on.
    **dict.fromkeys(["gdumb", "icarl", "joint", "vcl"], 1),
    # Once a task, whether the factorisation must be tried again.
    "ranpac": 1,
}


@pytest.fixture(scope="module", autouse=True)
def fresh_traces():
    """A trace that JAX has kept may hold the choices of another host."""
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return functools.partial(swept, tmp_path_factory.mktemp("h100") / "kernels")


@functools.cache
def classes(**roles):
    """Its tasks differ in size, and so do a task's seeds."""
    x = np.random.default_rng(0).integers(0, 256, (2500, SIDE, SIDE), np.uint8)
    images = jaxcl.data.from_arrays(x, x[:, 0, :10].argmax(1))
    return streams.classes(images, 5, class_order="seed", **roles)


def faults_of(program):
    found = {
        "transfers": hlo.host_transfers(program.instructions),
        "asking": hlo.dynamic_control(program.instructions),
        "rewrites": hlo.rewrites(program.instructions, BUFFER),
        "convolutions": hlo.slow_convolutions(program.instructions, KERNEL_SIDE),
        "memory": [(program.needed, program.estimate)] * (program.needed > program.estimate),
    }
    return {name: each for name, each in found.items() if each}


@pytest.mark.parametrize("name", learners.LEARNERS)
def test_every_learner(compiled, name):
    has_buffer = "buffer_size" in inspect.signature(learners.LEARNERS[name]).parameters
    options = {"buffer_size": SLOTS} if has_buffer else {}
    program = compiled(classes(), learner_named(name, models.cnn(), **options))
    faults = faults_of(program)
    asking = faults.pop("asking", [])
    assert not faults
    assert len(asking) == ASKING.get(name, 0), asking
    assert hlo.cudnn_calls(program.instructions) or name in ON_A_BACKBONE
    assert not has_buffer or any(2 * BUFFER in each.sizes for each in program.instructions)


def test_learning_online(compiled):
    learner = learners.replay(models.mlp([8]), buffer_size=SLOTS, every_step=True, batch_size=10)
    assert not faults_of(compiled(classes(protocol="online"), learner))


def test_a_users_own_convolution_scored_in_blocks(compiled):
    def apply(kernel, x):
        return jnp.tanh(lax.conv(x[:, None], kernel, (2, 2), "SAME")).mean((2, 3))

    model = models.from_functions(lambda key, x: jax.random.normal(key, (10, 1, 3, 3)), apply)
    program = compiled(classes(protocol="self"), learners.sgd(model))
    assert not faults_of(program)
    assert any("BackwardFilter" in call.rest for call in hlo.cudnn_calls(program.instructions))


@pytest.fixture(scope="module")
def planted(compiled):
    """The faults of `der`, with one planted for each check."""

    def augment(key, x):
        x = jax.pure_callback(np.negative, jax.typeof(x), x, vmap_method="expand_dims")
        pairs = jnp.sort(x.reshape(len(x), 1, -1) * x.reshape(len(x), -1, 1))
        return pairs[..., SIDE].reshape(x.shape)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            loops, "_in_stretches", lambda count, _, *loop: lax.fori_loop(0, count, *loop)
        )
        # A callback is lowered with the help of a backend, and only the host has one.
        patch.setattr(mlir.ModuleContext, "get_backend", lambda *_, **__: jax.devices()[0].client)
        patch.setattr(loops, "_writes", lambda _, pairs: [None] * len(pairs))
        patch.setattr(native_convolution, "_in_halves", lambda plain, *both: plain(*both))
        learner = learners.der(models.cnn(), buffer_size=SLOTS, augment=augment)
        return faults_of(compiled(classes(), learner))


@pytest.mark.parametrize("check", ["transfers", "asking", "rewrites", "convolutions", "memory"])
def test_a_planted_fault_is_found(planted, check):
    assert planted.get(check)
