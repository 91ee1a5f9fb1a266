"""Continual learners, as named tuples of pure functions."""

from collections.abc import Callable
from typing import Any

from jaxcl.learners.elastic import ewc
from jaxcl.learners.fine_tuning import sgd
from jaxcl.learners.protocols import held_out, self_certified
from jaxcl.learners.training import Descent, Training
from jaxcl.learners.variational import vi

__all__ = ["Descent", "Training", "ewc", "held_out", "self_certified", "sgd", "vi"]

LEARNERS: dict[str, Callable[..., Any]] = {"sgd": sgd, "ewc": ewc, "vi": vi}
