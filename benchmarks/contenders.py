"""The sides of the speed benchmark. Each lives in a process of its own."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from workloads import DER, load_images, make_stream

_job = None


def make_learner(work):
    import optax

    from jaxcl import learners, models

    model = {
        "mlp": lambda: models.mlp(work.hidden),
        "resnet18": lambda: models.resnet18(None),
    }.get(work.model, getattr(models, work.model))()
    steps = {"batch_size": work.batch_size, "epochs": work.epochs}
    steps |= {"optimizer": getattr(optax, work.optimizer), "learning_rate": work.learning_rate}
    return getattr(learners, work.learner)(model, **steps, **DER if work.learner == "der" else {})


def jaxcl_job(work, data, one_by_one=False, diagnostics=False):
    import jaxcl

    stream, learner = make_stream(work, load_images(work, *data)), make_learner(work)

    def job():
        groups = [[seed] for seed in range(work.seeds)] if one_by_one else [range(work.seeds)]
        sweeps = (jaxcl.sweep(stream, learner, seeds, diagnostics=diagnostics) for seeds in groups)
        runs = [run for sweep in sweeps for run in sweep]
        assert all(run.certificate.value > 0 for run in runs)
        return float(np.mean([run.online_risk if work.online else run.test_risk for run in runs]))

    return job


def certifying_job(work, data, certify):
    """A run with one test example, or the same training with no scoring, audit or bound."""
    import jax

    import jaxcl

    dataset, learner = load_images(work, *data), make_learner(work)
    stream = jaxcl.streams.permuted(
        dataset, work.tasks, train=work.train, samples=83, test=1, bound_pool=83 * work.tasks
    )
    key, init = (
        jax.random.key(0),
        jax.jit(lambda key: learner.init(key, learner.hyper, stream.spec)),
    )

    @jax.jit
    def train(state, arrays):
        def one_task(state, number):
            batch, info, _ = stream.draw(key, number, "train", arrays)
            task_key = jax.random.fold_in(key, number)
            return learner.update(task_key, learner.hyper, state, info, batch)

        return jax.lax.scan(one_task, state, np.arange(work.tasks, dtype=np.int32))

    def job():
        if certify:
            assert jaxcl.run(stream, learner).certificate.value > 0
        else:
            jax.block_until_ready(train(init(key), stream.arrays()))

    return job


def planned_examples(work, data):
    """What the peer needs, as plain arrays, so that its process never imports JAX."""
    from jaxcl.engine.task_step import Keys, seed_key

    dataset, tasks = load_images(work, *data), range(work.tasks)
    stream, plans = make_stream(work, dataset), []
    is_transformed = work.stream in ("permuted", "split")
    for seed in range(work.seeds):
        key = Keys.of(seed_key(seed)).stream
        ids = (stream.ids(key, tasks, role) for role in ("train", "sample", "test"))
        extras = [np.array(stream.description(key, n)) if is_transformed else None for n in tasks]
        plans.append(list(zip(*ids, extras, strict=True)))
    return dataset.x, dataset.y, plans, stream.classes


def pytorch_job(work, examples, other_way, kind="plain", share=slice(None)):
    """The `other_way` is channels last for a CNN, and one thread for an MLP."""
    import torch
    from peers.pytorch import Peer
    from peers.pytorch_batched import Batched

    if other_way and work.model != "cnn":
        torch.set_num_threads(1)
    x, y, plans, classes = examples
    given = work, x, y, plans[share], classes, other_way and work.model == "cnn"
    return Batched(*given) if kind == "batched" else Peer(*given, compiled=kind == "compiled")


def cached_job(folder, *arguments):
    import jaxcl

    jaxcl.use_compilation_cache(folder)
    return jaxcl_job(*arguments)


def matmul_peak():
    """GFLOP/s in a large float32 product."""
    import jax

    size = 2048 if jax.default_backend() == "cpu" else 16384
    square, matrix = jax.jit(lambda a: a @ a), jax.random.normal(jax.random.key(0), (size, size))
    best = min(_timed(lambda: square(matrix).block_until_ready())[0] for _ in range(12))
    return 2 * size**3 / best / 1e9, jax.devices()[0].device_kind


def _timed(job):
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def _prepare(make, *arguments):
    global _job
    _job = make(*arguments)


def _run():
    return _timed(_job)


def _peak_mebibytes():
    # Not `ru_maxrss`, which a process inherits from its parent.
    status = Path("/proc/self/status")
    return (
        int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1024 if status.exists() else None
    )


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function, *arguments):
    with new_process() as process:
        return process.submit(function, *arguments).result()


class Contender:
    """A job in its own process, which has run once to compile and warm up.

    With `shares`, the job has a process for each, and they run at the same time.
    """

    def __init__(self, make, *arguments, shares=((),)):
        start, self.seconds = time.perf_counter(), []
        self.processes = [new_process() for _ in shares]
        pairs = zip(self.processes, shares, strict=True)
        for prepared in [each.submit(_prepare, make, *arguments, *share) for each, share in pairs]:
            prepared.result()
        self.first, self.error = self._run()
        self.whole = time.perf_counter() - start

    def _in_each(self, function):
        return [call.result() for call in [each.submit(function) for each in self.processes]]

    def _run(self):
        seconds, errors = zip(*self._in_each(_run), strict=True)
        return max(seconds), None if None in errors else float(np.mean(errors))

    def run(self):
        self.seconds.append(self._run()[0])

    def close(self):
        for process in self.processes:
            process.shutdown()

    def finish(self):
        median = float(np.median(self.seconds or [self.first]))
        memory = self._in_each(_peak_mebibytes)
        self.close()
        return {
            "seconds": median,
            "compile_seconds": max(self.first - median, 0.0),
            "whole_seconds": self.whole,
            "peak_mib": None if None in memory else sum(memory),
            "test_error": self.error,
        }
