"""The ways to run, each a few lines over `carry_out`."""

import dataclasses
import itertools
import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import jax
import numpy as np

from jaxcl.bounds.settings import Settings
from jaxcl.engine.checkpointing import saved_in
from jaxcl.engine.driver import (
    DivergenceError,
    Start,
    advance,
    begin_all,
    begin_while_compiling,
    carry_shapes,
)
from jaxcl.engine.experiment import Experiment, count_tasks, make_experiment
from jaxcl.engine.memory import bytes_a_run, device_limit
from jaxcl.engine.results import Run
from jaxcl.engine.run_options import Callback, RunOptions
from jaxcl.engine.tensorboard import logging_to
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.options import checked
from jaxcl.store.folder import find_folder
from jaxcl.store.migrations.runs import former_predictor
from jaxcl.threads import count_cores
from jaxcl.types import Learner, PlainLearner, Stream

MAX_SEED = 2**32 - 1
MAX_RUNS = 100_000
SHARE_OF_MEMORY_FOR_A_WAVE = 1 / 8
MAX_RUNS_IN_WAVES = 10_000
"""More than these are run only if all their models fit."""

Watcher = Callable[[list[Run], bool], AbstractContextManager[Callback | None]]
"""Gets the runs as a folder had them, and whether it could tell that today's code made them."""

_log = logging.getLogger(__name__)


