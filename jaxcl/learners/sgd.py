"""Plain fine-tuning: the paper's SGD baseline."""

from typing import Any

from jaxcl.learners.composition import compose, composed_learner
from jaxcl.types import Model, PlainLearner


@composed_learner
def sgd(model: Model, **training: Any) -> PlainLearner:
    """Trains on each task in turn, with nothing against forgetting.

    The default optimiser is Adam, as in the paper.

    Args:
        model: the network to train.

    >>> from jaxcl.models import mlp
    >>> sgd(mlp([100]), learning_rate=0.01).hyper
    {'learning_rate': 0.01, 'weight_decay': 0.0, 'posterior_scale': 0.01}
    """
    return compose(model, **training)
