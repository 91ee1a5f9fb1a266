"""The host's loop: loads a chunk of tasks, runs the compiled scan, and repeats."""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from jaxcl.engine.bookkeeping import advanced, with_matrix_row
from jaxcl.engine.experiment import Experiment, traceable
from jaxcl.engine.frozen import sharing_frozen
from jaxcl.engine.memory import count_bytes, frozen_bytes, require_room_for_runs
from jaxcl.engine.placement import Layout, choose_layout
from jaxcl.engine.results import Run
from jaxcl.engine.reuse import Audit
from jaxcl.engine.run_options import Callback
from jaxcl.engine.sigterm import stop_if_asked
from jaxcl.engine.task_scan import Scanned
from jaxcl.engine.task_step import Carry, Keys, seed_key
from jaxcl.errors import RunError
from jaxcl.limits import if_memory_runs_out
from jaxcl.threads import count_cores, side_by_side
from jaxcl.types import ROLES, Needs, Tree

RUNS_NAMED = 10
MOST_SPARE_BYTES = 2**26
Start = tuple[int, Mapping[str, float]]
"""A run's seed and hyperparameters."""


class DivergenceError(RunError):
    """Training gave a value that is not finite. `runs` keeps every finished task."""

    def __init__(self, runs: Sequence[Run]) -> None:
        found = [f"seed {run.seed} in task {run.tasks + 1}" for run in runs if run.diverged]
        places = ", ".join(found[:RUNS_NAMED]) + ", and more" * (len(found) > RUNS_NAMED)
        super().__init__(
            f"training diverged ({places}): a weight or loss is not finite, so nothing is "
            "certified. Lower the learning rate or the penalty's strength."
        )
        self.runs = list(runs)


def begin(
    experiment: Experiment, seed: int, hyper: Mapping[str, float], carry: Carry | None = None
) -> Run:
    """A run with no task finished. It may start from the `carry` of another."""
    if carry is None:
        return begin_all(experiment, [(seed, hyper)])[0]
    audit, residuals = Audit(np.zeros(experiment.audited, bool)), np.zeros(experiment.audited)
    return with_matrix_row(
        Run(experiment, seed, hyper, carry, audit, residuals, experiment.settings)
    )


@if_memory_runs_out("Run fewer seeds at a time, or use a smaller model or buffer.")
def begin_all(experiment: Experiment, starts: Sequence[Start]) -> list[Run]:
    """Fresh runs, if they fit in memory. They share the frozen weights that they have alike."""
    require_room_for_runs(carry_shapes(experiment, starts[0][1]), experiment.audited, len(starts))
    runs: list[Run] = []
    for seed, hyper in starts:
        carry = experiment.init_on_host(seed_key(seed), traceable(hyper), experiment.pretrained)
        carry = sharing_frozen(carry, runs[0].carry) if runs else carry
        runs.append(begin(experiment, seed, hyper, carry))
    return runs


def begin_while_compiling(experiment: Experiment, starts: Sequence[Start]) -> list[Run]:
    """`begin_all`. XLA compiles mostly on one core, so another has time for the scan."""
    shapes = carry_shapes(experiment, starts[0][1])
    layout, _ = _layout(experiment, shapes, len(starts))
    # Zeros cannot stand in for keys, nor show which frozen weights the runs will share.
    has_stand_in = all(isinstance(leaf.dtype, np.dtype) for leaf in jax.tree.leaves(shapes)) and (
        not frozen_bytes(shapes) and layout.runs * count_bytes(shapes) <= MOST_SPARE_BYTES
    )
    has_spare_core = count_cores() > 1 and jax.device_count() == 1
    if experiment.scan(layout).has_run or not (has_stand_in and has_spare_core):
        return begin_all(experiment, starts)

    def scan_no_task() -> None:
        def stand_in() -> Run:
            zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
            audit = Audit(np.zeros(experiment.audited, bool))
            carry = jax.device_put(zeros)
            return Run(experiment, *starts[0], carry, audit, np.zeros(0), experiment.settings)

        _scan([stand_in() for _ in range(layout.runs)], 0, layout)

    with side_by_side(2) as both:
        runs, _ = both(operator.call, [lambda: begin_all(experiment, starts), scan_no_task])
    return runs


