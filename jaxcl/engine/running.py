"""`run`, `sweep` and `extend`."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcl.bounds.settings import Settings
from jaxcl.engine.choosing import minding_gradients
from jaxcl.engine.driver import Callback, Start, advance, begin_all
from jaxcl.engine.experiment import Experiment, make_experiment
from jaxcl.engine.overlap import begin_while_compiling
from jaxcl.engine.results import Run
from jaxcl.engine.tensorboard import logging_to
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.options import checked
from jaxcl.types import Learner, Loss, PlainLearner, Stream

MAX_SEED = 2**32 - 1
MAX_RUNS = 100_000


@checked(Settings)
def sweep(
    stream: Stream,
    learner: Learner | PlainLearner,
    seeds: int | Iterable[int],
    *,
    hyper: Mapping[str, Sequence[float]] | None = None,
    tasks: int | None = None,
    predictor: str | None = None,
    loss: Loss | None = None,
    draws: int | None = None,
    matrix: bool = False,
    diagnostics: bool = False,
    fresh_gap: bool = False,
    chunk: int | None = None,
    runs_at_once: int | None = None,
    callback: Callback | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> list[Run]:
    """Runs every seed with every combination of `hyper`, in one compiled program.

    Args:
        seeds: the seeds, or how many, counting from 0.
        hyper: values to try for entries of `learner.hyper`. The combinations share δ, so the
            best of them may be picked afterwards. The best seed may not.
        tasks: how many to run. By default all of the stream's.
        predictor: `fixed`, `drawn` or `gibbs`. By default `drawn` under `self` and `paper`.
        loss: the certified loss. By default 0-1, or a regression table's own.
        draws: Monte Carlo draws a task, for `gibbs`.
        matrix: test every task after every task, for `Run.accuracy_matrix`. It costs T².
        diagnostics: adds each layer's dead units, effective rank and norms to the metrics.
        fresh_gap: learns each task from the initial weights too, for the metric `fresh_gap`.
        chunk: tasks per call of the compiled scan. It changes no result.
        runs_at_once: how many runs go through `vmap` together on each device. By default it
            follows from the device, the model and memory. It changes the rounding only.
        callback: called after each chunk, with the run and the new tasks' metrics.
        tensorboard: a folder in which to log each task's metrics and certificate, for 100 runs.
        settings: `Settings` for the certificate, such as `delta` and `bound`.

    Returns:
        The runs, by combination and then by seed.

    Raises:
        DivergenceError: if any run diverged, once the others have finished.
    """
    # Under a caller's jit, even a constant comes out traced.
    given = [jax.device_put(0), seeds, getattr(learner, "hyper", None)]
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given)):
        raise InputError(
            "run and sweep audit on the host, so they cannot be traced. Use jaxcl.program, which "
            "is the same experiment as a pure function."
        )
    settings.update(predictor=predictor, loss=loss, draws=draws, matrix=matrix, chunk=chunk)
    settings.update(diagnostics=diagnostics, fresh_gap=fresh_gap)
    experiment, starts = plan_sweep(stream, learner, seeds, hyper, tasks, **settings)
    runs = begin_while_compiling(experiment, starts, runs_at_once)
    with logging_to(tensorboard, [(run.seed, run.hyper) for run in runs], callback) as callback:
        return advance(runs, runs[0].experiment.tasks, runs_at_once, callback)


@checked(sweep)
def run(stream: Stream, learner: Learner | PlainLearner, seed: int = 0, **options: Any) -> Run:
    """Learns a stream's tasks in turn, in one `lax.scan`, and keeps the ledger.

    The result is a function of `seed` alone. Options are those of `sweep`, which alone takes
    several values in `hyper`.
    """
    if (count := len(combinations(getattr(learner, "hyper", {}), options.get("hyper") or {}))) > 1:
        raise InputError(
            f"run gives one run, and hyper has {count:,} combinations. Use sweep(stream, learner, "
            "[seed], hyper=...), which gives them all."
        )
    return sweep(stream, learner, [seed], **options)[0]


def begin_sweep(*arguments: Any, **options: Any) -> list[Run]:
    """The runs of `plan_sweep`, with no task finished."""
    return begin_all(*plan_sweep(*arguments, **options))


def plan_sweep(
    stream: Stream,
    learner: Learner | PlainLearner,
    seeds: int | Iterable[int],
    hyper: Mapping[str, Sequence[float]] | None = None,
    tasks: int | None = None,
    configurations: int = 1,
    **options: Any,
) -> tuple[Experiment, list[Start]]:
    """A sweep's experiment, checked, and where each of its runs starts."""
    if not hasattr(stream, "plan"):
        raise InputError("give a stream first, such as jaxcl.streams.permuted(dataset, tasks=10).")
    tasks = _check_tasks(stream, stream.tasks if tasks is None else tasks)
    grid = combinations(getattr(learner, "hyper", {}), hyper or {})
    require_count("configurations", configurations)
    experiment = make_experiment(
        stream, learner, tasks, configurations=configurations * len(grid), **options
    )
    seeds = list_seeds(seeds)
    return minding_gradients(experiment, grid), [
        (seed, values) for values in grid for seed in seeds
    ]


def extend(run: Run, tasks: int | None = None, *, callback: Callback | None = None) -> Run:
    """Continues a run until `tasks` are finished in all. The result equals the longer run."""
    stream = run.experiment.stream
    tasks = _check_tasks(stream, stream.tasks if tasks is None else tasks)
    if tasks < run.tasks:
        raise InputError(f"the run has {run.tasks} tasks already; tasks is the new total.")
    return advance([run], tasks, 1, callback)[0]


def _check_tasks(stream: Stream, tasks: int) -> int:
    require_count("tasks", tasks)
    if tasks > stream.tasks:
        raise InputError(
            f"the stream has {stream.tasks} tasks, not {tasks}. Ask for fewer, or make it longer."
        )
    return tasks


def list_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        require_count("seeds", seeds)
        seeds = range(seeds)
    seeds = list(itertools.islice(seeds, MAX_RUNS + 1))
    for seed in seeds:
        require_count("a seed", seed, minimum=0)
    if not 0 < len(set(seeds)) == len(seeds) <= MAX_RUNS or max(seeds) > MAX_SEED:
        raise InputError(f"give from 1 to {MAX_RUNS:,} different seeds, none above {MAX_SEED}.")
    return [int(seed) for seed in seeds]


def combinations(
    defaults: Mapping[str, float], choices: Mapping[str, Sequence[float]]
) -> list[dict[str, float]]:
    """`defaults`, with every combination of the `choices`."""
    axes = {}
    for name, values in choices.items():
        require_choice("hyperparameter", name, defaults)
        axis = np.asarray(values, float)
        if axis.ndim != 1 or axis.size == 0 or not np.isfinite(axis).all():
            raise InputError(f"hyper[{name!r}] must be a list of finite numbers, not {values!r}.")
        axes[name] = axis.tolist()
    require_count(
        "the number of combinations in hyper", math.prod(map(len, axes.values())), maximum=MAX_RUNS
    )
    return [
        {**defaults, **dict(zip(axes, v, strict=True))} for v in itertools.product(*axes.values())
    ]
