"""Oracle bounds on regression streams, with exact Gibbs posteriors and SGLD to test them on.

An oracle bound needs the true task distributions and holds in a limit. It is not a certificate.
"""

from jaxcl.oracle.bounds import corollary_a7, eq4, eq5, lemma_a4, scenario_bound
from jaxcl.oracle.experiment import OracleProgram, OracleTrace, program, run_oracle
from jaxcl.oracle.gibbs import empirical, expected, expected_gibbs
from jaxcl.oracle.models import MLP, Linear
from jaxcl.oracle.paths import accumulated_sgld, empirical_gibbs, warm_start_sgld
from jaxcl.oracle.results import OracleResult
from jaxcl.oracle.risk import true_risk
from jaxcl.oracle.samplers import accumulated, warm_start
from jaxcl.oracle.scenarios import regression_stream, scenario
from jaxcl.oracle.settings import Langevin, OracleSettings
from jaxcl.oracle.sgld import SGLD

__all__ = [
    "MLP",
    "SGLD",
    "Langevin",
    "Linear",
    "OracleProgram",
    "OracleResult",
    "OracleSettings",
    "OracleTrace",
    "accumulated",
    "accumulated_sgld",
    "corollary_a7",
    "empirical",
    "empirical_gibbs",
    "eq4",
    "eq5",
    "expected",
    "expected_gibbs",
    "lemma_a4",
    "program",
    "regression_stream",
    "run_oracle",
    "scenario",
    "scenario_bound",
    "true_risk",
    "warm_start",
    "warm_start_sgld",
]
