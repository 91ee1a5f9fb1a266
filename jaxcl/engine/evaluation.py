"""The latest model on any of the stream's tasks. None of this reaches the learner."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.engine.compiled import Keys, build_task
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.losses import measure
from jaxcl.streams.outline import outline_of
from jaxcl.types import PADDING, Key, Learner, Loss, Plan, Stream, Task, TaskInfo, Tree


class Scored(NamedTuple):
    ids: np.ndarray
    risk: float
    clipped: int
    """How many of the losses were."""
    unscored: int


def load_for_testing(
    stream: Stream, key: Key, number: int, role: str = "test"
) -> tuple[np.ndarray, Task]:
    """A task's ids in one role, and the task with those examples alone, as its test batch."""
    stream = outline_of(stream).unmixed
    plan = stream.plan(Keys.of(key).plan, number, number + 1)
    ids = getattr(plan, role)
    plan = Plan(plan.train[:, :0], plan.sample[:, :0], ids, plan.extras)
    arrays, loaded = stream.load(jax.tree.map(lambda leaf: leaf[None], plan))
    row = jax.tree.map(lambda leaf: leaf[0, 0], loaded)
    return ids[ids != PADDING], _builder(outline_of(stream).builder)(
        key, np.int32(number), arrays, row
    )


def latest_risks(
    experiment: Experiment,
    key: Key,
    state: Tree,
    now: TaskInfo | None,
    tasks: int,
    role: str,
    loss: Loss,
) -> Iterator[Scored]:
    """For each of the first `tasks` tasks, the ids in `role` and the mean loss on them."""
    total_loss = _evaluator(experiment.learner, loss)
    for number in range(tasks):
        ids, task = load_for_testing(experiment.stream, key, number, role)
        total, clipped, unscored = total_loss(state, task, task.info if now is None else now)
        risk = min(float(total) / max(len(ids), 1), loss.range)
        yield Scored(ids, risk, int(clipped), int(unscored))


@functools.lru_cache(maxsize=4)
def _builder(stream: Stream) -> Callable[..., Task]:
    return jax.jit(functools.partial(build_task, stream))


@functools.lru_cache(maxsize=4)
def _evaluator(learner: Learner, loss: Loss) -> Callable[..., Tree]:
    @jax.jit
    def total_loss(state: Tree, task: Task, now: TaskInfo) -> Tree:
        predict = functools.partial(learner.predict_latest, state)
        measured = measure(loss, predict, task.info.as_of(now), task.test.x, task.test.y)
        return [jnp.where(task.test.mask, each, 0).sum() for each in measured]

    return total_loss
