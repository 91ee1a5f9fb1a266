"""Files to arrays."""

from jaxcl.data.dataset import Dataset, from_arrays
from jaxcl.data.sources import load

__all__ = ["Dataset", "from_arrays", "load"]
