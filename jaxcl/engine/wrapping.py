"""A learner as the engine drives it, under each protocol."""

import functools

import jax

from jaxcl.bounds.premises import BLOCKS, NEXT, ONLINE, SEEN
from jaxcl.errors import InputError
from jaxcl.learners.protocols import held_out, self_certified
from jaxcl.types import Batch, Hyper, Key, Learner, PlainLearner, Prior, TaskInfo, Tree


def wrapped(
    learner: Learner | PlainLearner, protocol: str, scope: str | None, predictor: str, trains: bool
) -> Learner:
    """Without its `hyper`, which each run has. `trains` says that there are training examples."""
    return _wrapped(learner._replace(hyper=None), protocol, scope, predictor, trains)  # type: ignore[arg-type]


# Cached, so that running the same learner again finds its compiled program.
@functools.lru_cache(maxsize=16)
def _wrapped(
    learner: Learner | PlainLearner, protocol: str, scope: str | None, predictor: str, trains: bool
) -> Learner:
    is_fixed = predictor == "fixed"
    if scope in (SEEN, NEXT):
        if not is_fixed:
            raise InputError(f"the scope {scope} is for the fixed predictor, not {predictor}.")
        return _as_it_stands(learner, before=scope == NEXT)
    if protocol == ONLINE and not is_fixed:
        raise InputError("online scores the model as it stands, so its predictor is fixed.")
    if predictor == BLOCKS:
        return learner._replace(fit=None) if isinstance(learner, Learner) else held_out(learner)
    if isinstance(learner, Learner):
        is_sealed = protocol == "holdout" and is_fixed and trains and not learner.absorbs
        return learner._replace(fit=None) if is_sealed else learner
    if protocol == "holdout":
        return held_out(learner, stochastic=not is_fixed, absorb=not trains)
    if protocol == ONLINE:
        return held_out(learner)
    return held_out(learner, absorb=True) if is_fixed else self_certified(learner)


def _as_it_stands(given: Learner | PlainLearner, before: bool) -> Learner:
    """Scores the whole model, after the task or `before` it. The learner never gets the sample."""
    learner = held_out(given) if isinstance(given, PlainLearner) else given

    def prepare(key: Key, hyper: Hyper, state: Tree, info: TaskInfo, train: Batch) -> Tree:
        after, _, metrics = learner.prepare(key, hyper, state, info, train)
        scored = state if before else after
        context = given.weights(scored) if isinstance(given, PlainLearner) else scored
        return after, Prior(context), metrics

    def predict(context: Tree, z: None, info: TaskInfo, x: jax.Array) -> jax.Array:
        apply = given.model.apply if isinstance(given, PlainLearner) else given.predict_latest
        return apply(context, info, x)

    return learner._replace(prepare=prepare, fit=None, predict=predict)
