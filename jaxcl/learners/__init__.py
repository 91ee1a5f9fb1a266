"""Continual learners, as named tuples of pure functions."""

from typing import TYPE_CHECKING

from jaxcl.lazy import on_first_use
from jaxcl.learners import parts
from jaxcl.learners.agem import agem as agem
from jaxcl.learners.align import align as align
from jaxcl.learners.bayes_head import bayes_head as bayes_head
from jaxcl.learners.coda_prompt import coda_prompt as coda_prompt
from jaxcl.learners.composition import LEARNERS, compose
from jaxcl.learners.continual_backprop import continual_backprop as continual_backprop
from jaxcl.learners.der import der as der
from jaxcl.learners.er_ace import er_ace as er_ace
from jaxcl.learners.ewc import ewc as ewc
from jaxcl.learners.gdumb import gdumb as gdumb
from jaxcl.learners.icarl import icarl as icarl
from jaxcl.learners.inflora import inflora as inflora
from jaxcl.learners.joint import joint as joint
from jaxcl.learners.l2_init import l2_init as l2_init
from jaxcl.learners.l2p import l2p as l2p
from jaxcl.learners.lwf import lwf as lwf
from jaxcl.learners.mas import mas as mas
from jaxcl.learners.ncm import ncm as ncm
from jaxcl.learners.objective import minimise_certificate
from jaxcl.learners.olora import olora as olora
from jaxcl.learners.protocols import held_out, self_certified
from jaxcl.learners.ranpac import ranpac as ranpac
from jaxcl.learners.redo import redo as redo
from jaxcl.learners.replay import replay as replay
from jaxcl.learners.sgd import sgd as sgd
from jaxcl.learners.shrink_perturb import shrink_perturb as shrink_perturb
from jaxcl.learners.si import si as si
from jaxcl.learners.training import Descent, Training
from jaxcl.learners.vcl import vcl as vcl
from jaxcl.learners.vi import vi as vi

if TYPE_CHECKING:
    from jaxcl.tabular.learner import tabular

__all__ = [
    "Descent",
    "Training",
    "compose",
    "held_out",
    "minimise_certificate",
    "parts",
    "self_certified",
    "tabular",
    *LEARNERS,
]
__getattr__ = on_first_use(__name__, {"tabular.learner": ["tabular"]})
__dir__ = __all__.copy
