"""A certificate that grows by a batch a day, for a model of ours or one trained elsewhere."""

from typing import TYPE_CHECKING

from jaxcl.audit.folder import Sample, record, sample
from jaxcl.lazy import on_first_use
from jaxcl.store.standing import Status, status

if TYPE_CHECKING:
    from jaxcl.tabular.updating import update

__all__ = ["Sample", "Status", "record", "sample", "status", "update"]
__getattr__ = on_first_use(__name__, {"tabular.updating": ["update"]})
__dir__ = __all__.copy
