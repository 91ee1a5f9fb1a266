"""The mathematics: divergences, bounds, the ledger and the certificate.

Every bound takes `(empirical_risk, kl, samples, tasks)`, the fields of `Totals`, but for the two
that need sealed examples: `exact` and `variance_adaptive`.
"""

from typing import TYPE_CHECKING

from jaxcl.bounds.binary_kl import kl_inverse
from jaxcl.bounds.binary_kl import single_kl as single_kl
from jaxcl.bounds.budget import Budget
from jaxcl.bounds.certificate import Certificate, Terms
from jaxcl.bounds.certification import bound_curve, certify
from jaxcl.bounds.definition import BOUNDS
from jaxcl.bounds.ledger import Ledger
from jaxcl.bounds.mixture import anytime as anytime
from jaxcl.bounds.mixture import tuned_mixture
from jaxcl.bounds.one_model import certify_model
from jaxcl.bounds.paired import Difference, paired_difference
from jaxcl.bounds.paper import eq1 as eq1
from jaxcl.bounds.paper import eq2 as eq2
from jaxcl.bounds.paper import eq3 as eq3
from jaxcl.bounds.paper import hoeffding as hoeffding
from jaxcl.bounds.paper import subgaussian as subgaussian
from jaxcl.bounds.planner import samples_needed
from jaxcl.bounds.premises import Premise, Provenance
from jaxcl.bounds.sealed import exact, variance_adaptive
from jaxcl.bounds.settings import Settings
from jaxcl.bounds.statement import Statement
from jaxcl.lazy import on_first_use
from jaxcl.types import Gaussian, Totals

if TYPE_CHECKING:
    from jaxcl.bounds.gaussian import gaussian_draw, gaussian_kl, gaussian_log_ratio

__all__ = [
    "Budget",
    "Certificate",
    "Difference",
    "Gaussian",
    "Ledger",
    "Premise",
    "Provenance",
    "Settings",
    "Statement",
    "Terms",
    "Totals",
    "bound_curve",
    "certify",
    "certify_model",
    "exact",
    "gaussian_draw",
    "gaussian_kl",
    "gaussian_log_ratio",
    "kl_inverse",
    "paired_difference",
    "samples_needed",
    "tuned_mixture",
    "variance_adaptive",
    *BOUNDS,
]
# These take pytrees, for which they need JAX.
__getattr__ = on_first_use(
    __name__, {"bounds.gaussian": ["gaussian_draw", "gaussian_kl", "gaussian_log_ratio"]}
)
__dir__ = __all__.copy
