"""Scores the predictors of a `paper` run on images that it never trains on.

The stream's reserve gives each task images of its own. They reach no learner, so a task's
predictor, one draw from its posterior, is fixed before they are seen, and its KL for them is 0.
That is the `holdout` protocol with the `drawn` predictor, without a second training run.
"""

import functools

import jax
import numpy as np

from jaxcl.bounds import gaussian_draw
from jaxcl.engine import Run
from jaxcl.engine.losses import measure
from jaxcl.engine.scoring import Predictor
from jaxcl.engine.task_step import Keys
from jaxcl.losses import ZERO_ONE
from jaxcl.streams import DatasetStream
from jaxcl.types import Key, Learner, TaskInfo, Tree


def holdout_ids(run: Run, start: int) -> np.ndarray:
    """A row for each finished task from position `start` on."""
    return run.experiment.stream.ids(Keys.of(run.key).stream, range(start, run.tasks), "reserve")


def holdout_errors(run: Run) -> int:
    """The last finished task's errors on its own holdout images."""
    return count_errors(run, holdout_ids(run, run.tasks - 1)[0])


def count_errors(run: Run, ids: np.ndarray) -> int:
    """How many of these images, as the last finished task presents them, its draw gets wrong."""
    stream, keys = run.experiment.stream, Keys.of(run.key)
    description = stream.description(keys.stream, run.tasks - 1)
    # The engine folds a task's number into this key, and no task has the number 2³¹.
    key = jax.random.fold_in(jax.random.fold_in(keys.score, 2**31), run.tasks)
    drawn, examples = (run.predictor, key, run.last_task), stream.dataset.rows(ids)
    return int(_errors(stream, run.experiment.learner, *drawn, description, *examples))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _errors(
    stream: DatasetStream,
    learner: Learner,
    predictor: Predictor,
    key: Key,
    info: TaskInfo,
    description: Tree,
    x: jax.Array,
    y: jax.Array,
) -> jax.Array:
    weights = gaussian_draw(key, predictor.posterior)
    predict = functools.partial(learner.predict, predictor.context, weights)
    return measure(ZERO_ONE, predict, info, *stream.transform(description, x, y)).losses.sum()


def failed_premises(run: Run) -> dict[int, str]:
    """Why the holdout images give no certificate. Empty if they give one."""
    failed, ids = dict(run.experiment.failed_premises), holdout_ids(run, 0).ravel()
    pools = run.experiment.stream.pools
    pool = np.union1d(ids, pools.reserve)
    if run.audit.seen[pool].any() or np.isin(pool, pools.test).any():
        failed[1] = "some holdout images were also trained or tested on"
    elif len(np.unique(ids)) < len(ids):
        failed[1] = "some holdout images serve more than one task"
    return failed
