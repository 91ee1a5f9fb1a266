"""Several learners on the same tasks and bound samples, and which differences are proved."""

from jaxcl.comparing.differences import Difference
from jaxcl.comparing.results import Comparison
from jaxcl.comparing.running import compare

__all__ = ["Comparison", "Difference", "compare"]
