"""The parts that `compose` makes a learner from, and what it takes to write another."""

from jaxcl.learners.ewc import elastic_penalty
from jaxcl.learners.part import Examples, Now, Part, chain
from jaxcl.learners.replay import rehearse
from jaxcl.learners.reservoir import Reservoir
from jaxcl.learners.si import synaptic_penalty

__all__ = [
    "Examples",
    "Now",
    "Part",
    "Reservoir",
    "chain",
    "elastic_penalty",
    "rehearse",
    "synaptic_penalty",
]
