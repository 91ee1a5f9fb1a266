"""The host's loop: plans and loads a chunk of tasks, runs the compiled scan, and repeats."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.engine.audit import Audit, check_plan
from jaxcl.engine.bookkeeping import advanced, with_matrix_row
from jaxcl.engine.compiled import Keys
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.results import Run, seed_key
from jaxcl.errors import RunError
from jaxcl.types import Hyper, Tree

Callback = Callable[[Run, list[dict[str, float]]], None]

# On a CPU, `vmap` over runs pays only while their states together stay in the cache.
BATCHED_STATE_BYTES_ON_CPU = 2**22


class DivergenceError(RunError):
    """Training gave a value that is not finite. `runs` keeps every finished task."""

    def __init__(self, runs: Sequence[Run]) -> None:
        places = ", ".join(f"seed {r.seed} in task {r.tasks + 1}" for r in runs if r.diverged)
        super().__init__(
            f"training diverged ({places}): a weight or loss is not finite, so nothing is "
            "certified. Lower the learning rate or the penalty's strength."
        )
        self.runs = list(runs)


def begin(experiment: Experiment, seed: int, hyper: Mapping[str, float]) -> Run:
    """A run with no task finished."""
    examples = experiment.stream.examples
    carry = experiment.init(batched=False)(seed_key(seed), _traceable(hyper))
    audit = Audit(np.zeros(examples, bool))
    return with_matrix_row(Run(experiment, seed, hyper, carry, audit, np.zeros(examples)))


def advance(
    runs: Sequence[Run], stop: int, runs_at_once: int | None, callback: Callback | None
) -> list[Run]:
    """Takes runs that stand at the same task up to task `stop`. A diverged one stops alone."""
    runs = list(runs)
    width = min(runs_at_once or _runs_at_once(runs[0]), len(runs))
    # Even groups waste less on padding.
    width = -(-len(runs) // -(-len(runs) // width))
    start = runs[0].tasks
    while start < stop and (alive := [i for i, run in enumerate(runs) if not run.diverged]):
        # The first task goes alone, so that progress shows early.
        end = min(start + runs[0].experiment.chunk, stop) if start else 1
        for first in range(0, len(alive), width):
            group = alive[first : first + width]
            for i, run in zip(group, _chunk([runs[i] for i in group], end, width), strict=True):
                runs[i] = run
                if callback is not None:
                    callback(run, run.rows(start))
        start = end
    if any(run.diverged for run in runs):
        raise DivergenceError(runs)
    return runs


def _runs_at_once(run: Run) -> int:
    if jax.default_backend() != "cpu":
        return 2**16
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(run.carry))
    return max(BATCHED_STATE_BYTES_ON_CPU // size, 1)


def _traceable(hyper: Mapping[str, float]) -> Hyper:
    return jax.tree.map(lambda value: np.asarray(value, jnp.result_type(value)), dict(hyper))


def _pad(tree: Tree, length: int) -> Tree:
    """Repeats the last entry along the leading axis."""
    return jax.tree.map(lambda leaf: leaf[np.minimum(np.arange(length), len(leaf) - 1)], tree)


def _chunk(runs: Sequence[Run], stop: int, width: int) -> list[Run]:
    experiment, start = runs[0].experiment, runs[0].tasks
    stream = experiment.stream
    plans = [stream.plan(Keys.of(run.key).plan, start, stop) for run in runs]
    for plan in plans:
        check_plan(plan, start, stream.examples)
    padded = [_pad(plan, experiment.chunk) for plan in plans]
    arrays, loaded = stream.load(_pad(jax.tree.map(lambda *x: np.stack(x), *padded), width))
    own = [(run.key, _traceable(run.hyper), run.carry) for run in runs]
    shared = arrays, np.int32(start), np.int32(stop)

    if width == 1:
        results = [experiment.scan(batched=False)(*own[0], _take(loaded, 0), *shared)]
    else:
        stacked = _stack(own + own[-1:] * (width - len(own)))
        results = _unstack(experiment.scan(batched=True)(*stacked, loaded, *shared))
    return [
        with_matrix_row(advanced(run, plan, jax.device_get(record), carry, predictor))
        for run, plan, (carry, record, predictor) in zip(runs, plans, results, strict=False)
    ]


def _take(tree: Tree, index: int) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


@jax.jit
def _stack(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


@jax.jit
def _unstack(tree: Tree) -> list[Tree]:
    return [_take(tree, index) for index in range(len(jax.tree.leaves(tree)[0]))]
