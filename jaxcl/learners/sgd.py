"""Plain fine-tuning: the paper's SGD baseline."""

from typing import Any

from jaxcl.learners.composition import PAPER_SCALE, compose
from jaxcl.learners.registry import learner
from jaxcl.types import Model, PlainLearner


@learner
def sgd(model: Model, *, posterior_scale: float = PAPER_SCALE, **training: Any) -> PlainLearner:
    """Trains on each task in turn, with nothing against forgetting.

    The default optimiser is Adam, as in the paper.

    Args:
        posterior_scale: the noise that a `drawn` or `gibbs` predictor adds to each weight.

    >>> from jaxcl.models import mlp
    >>> sgd(mlp([100]), learning_rate=0.01).hyper
    {'learning_rate': 0.01, 'weight_decay': 0.0, 'posterior_scale': 0.01}
    """
    return compose(model, posterior_scale=posterior_scale, **training)
