"""A whole experiment under `jit`, and then its audited certificate."""

import jax
import matplotlib.pyplot as plt

import jaxcl
from jaxcl import learners, models, streams

stream = streams.split(jaxcl.data.load(), tasks=5)
program = jaxcl.program(stream, learners.ewc(models.mlp([32]), learning_rate=0.003))


# As an argument, the program brings its data in as arrays, and not as compiled constants.
@jax.jit
def experiment(program, seed):
    return program(program.hyper, seed)


trace = experiment(program, 0)
print("Each task's error on its bound sample:", trace.empirical_risk)
print(program.finish(trace).certificate)

tasks = range(1, stream.tasks + 1)
figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
axes.plot(tasks, trace.empirical_risk, "o-", label="on the bound sample")
axes.plot(tasks, trace.test_risk, "s:", label="on test examples")
axes.axhline(trace.certificate, color="black", label="certificate for the mean")
axes.set(xlabel="task", xticks=tasks, ylabel="error", ylim=(0, None))
axes.legend()
figure.savefig("jitted_experiment.png")
