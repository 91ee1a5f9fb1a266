"""A certificate that grows by a batch a day, for a model of ours or one trained elsewhere."""

from typing import TYPE_CHECKING

from jaxcl.audit.folder import status
from jaxcl.audit.planner import Need, labels_needed
from jaxcl.audit.recording import record
from jaxcl.audit.rises import Rise, time_to_alarm
from jaxcl.audit.sampling import Sample, sample
from jaxcl.audit.statements import Alarm, Answer, Check, LabelCounts, Verdict
from jaxcl.audit.status import AuditStatus, Status
from jaxcl.lazy import on_first_use

if TYPE_CHECKING:
    from jaxcl.tabular.updating import update

__all__ = [
    "Alarm",
    "Answer",
    "AuditStatus",
    "Check",
    "LabelCounts",
    "Need",
    "Rise",
    "Sample",
    "Status",
    "Verdict",
    "labels_needed",
    "record",
    "sample",
    "status",
    "time_to_alarm",
    "update",
]
__getattr__ = on_first_use(__name__, {"tabular.updating": ["update"]})
__dir__ = __all__.copy
