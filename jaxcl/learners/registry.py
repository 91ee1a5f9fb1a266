"""The learners that the command line and stored folders know by name."""

from jaxcl.learners.composition import compose
from jaxcl.learners.training import Training
from jaxcl.options import Factory, declared, recorded
from jaxcl.types import Registry

LEARNERS = Registry()


def learner(factory: Factory) -> Factory:
    """Enrols a factory whose other keyword arguments are those of `Training`."""
    return LEARNERS.add(recorded(Training)(factory))


def composed_learner(factory: Factory) -> Factory:
    """Enrols a factory that hands its other keyword arguments to `compose`."""
    return LEARNERS.add(recorded(declared(compose, "posterior_scale"), Training)(factory))
