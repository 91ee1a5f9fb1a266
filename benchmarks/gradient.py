"""What a gradient of the certificate costs: `python benchmarks/gradient.py`.

Times are medians, with the two programs run in turn. Memory is XLA's own count of the buffers that
a compiled program needs beside its arguments.
"""

import argparse
import statistics
import time

import jax
import numpy as np

import jaxcl
from jaxcl import learners, models

SHORT, LONG, REPEATS = 12, 120, 5
MEASURED = ["sgd", "ewc", "si", "replay", "align", "vi", "bayes_head"]
OPTIONS = {"bayes_head": {"buffer_size": 2000, "replay_examples": 2000}}


def program_of(dataset, name, protocol, tasks):
    sizes = {"train": 2000, "samples": 80} if protocol == "holdout" else {"samples": 500}
    pool = {} if protocol == "holdout" else {"tuning_pool": 500 * LONG}
    # Only a stream for tuning lets a gradient pass through samples that the learner trains on.
    stream = jaxcl.streams.split(dataset, tasks, protocol=protocol, test_pool=1, **sizes, **pool)
    learner = learners.LEARNERS[name](models.mlp([100]), **OPTIONS.get(name, {}))
    scoring = {
        "loss": jaxcl.losses.soft_error(),
        "predictor": "drawn" if protocol == "self" else None,
    }
    return jaxcl.program(stream.for_tuning(), learner, **scoring)


def compiled(function, program):
    arguments = program.hyper, program, np.uint32(0)
    return jax.jit(function).lower(*arguments).compile(), arguments


def certificate(hyper, program, seed):
    return program(hyper, seed).certificate


def seconds(function, arguments):
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--learners", nargs="+", default=MEASURED)
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (1000 * LONG + 8000, 28, 28), np.uint8)
    dataset = jaxcl.data.from_arrays(x, x[:, 0, :10].argmax(1))
    headings = "Forward (s) | Gradient ÷ forward | States a task | The gradient's compiling (s)"
    print(f"| Learner | Protocol | {headings} |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in parser.parse_args().learners:
        for protocol in ("holdout", "self"):
            short, long = (program_of(dataset, name, protocol, tasks) for tasks in (SHORT, LONG))
            both, start = [compiled(certificate, short)], time.perf_counter()
            both.append(compiled(jax.grad(certificate), short))
            compiling = time.perf_counter() - start
            times = [[seconds(*each) for each in both] for _ in range(REPEATS + 1)][1:]
            forward, backward = map(statistics.median, zip(*times, strict=True))
            small, large = (
                each[0].memory_analysis().temp_size_in_bytes
                for each in (both[1], compiled(jax.grad(certificate), long))
            )
            state = jax.eval_shape(lambda long=long: long(long.hyper, 0)).state
            size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
            growth = (large - small) / (LONG - SHORT) / size
            figures = f"{forward:.2f} | {backward / forward:.1f} | {growth:.3f} | {compiling:.0f}"
            print(f"| `{name}` | `{protocol}` | {figures} |", flush=True)


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    main()
