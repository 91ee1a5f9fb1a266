"""A learner from a model and parts, and the learners that are known by name."""

from typing import Any

from jaxcl.errors import InputError
from jaxcl.learners.composed import Composed, Trained
from jaxcl.learners.part import Part, chain, to_evaluate
from jaxcl.learners.per_weight import require_positive_weights, shaped_like
from jaxcl.learners.training import Training
from jaxcl.options import Factory, declared, recorded
from jaxcl.types import Hyper, Model, Numeric, PlainLearner, Registry, Weights

PAPER_SCALE = 0.01
"""The posterior's standard deviation in the paper's experiments: σ² = 1e-4."""


@recorded(Training)
def compose(
    model: Model,
    *parts: Part,
    name: str | None = None,
    posterior_scale: Numeric | Weights = PAPER_SCALE,
    **training: Any,
) -> PlainLearner:
    """A learner that trains `model` by gradients, and calls `parts` in order as it goes.

    Args:
        model: the network to train.
        parts: with none, it is `sgd`.
        name: by default, the parts' names joined with `+`.
        posterior_scale: the noise that a `drawn` or `gibbs` predictor adds to each weight.

    >>> from jaxcl.learners import parts
    >>> from jaxcl.models import mlp
    >>> learner = compose(mlp([100]), parts.rehearse(500), parts.elastic_penalty(10.0), epochs=2)
    >>> learner.name, learner.hyper["strength"]
    ('replay+ewc', 10.0)
    """
    part = chain(*parts)
    model = part.extend(model) if part.extend else model
    options = Training(**training).for_model(model)
    require_positive_weights("posterior_scale", posterior_scale)
    own = {**options.hyper, "posterior_scale": posterior_scale}
    if taken := own.keys() & part.hyper.keys():
        raise InputError(f"a part cannot have the hyperparameter {min(taken)!r}: rename it.")
    update = Composed(model, part, options)

    def scale(hyper: Hyper, state: Trained) -> Numeric | Weights:
        given, trainable = hyper["posterior_scale"], state.weights._replace(frozen=None)
        return shaped_like(given, trainable) if isinstance(given, Weights) else given

    return PlainLearner(
        options.declaring(model),
        {**options.hyper, **part.hyper, **own},
        update.init,
        update,
        weights=lambda state: to_evaluate(part, state.weights, state.memory),
        scale=scale,
        name=name or part.name,
        batch_size=options.batch_size,
    )


LEARNERS = Registry()


def learner(factory: Factory) -> Factory:
    """Enrols a factory whose other keyword arguments are those of `Training`."""
    return LEARNERS.add(recorded(Training)(factory))


def composed_learner(factory: Factory) -> Factory:
    """Enrols a factory that hands its other keyword arguments to `compose`."""
    return LEARNERS.add(recorded(declared(compose, "posterior_scale"), Training)(factory))
