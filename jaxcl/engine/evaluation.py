"""The latest model on any of the stream's tasks. None of this reaches the learner."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.engine.experiment import Experiment
from jaxcl.engine.losses import measure
from jaxcl.engine.task_scan import Draw, draw_of, draw_role
from jaxcl.engine.task_step import Keys
from jaxcl.types import PADDING, Drawn, Key, Learner, Loss, Needs, TaskInfo, Tree


class Scored(NamedTuple):
    ids: np.ndarray
    risk: float
    clipped: int
    """How many of the losses were."""
    unscored: int


def own_examples(experiment: Experiment, key: Key, number: int, role: str) -> Drawn:
    """A task's examples in one role, with none of other tasks among them."""
    stream = experiment.stream.unmixed()
    arrays = stream.arrays(Needs([Keys.of(key).stream], [number], [role]))
    return _drawer(draw_of(stream))(key, np.int32(number), role, arrays)


def latest_risk(
    learner: Learner, state: Tree, now: TaskInfo | None, drawn: Drawn, loss: Loss
) -> Scored:
    """The mean loss on a task's examples, as that task is met during the task `now`."""
    total, clipped, unscored = _evaluator(learner, loss)(state, drawn, now or drawn.info)
    ids = np.asarray(drawn.ids)[np.asarray(drawn.ids) != PADDING]
    return Scored(
        ids, min(float(total) / max(len(ids), 1), loss.range), int(clipped), int(unscored)
    )


@functools.lru_cache(maxsize=4)
def _drawer(draw: Draw) -> Callable[..., Drawn]:
    return jax.jit(functools.partial(draw_role, draw), static_argnums=2)


@functools.lru_cache(maxsize=4)
def _evaluator(learner: Learner, loss: Loss) -> Callable[..., Tree]:
    @jax.jit
    def total_loss(state: Tree, drawn: Drawn, now: TaskInfo) -> Tree:
        predict, (x, y, mask) = functools.partial(learner.predict_latest, state), drawn.batch
        measured = measure(loss, predict, drawn.info.as_of(now), x, y)
        return [jnp.where(mask, each, 0).sum() for each in measured]

    return total_loss