@checked(RunOptions, Settings)
def sweep(
    stream: Stream, learner: Learner | PlainLearner, seeds: int | Iterable[int], **options: Any
) -> list[Run]:
    """Runs every seed with every combination of `hyper`, in one compiled program.

    The statements of all the runs hold together, so the best may be picked afterwards, and a mean
    of their bounds is a bound on the mean.

    Args:
        stream: the tasks.
        learner: the method, with its model.
        seeds: the seeds, or how many, counting from 0.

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
    return carry_out(*plan_sweep(stream, learner, seeds, **options))


@checked(sweep)
def run(stream: Stream, learner: Learner | PlainLearner, seed: int = 0, **options: Any) -> Run:
    """Learns a stream's tasks in turn, in one `lax.scan`, and keeps the ledger.

    Args:
        stream, learner: as for `sweep`, which alone takes several values in `hyper`.
        seed: the result is a function of this alone.
    """
    if (count := len(combinations(getattr(learner, "hyper", {}), options.get("hyper") or {}))) > 1:
        raise InputError(
            f"run gives one run, and hyper has {count:,} combinations. Use sweep(stream, learner, "
            "[seed], hyper=...), which gives them all."
        )
    return sweep(stream, learner, [seed], **options)[0]


@checked(sweep)
def resumable_sweep(
    folder: str | os.PathLike[str],
    stream: Stream,
    learner: Learner | PlainLearner,
    seeds: int | Iterable[int],
    *,
    configuration: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[Run]:
    """`sweep`, with checkpoints, ledgers and metrics in a folder. Calling it again resumes.

    A later call may add seeds or tasks, which get shares of δ that were set aside. Any other run is
    refused. On a GPU, resuming gives the very same ledger only after `use_deterministic_gpu`.

    Args:
        folder: a new or empty one, or one that this call made before.
        stream, learner, seeds: as for `sweep`.
        configuration: any JSON for what neither jaxcl's options nor the traced program show.
    """
    if options.get("hyper"):
        raise InputError("a folder holds one ledger a seed: give each combination its own folder.")
    planned = plan_sweep(stream, learner, seeds, folder=folder, **options)
    return carry_out(*planned, folder=folder, configuration=configuration)


def extend(run: Run, tasks: int | None = None, *, callback: Callback | None = None) -> Run:
    """Continues a run. It learns as the longer run does.

    Past the tasks that were planned, its statements have a small share of δ, and are looser.

    Args:
        run: it is left as it is.
        tasks: how many are to be finished in all. By default all of the stream's.
        callback: as for `sweep`.
    """
    if (tasks := count_tasks(run.experiment.stream, tasks)) < run.tasks:
        raise InputError(f"the run has {run.tasks} tasks already; tasks is the new total.")
    return advance([run], tasks, callback)[0]


def plan_sweep(
    stream: Stream,
    learner: Learner | PlainLearner,
    seeds: int | Iterable[int],
    configurations: int = 1,
    folder: str | os.PathLike[str] | None = None,
    **options: Any,
) -> tuple[Experiment, list[Start]]:
    """A sweep's experiment, checked, and where each of its runs starts.

    A `folder` is only read, for the defaults that it began with.
    """
    names = options.keys() & RunOptions.__dataclass_fields__
    chosen = RunOptions(**{name: options.pop(name) for name in names})
    grid = combinations(getattr(learner, "hyper", {}), chosen.hyper or {})
    require_count("configurations", configurations)
    seeds, options["configurations"] = list_seeds(seeds), configurations * len(grid)
    if folder is not None and chosen.predictor is None and getattr(stream, "protocol", 0) == "self":
        chosen = dataclasses.replace(chosen, predictor=former_predictor(find_folder(folder)))
    experiment = make_experiment(stream, learner, chosen, seeds=len(seeds), **options)
    return experiment, [(seed, values) for values, seed in itertools.product(grid, seeds)]


def carry_out(
    experiment: Experiment,
    starts: Sequence[Start],
    *,
    folder: str | os.PathLike[str] | None = None,
    configuration: Mapping[str, Any] | None = None,
    keep_models: bool = True,
    watcher: Watcher | None = None,
) -> list[Run]:
    """Runs a planned sweep.

    Args:
        folder, configuration: as for `resumable_sweep`.
        keep_models: without it and a folder, runs go in waves that fit, and keep no weights.
        watcher: gives the callback. By default it announces any tasks that were loaded.
    """
    with ExitStack() as stack:
        runs, after_chunk, is_checked = list[Run](), None, True
        if folder is not None:
            saved = saved_in(folder, begin_all(experiment, starts), configuration or {})
            runs, after_chunk, is_checked = stack.enter_context(saved)
        if watcher is None and (loaded := max((run.tasks for run in runs), default=0)):
            announce_loaded(folder, f"{loaded:,} of {experiment.tasks:,} tasks", is_checked)
        watching = (
            watcher(runs, is_checked) if watcher else nullcontext(experiment.options.callback)
        )
        logs = logging_to(experiment.options.tensorboard, starts, stack.enter_context(watching))
        callback = stack.enter_context(logs)
        if folder is not None:
            return advance(runs, experiment.tasks, callback, after_chunk)
        size = len(starts) if keep_models else _wave_size(experiment, starts)
        for first in range(0, len(starts), size):
            wave = _wave(experiment, starts[first : first + size], callback)
            runs += wave if keep_models else map(_without_model, wave)
            del wave
    if any(run.diverged for run in runs):
        raise DivergenceError(runs)
    return runs


def announce_loaded(folder: object, what: str, is_checked: bool) -> None:
    unchecked = (
        " Another version of jaxcl or of a library stored them, or another kind of device, so an "
        "edit to the code since then would not be noticed. After one, choose a new folder."
    )
    _log.warning(
        "%s: %s were loaded, and not run again.%s", folder, what, unchecked * (not is_checked)
    )


def _wave(experiment: Experiment, starts: Sequence[Start], callback: Callback | None) -> list[Run]:
    try:
        return advance(begin_while_compiling(experiment, starts), experiment.tasks, callback)
    except DivergenceError as error:
        return error.runs


def _wave_size(experiment: Experiment, starts: Sequence[Start]) -> int:
    # Machines may differ in memory, and must all take the same steps.
    if len(starts) > MAX_RUNS_IN_WAVES or jax.process_count() > 1:
        return len(starts)
    each = bytes_a_run(carry_shapes(experiment, starts[0][1]))
    fitting = int(SHARE_OF_MEMORY_FOR_A_WAVE * device_limit() / each)
    return max(fitting, count_cores(), jax.device_count() * (experiment.options.runs_at_once or 1))


def _without_model(run: Run) -> Run:
    if run.carry is None:
        return run
    light = dataclasses.replace(run, carry=run.carry._replace(state=None), predictor=None)
    # These are cached properties, which need the model.
    names = ["final_scores"] * (not run.why_no_final) + ["average_loss"] * run.has_reserve
    vars(light).update({name: getattr(run, name) for name in names})
    return light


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
