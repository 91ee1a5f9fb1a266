"""A certificate that grows by a batch a day, for a model of ours or one trained elsewhere."""

from jaxcl.daily.auditing import Sample, record, sample
from jaxcl.daily.standing import Status, status
from jaxcl.daily.updating import update

__all__ = ["Sample", "Status", "record", "sample", "status", "update"]
