"""A whole experiment under `jit`, and then its audited certificate."""

import jax

import jaxcl
from jaxcl import learners, models, streams

stream = streams.split(jaxcl.data.load(), tasks=5)
program = jaxcl.program(stream, learners.ewc(models.mlp([32]), learning_rate=0.003))


# As an argument, the program brings its data in as arrays, and not as compiled constants.
@jax.jit
def experiment(program, seed):
    return program(program.hyper, program.plan(seed))


trace = experiment(program, 0)
print("Each task's error on its bound sample:", trace.empirical_risk)
print(program.finish(trace).certificate)
