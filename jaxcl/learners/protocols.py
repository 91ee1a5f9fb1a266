"""The wrappers that turn a plain learner into a certified one."""

from typing import Any

from jaxcl.learners.composition import PAPER_SCALE
from jaxcl.models.heads import task_part
from jaxcl.types import (
    Batch,
    Fit,
    Gaussian,
    Hyper,
    Key,
    Learner,
    Metrics,
    PlainLearner,
    Prior,
    TaskInfo,
    Totals,
    Tree,
    Weights,
)


def held_out(plain: PlainLearner, *, stochastic: bool = False, absorb: bool = False) -> Learner:
    """For `holdout`: the predictor is the model before it sees the sample, so the KL is 0.

    With `absorb`, the model then trains on the sample, which helps later tasks. `stochastic`
    keeps the noise on the weights, for the `drawn` and `gibbs` predictors.

    Args:
        plain: the method to wrap.
    """

    def fit(
        key: Key, hyper: Hyper, state: Tree, info: TaskInfo, prior: Prior, sample: Batch, _: Totals
    ) -> tuple[Tree, Gaussian | None, Metrics]:
        state, metrics = plain.update(key, hyper, state, info, sample)
        return state, prior.gaussian, metrics

    return _wrap(
        plain, stochastic, fit if absorb else None, held_out=True, noisy=stochastic, absorb=absorb
    )


def self_certified(plain: PlainLearner) -> Learner:
    """For `self` and `paper`: the model trains on the sample, and pays the KL of that move.

    Args:
        plain: the method to wrap.
    """

    def fit(
        key: Key, hyper: Hyper, state: Tree, info: TaskInfo, prior: Prior, sample: Batch, _: Totals
    ) -> tuple[Tree, Gaussian | None, Metrics]:
        state, metrics = plain.update(key, hyper, state, info, sample)
        return state, _gaussian(plain, hyper, state, info), metrics

    return _wrap(plain, True, fit)


def _gaussian(plain: PlainLearner, hyper: Hyper, state: Tree, info: TaskInfo) -> Gaussian:
    scale = PAPER_SCALE if plain.scale is None else plain.scale(hyper, state)
    scale = task_part(scale, info) if isinstance(scale, Weights) else scale
    return Gaussian(task_part(plain.weights(state), info), scale)


def _wrap(plain: PlainLearner, stochastic: bool, fit: Fit | None, **choices: bool) -> Learner:
    def prepare(
        key: Key, hyper: Hyper, state: Tree, info: TaskInfo, train: Batch
    ) -> tuple[Tree, Prior, Metrics]:
        has_data = len(train.mask) > 0
        state, metrics = plain.update(key, hyper, state, info, train) if has_data else (state, {})
        weights = plain.weights(state)
        if stochastic:
            return state, Prior(weights.frozen, _gaussian(plain, hyper, state, info)), metrics
        return state, Prior(task_part(weights, info)._replace(frozen=weights.frozen)), metrics

    def predict(context: Tree, z: Weights | None, info: TaskInfo, x: Tree) -> Tree:
        return plain.model.apply(context if z is None else z._replace(frozen=context), info, x)

    def predict_latest(state: Tree, info: TaskInfo, x: Tree) -> Tree:
        return plain.model.apply(plain.weights(state), info, x)

    def options() -> dict[str, Any]:
        return {"model": plain.model, **plain.options(), **choices}

    functions = plain.init, prepare, fit, predict, plain.predict_latest or predict_latest
    # Without `hyper`, so that it can be hashed.
    bare = plain._replace(hyper=None)  # type: ignore[arg-type]
    history = plain.model.pretrained_on, options, (*plain.model.history, *plain.tuned_on), bare
    return Learner(plain.hyper, *functions, plain.name, *history, plain.model.pretrained)
