"""The host's loop: plans and loads a chunk of tasks, runs the compiled scan, and repeats."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.engine.audit import Audit, check_plan
from jaxcl.engine.bookkeeping import advanced, with_matrix_row
from jaxcl.engine.compiled import Carry, Keys
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.frozen import sharing_frozen
from jaxcl.engine.placement import Layout, choose_layout, take
from jaxcl.engine.results import Run, seed_key
from jaxcl.engine.room import count_bytes, require_room_for_runs
from jaxcl.errors import RunError, require_count
from jaxcl.limits import if_memory_runs_out
from jaxcl.threads import side_by_side
from jaxcl.types import Hyper, Key, Plan, Tree

RUNS_NAMED = 10
Callback = Callable[[Run, list[dict[str, float]]], None]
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
    examples = experiment.stream.examples
    audit = Audit(np.zeros(examples, bool))
    # A test risk over all of a task's rows is exact, so it needs no residuals.
    residuals = np.zeros(examples if experiment.outline.sampling is None else 0)
    return with_matrix_row(Run(experiment, seed, hyper, carry, audit, residuals))


@if_memory_runs_out("Run fewer seeds at a time, or use a smaller model or buffer.")
def begin_all(experiment: Experiment, starts: Sequence[Start]) -> list[Run]:
    """Fresh runs, if they fit in memory. They share the frozen weights that they have alike."""
    require_room_for_runs(
        carry_shapes(experiment, starts[0][1]), experiment.stream.examples, len(starts)
    )
    runs: list[Run] = []
    for seed, hyper in starts:
        carry = experiment.init(seed_key(seed), traceable(hyper))
        runs.append(
            begin(experiment, seed, hyper, sharing_frozen(carry, runs[0].carry) if runs else carry)
        )
    return runs


def carry_shapes(experiment: Experiment, hyper: Mapping[str, float]) -> Carry:
    return experiment.init.eval_shape(seed_key(0), traceable(hyper))


@if_memory_runs_out("Lower runs_at_once, or use a smaller model, buffer or batch_size.")
def advance(
    runs: Sequence[Run],
    stop: int,
    runs_at_once: int | None,
    callback: Callback | None,
    after_chunk: Callable[[list[Run]], None] | None = None,
) -> list[Run]:
    """Takes runs that stand at the same task up to task `stop`. A diverged one stops alone.

    `after_chunk` gets all the runs, whenever they stand at the same task again.
    """
    runs = list(runs)
    leader = next((run for run in runs if not run.diverged), runs[0])
    experiment, start = leader.experiment, leader.tasks
    layout, threads = layout_of(experiment, leader.carry, len(runs), runs_at_once)
    experiment.scan(layout)  # made once, before any thread asks for it
    with side_by_side(threads) as map_groups:
        while start < stop and (alive := [i for i, run in enumerate(runs) if not run.diverged]):
            # The first task goes alone, so that progress shows early.
            end = min(start + experiment.chunk, stop) if start else 1
            # By their places, so that each old state is let go as soon as it has been replaced.
            groups = [
                alive[first : first + layout.runs] for first in range(0, len(alive), layout.runs)
            ]
            results = map_groups(
                lambda group, end=end: _chunk([runs[i] for i in group], end, layout), groups
            )
            for i, run in zip(alive, itertools.chain.from_iterable(results), strict=True):
                runs[i] = run
                if callback is not None:
                    callback(run, run.rows(start))
            start = end
            if after_chunk is not None:
                after_chunk(list(runs))
    if any(run.diverged for run in runs):
        raise DivergenceError(runs)
    return runs


def layout_of(
    experiment: Experiment, carry: Tree, runs: int, runs_at_once: int | None
) -> tuple[Layout, int]:
    """`choose_layout`, for a `carry` that need only have a run's shapes."""
    if runs_at_once is not None:
        require_count("runs_at_once", runs_at_once)
    return choose_layout(runs, count_bytes(carry), experiment.task_values, runs_at_once)


def traceable(hyper: Mapping[str, float]) -> Hyper:
    return jax.tree.map(lambda value: np.asarray(value, jnp.result_type(value)), dict(hyper))


def _pad(tree: Tree, length: int) -> Tree:
    """Repeats the last entry along the leading axis."""
    return jax.tree.map(lambda leaf: leaf[np.minimum(np.arange(length), len(leaf) - 1)], tree)


def _chunk(runs: Sequence[Run], stop: int, layout: Layout) -> list[Run]:
    experiment, start = runs[0].experiment, runs[0].tasks
    stream = experiment.stream
    plans = [stream.plan(Keys.of(run.key).plan, start, stop) for run in runs]
    for plan in plans:
        check_plan(plan, start, stream.examples)
    states = [(run.key, run.hyper, run.carry) for run in runs]
    results = scan_chunk(experiment, layout, states, plans, start, stop)
    return [
        with_matrix_row(advanced(run, plan, jax.device_get(record), carry, predictor))
        for run, plan, (carry, record, predictor) in zip(runs, plans, results, strict=True)
    ]


def scan_chunk(
    experiment: Experiment,
    layout: Layout,
    states: Sequence[tuple[Key, Mapping[str, float], Tree]],
    plans: Sequence[Plan],
    start: int,
    stop: int,
) -> list[Tree]:
    """Each run's carry, records and predictor, from its key, hyperparameters, carry and plan."""
    padded = [_pad(plan, experiment.chunk) for plan in plans]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *padded)
    arrays, loaded = experiment.stream.load(_pad(stacked, layout.runs))
    owns = [
        (key, traceable(hyper), carry, take(loaded, place))
        for place, (key, hyper, carry) in enumerate(states)
    ]
    return experiment.scan(layout)(owns, (arrays, np.int32(start), np.int32(stop)))
