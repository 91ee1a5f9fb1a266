"""Writes a sweep over seeds to a file, and runs it again in a process that has only JAX."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxcl
from jaxcl import learners, models, streams

stream = streams.permuted(jaxcl.data.load(), tasks=3)
program = jaxcl.program(stream, learners.ewc(models.linear(), learning_rate=0.01))
sweep = jax.jit(jax.vmap(lambda seed: program(program.hyper, seed).certificate))

# The file holds the data, the training and the bound. The seeds stay an argument.
exported = jax.export.export(sweep)(jax.ShapeDtypeStruct((4,), jnp.int32))
Path("sweep.jax").write_bytes(exported.serialize())

READER = """
import jax
sweep = jax.export.deserialize(bytearray(open("sweep.jax", "rb").read()))
print(sweep.call(jax.numpy.arange(4)).tolist())
"""
there = json.loads(subprocess.check_output([sys.executable, "-c", READER]))
here = sweep(jnp.arange(4)).tolist()
print(f"Certificates here:      {here}\nand in the new process: {there}")
assert jnp.allclose(jnp.array(here), jnp.array(there), rtol=1e-6)

# To report a certificate, finish its trace on the host, which rounds it up in float64.
print(program.finish(program(program.hyper, 0)).certificate)
