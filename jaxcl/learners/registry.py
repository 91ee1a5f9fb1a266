"""The learners that the command line and stored folders know by name."""

from jaxcl.types import Registry

LEARNERS = Registry()
