"""Compile time and peak memory at T = 12 and at T = 120, each in a fresh process.

python benchmarks/scaling.py [--data PATH]
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys

TASKS = (12, 120)


def measure(arguments):
    import jax

    import jaxcl

    compiling = []

    def listen(event, duration, **_):
        # Nested traces overlap, so only lowering and XLA's compilation are summed.
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            compiling.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    dataset = jaxcl.data.load(arguments.data)
    stream = jaxcl.streams.permuted(dataset, arguments.tasks, train=arguments.train)
    certificate = jaxcl.run(stream, jaxcl.learners.ewc(jaxcl.models.mlp())).certificate
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak /= 2**20 if sys.platform == "darwin" else 2**10
    return {
        "tasks": certificate.tasks,
        "compile time (s)": sum(compiling),
        "peak memory (MiB)": peak,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", help="default: the 5,000 digits that come with jaxcl")
    parser.add_argument("--train", type=int, default=3000, help="training examples a task")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tasks", type=int, help="measure this T alone, in this process")
    arguments = parser.parse_args()
    if arguments.tasks:
        print(json.dumps(measure(arguments)))
        return

    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    results = [
        json.loads(subprocess.check_output([sys.executable, *sys.argv, "--tasks", str(tasks)]))
        for _ in range(arguments.rounds)
        for tasks in TASKS
    ]
    for figure in ("compile time (s)", "peak memory (MiB)"):
        short, long = (
            statistics.median(r[figure] for r in results if r["tasks"] == t) for t in TASKS
        )
        print(f"{figure:18} T = 12: {short:7.2f}   T = 120: {long:7.2f}   {long / short - 1:+.1%}")


if __name__ == "__main__":
    main()
