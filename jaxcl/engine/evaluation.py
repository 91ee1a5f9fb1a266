"""The latest model on any of the stream's tasks. None of this reaches the learner."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from jaxcl.engine.experiment import Experiment
from jaxcl.engine.programs import trace_name
from jaxcl.engine.task_scan import Draw, draw_of, draw_role, measure_latest
from jaxcl.engine.task_step import Keys
from jaxcl.losses import ZERO_ONE
from jaxcl.progress import progress_if_slow
from jaxcl.runtime.kept_traces import kept
from jaxcl.types import PADDING, Drawn, Key, Learner, Loss, Needs, TaskInfo, Tree


class Scored(NamedTuple):
    """For each of a task's examples, or with a row for each task."""

    ids: Tree
    losses: Tree
    clipped: Tree
    unscored: Tree

    @property
    def is_real(self) -> Tree:
        return self.ids != PADDING


def own_examples(experiment: Experiment, key: Key, number: int, role: str) -> Drawn:
    """A task's examples in one role, with none of other tasks among them."""
    stream = experiment.stream.unmixed()
    arrays = stream.arrays(Needs([Keys.of(key).stream], [number], [role]))
    return _drawer(draw_of(stream))(key, np.int32(number), role, arrays)


def score_tasks(
    draw: Draw,
    role: str,
    learner: Learner,
    loss: Loss,
    key: Key,
    state: Tree,
    now: TaskInfo | None,
    arrays: Tree,
    numbers: jax.Array,
) -> Scored:
    """Pure: the latest model on these tasks' examples, each as it is met during the task `now`."""

    def one_task(number: jax.Array) -> Scored:
        drawn = draw_role(draw, key, number, role, arrays)
        assert drawn is not None
        return Scored(drawn.ids, *measure_latest(learner, loss, state, drawn, now or drawn.info))

    return lax.map(one_task, numbers)


def matrix_rows(
    experiment: Experiment, key: Key, arrays: Tree, state: Tree, now: TaskInfo | None
) -> dict[str, jax.Array]:
    """Pure: the latest model's test risk on every task, and any error, named as in a `Run`."""
    stream, learner = experiment.stream.unmixed(), experiment.learner
    given = key, state, now, arrays, lax.iota(np.int32, stream.tasks)

    @functools.cache
    def row(loss: Loss) -> jax.Array:
        scores = score_tasks(draw_of(stream), "test", learner, loss, *given)
        return lax.stop_gradient(scores.losses.sum(1) / scores.is_real.sum(1).clip(1))

    errors = {"error_rows": row(ZERO_ONE)} if experiment.has_accuracy else {}
    return {"risk_rows": row(experiment.scoring.loss), **errors}


def latest_scores(
    experiment: Experiment,
    key: Key,
    state: Tree,
    now: TaskInfo | None,
    tasks: int,
    role: str,
    loss: Loss,
) -> list[Scored]:
    """`score_tasks` for each of the first tasks, a chunk at a time, in float64 on the host."""
    stream = experiment.stream.unmixed() if role == "test" else experiment.stream
    scorer, scores = _scorer(draw_of(stream), role, experiment.learner, loss), list[Scored]()
    with progress_if_slow(tasks, "tasks scored again") as advance:
        for start in range(0, tasks, experiment.chunk):
            numbers = np.arange(start, start + experiment.chunk, dtype=np.int32).clip(0, tasks - 1)
            arrays = stream.arrays(Needs([Keys.of(key).stream], numbers.tolist(), [role]))
            found = jax.device_get(scorer(key, state, now, arrays, numbers))
            # In float32, a full loss may round to either side of the range.
            found = found._replace(losses=np.minimum(found.losses.astype(float), loss.range))
            scores += map(Scored, *found)
            advance(min(len(scores), tasks))
    return scores[:tasks]


@functools.lru_cache(maxsize=4)
def _drawer(draw: Draw) -> Callable[..., Drawn]:
    return jax.jit(functools.partial(draw_role, draw), static_argnums=2)


@functools.lru_cache(maxsize=8)
def _scorer(draw: Draw, role: str, learner: Learner, loss: Loss) -> Callable[..., Scored]:
    def score(key: Key, state: Tree, now: TaskInfo, arrays: Tree, numbers: jax.Array) -> Scored:
        return score_tasks(draw, role, learner, loss, key, state, now, arrays, numbers)

    return kept(score, lambda *given: trace_name(score, given, learner, draw, given[3]))
