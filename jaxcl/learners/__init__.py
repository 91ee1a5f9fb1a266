"""Continual learners, as named tuples of pure functions."""

from jaxcl.learners.alignment import align as align
from jaxcl.learners.bound_descent import bayes_head as bayes_head
from jaxcl.learners.elastic import ewc as ewc
from jaxcl.learners.fine_tuning import sgd as sgd
from jaxcl.learners.objective import minimise_certificate
from jaxcl.learners.protocols import held_out, self_certified
from jaxcl.learners.registry import LEARNERS
from jaxcl.learners.rehearsal import replay as replay
from jaxcl.learners.synaptic import si as si
from jaxcl.learners.tabular_rows import tabular
from jaxcl.learners.training import Descent, Training
from jaxcl.learners.variational import vi as vi

__all__ = ["Descent", "Training", "held_out", "minimise_certificate", "self_certified", "tabular"]
__all__ += LEARNERS
