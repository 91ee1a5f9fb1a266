"""The latest model on any of the stream's tasks. None of this reaches the learner."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.engine.compiled import Keys, build_task
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.losses import example_losses
from jaxcl.types import PADDING, Key, Learner, Loss, Plan, Stream, Task, TaskInfo, Tree


def load_for_testing(
    stream: Stream, key: Key, number: int, role: str = "test"
) -> tuple[np.ndarray, Task]:
    """A task's ids in one role, and the task with those examples alone, as its test batch."""
    plan = stream.plan(Keys.of(key).plan, number, number + 1)
    ids = getattr(plan, role)
    plan = Plan(plan.train[:, :0], plan.sample[:, :0], ids, plan.extras)
    arrays, loaded = stream.load(jax.tree.map(lambda leaf: leaf[None], plan))
    row = jax.tree.map(lambda leaf: leaf[0, 0], loaded)
    return ids[ids != PADDING], _builder(stream)(key, np.int32(number), arrays, row)


def latest_risks(
    experiment: Experiment, key: Key, state: Tree, now: TaskInfo | None, tasks: int, role: str
) -> Iterator[tuple[np.ndarray, float]]:
    """For each of the first `tasks` tasks, the ids in `role` and the mean loss on them."""
    total_loss = _evaluator(experiment.learner, experiment.scoring.loss)
    for number in range(tasks):
        ids, task = load_for_testing(experiment.stream, key, number, role)
        total = total_loss(state, task, task.info if now is None else now)
        yield ids, min(float(total) / max(len(ids), 1), experiment.scoring.loss.range)


@functools.lru_cache(maxsize=4)
def _builder(stream: Stream) -> Callable[..., Task]:
    return jax.jit(functools.partial(build_task, stream))


@functools.lru_cache(maxsize=4)
def _evaluator(learner: Learner, loss: Loss) -> Callable[..., jax.Array]:
    @jax.jit
    def total_loss(state: Tree, task: Task, now: TaskInfo) -> jax.Array:
        predict = functools.partial(learner.predict_latest, state, task.info.as_of(now))
        losses = example_losses(loss, predict, task.test.x, task.test.y)
        return jnp.where(task.test.mask, losses, 0).sum()

    return total_loss
