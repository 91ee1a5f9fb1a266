"""Continual learners, as named tuples of pure functions."""

from collections.abc import Callable
from typing import Any

from jaxcl.learners.elastic import ewc
from jaxcl.learners.fine_tuning import sgd
from jaxcl.learners.protocols import held_out, self_certified
from jaxcl.learners.rehearsal import replay
from jaxcl.learners.synaptic import si
from jaxcl.learners.training import Descent, Training
from jaxcl.learners.variational import vi

__all__ = ["Descent", "Training", "ewc", "held_out", "replay", "self_certified", "sgd", "si", "vi"]

LEARNERS: dict[str, Callable[..., Any]] = {
    "sgd": sgd,
    "ewc": ewc,
    "si": si,
    "replay": replay,
    "vi": vi,
}
