"""Tells one experiment's code from another's by the program that JAX traces from it."""

import functools
import hashlib
import re
import sys
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxcl.engine.experiment import traceable
from jaxcl.engine.identity import DIGITS, data_digest
from jaxcl.engine.results import Run
from jaxcl.engine.task_scan import draw_of, draw_task
from jaxcl.engine.task_step import seed_key, step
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

    def one_task(key: Key, hyper: Hyper, number: jax.Array, arrays: Tree, pretrained: Tree) -> Tree:
        task, ids = draw_task(draw_of(stream), key, number, arrays)
        carry = experiment.init(key, hyper, pretrained)
        after = step(key, learner, hyper, experiment.scoring, carry, task)
        if not tests_latest:
            return after, ids
        x = jax.tree.map(lambda leaf: leaf[:1], task.sample.x)
        return after, ids, learner.predict_latest(after[0].state, task.info, x)

    given = run.key, traceable(run.hyper), np.int32(0), arrays, experiment.pretrained
    program = jax.make_jaxpr(one_task)(*given)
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
        "digest": _hash([_of_value(program), data_digest(untraced)])[:DIGITS],
        "traced_with": _hash(surroundings)[:DIGITS],
    }


@functools.cache
def _own_source() -> str:
    """Our own code is in the trace too, and may change while the version does not."""
    files = sorted(Path(str(resources.files("jaxcl"))).rglob("*.py"))
    return _hash(file.read_bytes() for file in files)


def _hash(parts: Iterable[Any]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()


def _of_jaxpr(jaxpr: Any, constants: Iterable[Any]) -> str:
    """Each result is known by the operations that lead to it, and not by their names or order."""
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    known = {each: _hash([place, str(each.aval)]) for place, each in enumerate(inputs)}
    known |= dict(zip(jaxpr.constvars, map(_of_value, constants), strict=False))

    def of(atom: Any) -> str:
        return _of_value(np.asarray(atom.val)) if isinstance(atom, Literal) else known[atom]

    for equation in jaxpr.eqns:
        options = {n: _of_value(value) for n, value in equation.params.items() if n != "name"}
        link = _hash([equation.primitive.name, sorted(options.items()), *map(of, equation.invars)])
        known |= {each: f"{link} {place}" for place, each in enumerate(equation.outvars)}
    return _hash(map(of, jaxpr.outvars))


def _of_value(value: Any) -> str:
    if hasattr(value, "eqns"):
        return _of_jaxpr(getattr(value, "jaxpr", value), getattr(value, "consts", ()))
    if isinstance(value, tuple | list):
        return _hash(map(_of_value, value))
    if hasattr(value, "__array__") and not isinstance(value, type):
        return data_digest(value if isinstance(value, jax.Array) else np.asarray(value))
    # A rule for derivatives that was used has left its operations in the program.
    is_function = callable(value) or hasattr(value, "call_wrapped")
    return "" if is_function else re.sub(r"0x[0-9a-f]+", "", repr(value))
