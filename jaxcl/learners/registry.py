"""The learners that the command line and stored folders know by name."""

from jaxcl.learners.training import Training
from jaxcl.options import Factory, recorded
from jaxcl.types import Registry

LEARNERS = Registry()


def learner(factory: Factory) -> Factory:
    """Enrols a factory whose other keyword arguments are those of `Training`."""
    return LEARNERS.add(recorded(Training)(factory))
