"""Tells one experiment's code from another's by the program that JAX traces from it."""

import functools
import hashlib
import sys
from importlib import resources
from pathlib import Path

import jax
import numpy as np

from jaxcl.engine.experiment import traceable
from jaxcl.engine.identity import DIGITS, data_digest
from jaxcl.engine.programs import init_program, trace_name
from jaxcl.engine.results import Run
from jaxcl.engine.task_scan import draw_of, draw_task
from jaxcl.engine.task_step import seed_key, step
from jaxcl.runtime.jaxpr_digests import digest_of, jaxpr_digest
from jaxcl.runtime.kept_traces import remembered
from jaxcl.store.configurations import PACKAGES
from jaxcl.types import Hyper, Key, Needs, Tree

TRACING_LIBRARIES = (*PACKAGES, "equinox", "numpyro")
TRACING_OPTIONS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)


def traced_identity(run: Run) -> dict[str, str]:
    """A digest of all that a fresh run will compute, and one of all else that shapes its trace.

    Two `digest`s that differ show an edit only where `traced_with` is the same.
    """
    experiment, learner = run.experiment, run.experiment.learner
    tests_latest = experiment.matrix or experiment.scoring.sealed
    stream, contents = experiment.stream, experiment.outline.contents
    arrays = stream.arrays(Needs([seed_key(0)], [0]))

    draw, scoring = draw_of(stream), experiment.scoring
    init = init_program(learner, experiment.spec, experiment.outline.truth)

    def one_task(key: Key, hyper: Hyper, number: jax.Array, arrays: Tree, pretrained: Tree) -> Tree:
        task, ids = draw_task(draw, key, number, arrays)
        carry = init(key, hyper, pretrained)
        after = step(key, learner, hyper, scoring, carry, task)
        if not tests_latest:
            return after, ids
        x = jax.tree.map(lambda leaf: leaf[:1], task.sample.x)
        return after, ids, learner.predict_latest(after[0].state, task.info, x)

    given = run.key, traceable(run.hyper), np.int32(0), arrays, experiment.pretrained
    name = trace_name(one_task, given, learner, draw, arrays)
    program = remembered(name, lambda: jaxpr_digest(jax.make_jaxpr(one_task)(*given)))
    # No trace shows the values of its arguments.
    untraced = contents() if contents else arrays, learner.options()
    surroundings = (
        _own_source(),
        [getattr(sys.modules.get(name), "__version__", None) for name in TRACING_LIBRARIES],
        [jax.config.values[name] for name in TRACING_OPTIONS],
        (jax.default_backend(), jax.device_count(), str(jax.sharding.get_abstract_mesh())),
        # Data on disk comes in arrays of other shapes than the same data in memory.
        [np.shape(leaf) for leaf in jax.tree.leaves(arrays) if stream.fingerprint],
    )
    return {
        "digest": digest_of([program, data_digest(untraced)])[:DIGITS],
        "traced_with": digest_of(surroundings)[:DIGITS],
    }


@functools.cache
def _own_source() -> str:
    """Our own code is in the trace too, and may change while the version does not."""
    files = sorted(Path(str(resources.files("jaxcl"))).rglob("*.py"))
    return digest_of(hashlib.sha256(file.read_bytes()).digest() for file in files)
