"""A learner for the scope `seen`, whose predictor must serve every task so far."""

import functools

import jax

from jaxcl.learners.protocols import held_out
from jaxcl.types import Batch, Hyper, Key, Learner, PlainLearner, Prior, TaskInfo, Tree


# Cached, so that running the same learner again finds its compiled program.
@functools.lru_cache(maxsize=16)
def for_every_task(given: Learner | PlainLearner) -> Learner:
    """Scores the model as it stands, with all its heads. The learner never gets the sample."""
    learner = held_out(given) if isinstance(given, PlainLearner) else given

    def prepare(key: Key, hyper: Hyper, state: Tree, info: TaskInfo, train: Batch) -> Tree:
        state, _, metrics = learner.prepare(key, hyper, state, info, train)
        context = given.weights(state) if isinstance(given, PlainLearner) else state
        return state, Prior(context), metrics

    def fit(key: Key, hyper: Hyper, state: Tree, *_: Tree) -> Tree:
        return state, None, {}

    def predict(context: Tree, z: None, info: TaskInfo, x: jax.Array) -> jax.Array:
        apply = given.model.apply if isinstance(given, PlainLearner) else given.predict_latest
        return apply(context, info, x)

    return learner._replace(prepare=prepare, fit=fit, predict=predict)
