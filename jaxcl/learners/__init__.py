"""Continual learners, as named tuples of pure functions."""

from collections.abc import Callable
from typing import Any

from jaxcl.learners.alignment import align
from jaxcl.learners.bound_descent import bayes_head
from jaxcl.learners.elastic import ewc
from jaxcl.learners.fine_tuning import sgd
from jaxcl.learners.objective import minimise_certificate
from jaxcl.learners.protocols import held_out, self_certified
from jaxcl.learners.rehearsal import replay
from jaxcl.learners.synaptic import si
from jaxcl.learners.tabular_rows import tabular
from jaxcl.learners.training import Descent, Training
from jaxcl.learners.variational import vi

__all__ = [
    "Descent",
    "Training",
    "align",
    "bayes_head",
    "ewc",
    "held_out",
    "minimise_certificate",
    "replay",
    "self_certified",
    "sgd",
    "si",
    "tabular",
    "vi",
]

LEARNERS: dict[str, Callable[..., Any]] = {
    "sgd": sgd,
    "ewc": ewc,
    "si": si,
    "replay": replay,
    "vi": vi,
    "bayes_head": bayes_head,
    "align": align,
}
