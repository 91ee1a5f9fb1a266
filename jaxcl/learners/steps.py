"""How a plain learner takes a task a minibatch at a time, for the online protocol.

`begin` gives `during`, the state within a task, and may look at the first minibatch, which `step`
then gets too. `predict` is for the task itself, and `predict_any` for any. `end` gives the state
after the task, from that before it and all of its examples.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxcl.errors import InputError
from jaxcl.learners.composed import Composed
from jaxcl.learners.training import Progress
from jaxcl.types import Batch, Hyper, Key, Metrics, PlainLearner, TaskInfo, Tree


@dataclass(frozen=True)
class EachAsATask:
    """Hands each minibatch to `update`, as if it were a whole task."""

    plain: PlainLearner

    def begin(self, key: Key, hyper: Hyper, state: Tree, info: TaskInfo, first: Batch) -> Tree:
        metrics = jax.eval_shape(lambda: self.plain.update(key, hyper, state, info, first)[1])
        return state, jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), metrics)

    def step(
        self, key: Key, hyper: Hyper, during: Tree, info: TaskInfo, some: Batch, at: Progress
    ) -> Tree:
        state, latest = self.plain.update(key, hyper, during[0], info, some)
        share = some.mask.sum() / jnp.maximum(at.rows, 1)
        return state, jax.tree.map(lambda mean, new: mean + share * new, during[1], latest)

    def predict(self, during: Tree, info: TaskInfo, x: Tree) -> Tree:
        plain, state = self.plain, during[0]
        if plain.predict_latest is not None:
            return plain.predict_latest(state, info, x)
        return plain.model.apply(plain.weights(state), info, x)

    def predict_any(
        self, state: Tree, during: Tree, now: TaskInfo, info: TaskInfo, x: Tree
    ) -> Tree:
        return self.predict(during, info, x)

    def end(
        self, key: Key, hyper: Hyper, state: Tree, during: Tree, info: TaskInfo, batch: Batch
    ) -> tuple[Tree, Metrics]:
        return during


def steps_of(plain: PlainLearner, boundaries: bool) -> Composed | EachAsATask:
    """Without `boundaries`, whatever a method does between tasks it does between minibatches."""
    if not isinstance(update := plain.update, Composed):
        return EachAsATask(plain)
    if update.part.whole_task:
        raise InputError(f"{plain.name} needs a task's examples all at once: use holdout.")
    if update.part.counts_tasks and not boundaries:
        raise InputError(
            f"{plain.name} counts the tasks, which it cannot without boundaries. Use another "
            "learner or, if it has one, switch off `weigh_by_tasks` or drop `train_from`."
        )
    has_steps = update.part.examples is None and (boundaries or not update.minds_boundaries)
    return update if has_steps else EachAsATask(plain)
