"""The host's loop: plans and loads a chunk of tasks, runs the compiled scan, and repeats."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.engine.audit import Audit, check_plan
from jaxcl.engine.bookkeeping import advanced, with_matrix_row
from jaxcl.engine.compiled import Carry, Keys
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.placement import Layout, choose_layout, side_by_side, take
from jaxcl.engine.results import Run, seed_key
from jaxcl.errors import RunError, require_count
from jaxcl.types import Hyper, Tree

Callback = Callable[[Run, list[dict[str, float]]], None]


class DivergenceError(RunError):
    """Training gave a value that is not finite. `runs` keeps every finished task."""

    def __init__(self, runs: Sequence[Run]) -> None:
        places = ", ".join(f"seed {r.seed} in task {r.tasks + 1}" for r in runs if r.diverged)
        super().__init__(
            f"training diverged ({places}): a weight or loss is not finite, so nothing is "
            "certified. Lower the learning rate or the penalty's strength."
        )
        self.runs = list(runs)


def begin(
    experiment: Experiment, seed: int, hyper: Mapping[str, float], carry: Carry | None = None
) -> Run:
    """A run with no task finished. It may start from the `carry` of another."""
    examples = experiment.stream.examples
    if carry is None:
        carry = experiment.init(seed_key(seed), traceable(hyper))
    audit = Audit(np.zeros(examples, bool))
    # A table's test risk is exact, so it needs no residuals.
    residuals = np.zeros(examples if experiment.windows is None else 0)
    return with_matrix_row(Run(experiment, seed, hyper, carry, audit, residuals))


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
    if runs_at_once is not None:
        require_count("runs_at_once", runs_at_once)
    runs = list(runs)
    leader = next((run for run in runs if not run.diverged), runs[0])
    state_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(leader.carry))
    experiment, start = leader.experiment, leader.tasks
    layout, threads = choose_layout(len(runs), state_bytes, experiment.task_values, runs_at_once)
    experiment.scan(layout)  # made once, before any thread asks for it
    with side_by_side(threads) as map_groups:
        while start < stop and (alive := [i for i, run in enumerate(runs) if not run.diverged]):
            # The first task goes alone, so that progress shows early.
            end = min(start + experiment.chunk, stop) if start else 1
            groups = [
                [runs[i] for i in alive[first:][: layout.runs]]
                for first in range(0, len(alive), layout.runs)
            ]
            results = map_groups(functools.partial(_chunk, stop=end, layout=layout), groups)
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
    padded = [_pad(plan, experiment.chunk) for plan in plans]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *padded)
    arrays, loaded = stream.load(_pad(stacked, layout.runs))
    owns = [(r.key, traceable(r.hyper), r.carry, take(loaded, i)) for i, r in enumerate(runs)]
    results = experiment.scan(layout)(owns, (arrays, np.int32(start), np.int32(stop)))
    return [
        with_matrix_row(advanced(run, plan, jax.device_get(record), carry, predictor))
        for run, plan, (carry, record, predictor) in zip(runs, plans, results, strict=True)
    ]
