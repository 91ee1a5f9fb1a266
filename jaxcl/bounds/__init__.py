"""The mathematics: divergences, bounds, the ledger and the certificate.

Every bound takes `(empirical_risk, kl, samples, tasks)`, the fields of `Totals`.
"""

from jaxcl.bounds.binary_kl import kl_inverse, single_kl
from jaxcl.bounds.certificate import Certificate, Terms
from jaxcl.bounds.certification import bound_curve, certify
from jaxcl.bounds.gaussian import gaussian_draw, gaussian_kl, gaussian_log_ratio
from jaxcl.bounds.ledger import Ledger, Provenance
from jaxcl.bounds.mixture import anytime, tuned_mixture
from jaxcl.bounds.paper import eq1, eq2, eq3, hoeffding, subgaussian
from jaxcl.bounds.planner import samples_needed
from jaxcl.bounds.premises import Premise
from jaxcl.bounds.settings import Settings
from jaxcl.types import Gaussian, Totals

__all__ = [
    "Certificate",
    "Gaussian",
    "Ledger",
    "Premise",
    "Provenance",
    "Settings",
    "Terms",
    "Totals",
    "anytime",
    "bound_curve",
    "certify",
    "eq1",
    "eq2",
    "eq3",
    "gaussian_draw",
    "gaussian_kl",
    "gaussian_log_ratio",
    "hoeffding",
    "kl_inverse",
    "samples_needed",
    "single_kl",
    "subgaussian",
    "tuned_mixture",
]
