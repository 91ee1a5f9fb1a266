"""Three learning rates by four seeds, in one compiled call."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxcl
from jaxcl import learners, models, streams

RATES = [0.001, 0.01, 0.1]

stream = streams.permuted(jaxcl.data.load(), tasks=3)
# Rates that are declared share δ, so that the best may be picked afterwards.
program = jaxcl.program(stream, learners.sgd(models.linear()), hyper={"learning_rate": RATES})


def experiment(program, hyper, seed):
    return program(hyper, seed)


over_seeds = jax.vmap(experiment, (None, None, 0))
over_rates = jax.vmap(over_seeds, (None, 0, None))
traces = jax.jit(over_rates)(program, program.grid, jnp.arange(4))
for rate, certificates in zip(RATES, traces.certificate, strict=True):
    print(f"Rate {rate}:", certificates)

# The seed is fixed beforehand: the best of those may not be picked.
first_seed = [run for run in program.finish(traces) if run.seed == 0]
print(min(first_seed, key=lambda run: run.certificate.value).certificate)

figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
axes.semilogx(RATES, traces.certificate, "o-", label=[f"seed {seed}" for seed in range(4)])
axes.set(xlabel="learning rate", ylabel="certificate")
axes.legend()
figure.savefig("vmapped_sweep.png")