def carry_shapes(experiment: Experiment, hyper: Mapping[str, float]) -> Carry:
    given = seed_key(0), traceable(hyper), experiment.pretrained
    return experiment.init_on_host.eval_shape(*given)


@if_memory_runs_out("Lower `runs_at_once`, or use a smaller model, buffer or `batch_size`.")
def advance(
    runs: Sequence[Run],
    stop: int,
    callback: Callback | None = None,
    after_chunk: Callable[[list[Run]], None] | None = None,
) -> list[Run]:
    """Takes runs up to task `stop`, those that are behind first. A diverged one stops alone.

    `after_chunk` gets all the runs, each time that some have moved on.
    """
    runs = list(runs)
    while behind := [i for i, run in enumerate(runs) if not run.diverged and run.tasks < stop]:
        stop_if_asked()
        start = min(runs[i].tasks for i in behind)
        experiment = next(runs[i].experiment for i in behind if runs[i].tasks == start)
        alike = [i for i, run in enumerate(runs) if run.experiment is experiment]
        due = sorted(i for i in set(alike).intersection(behind) if runs[i].tasks == start)
        layout, threads = _layout(experiment, runs[due[0]].carry, len(alike))
        experiment.scan(layout)  # made once, before any thread asks for it
        # The first task goes alone, so that progress shows early.
        end = min(start + experiment.chunk, stop) if start else 1
        # By their places, so that each old state is let go as soon as it has been replaced.
        groups = [due[first : first + layout.runs] for first in range(0, len(due), layout.runs)]
        with side_by_side(threads) as map_groups:
            results = map_groups(functools.partial(_chunk, runs, end, layout), groups)
            for i, run in zip(due, itertools.chain.from_iterable(results), strict=True):
                runs[i] = run
                if callback is not None:
                    callback(run, run.rows(start))
        if after_chunk is not None:
            after_chunk(list(runs))
    if any(run.diverged for run in runs):
        raise DivergenceError(runs)
    return runs


def _layout(experiment: Experiment, carry: Tree, runs: int) -> tuple[Layout, int]:
    """`choose_layout`, for a `carry` that need only have a run's shapes."""
    at_once = experiment.options.runs_at_once
    return choose_layout(runs, count_bytes(carry), experiment.task_values, at_once)


def _chunk(everyone: Sequence[Run], stop: int, layout: Layout, places: list[int]) -> list[Run]:
    runs = [everyone[place] for place in places]
    pairs = zip(runs, _scan(runs, stop, layout), strict=True)
    return [with_matrix_row(advanced(run, scanned, stop - run.tasks)) for run, scanned in pairs]


def _scan(runs: Sequence[Run], stop: int, layout: Layout) -> list[Scanned]:
    experiment, start = runs[0].experiment, runs[0].tasks
    numbers = np.arange(start, start + experiment.chunk, dtype=np.int32)
    # As many keys and tasks as in a full chunk, so that the arrays always have the same shapes.
    keys = [Keys.of(runs[min(place, len(runs) - 1)].key).stream for place in range(layout.runs)]
    roles = ROLES if experiment.scoring.sealed == "reserve" else ROLES[:3]
    needs = Needs(keys, np.minimum(numbers, max(stop - 1, 0)).tolist(), roles)
    arrays = experiment.stream.arrays(None if experiment.scoring.watch else needs)
    owns = [(run.key, traceable(run.hyper), run.carry, run.audit.seen) for run in runs]
    return experiment.scan(layout)(owns, (arrays, numbers, np.int32(stop)))
