"""Sequences of tasks, and which example each uses for what."""

from typing import TYPE_CHECKING

from jaxcl.lazy import on_first_use
from jaxcl.streams.blurry_phases import blurry as blurry
from jaxcl.streams.class_tasks import classes as classes
from jaxcl.streams.dataset_stream import STREAMS, DatasetStream
from jaxcl.streams.generators import generated
from jaxcl.streams.given_tasks import from_tasks
from jaxcl.streams.permuted_pixels import permuted as permuted
from jaxcl.streams.roles import Roles
from jaxcl.streams.rotations import rotated as rotated
from jaxcl.streams.split_labels import split as split

if TYPE_CHECKING:
    from jaxcl.language.encoding import Encoding
    from jaxcl.language.stream import documents
    from jaxcl.tabular.options import TableOptions
    from jaxcl.tabular.stream import table

__all__ = [
    "DatasetStream",
    "Encoding",
    "Roles",
    "TableOptions",
    "documents",
    "from_tasks",
    "generated",
    "table",
    *STREAMS,
]
__getattr__ = on_first_use(
    __name__,
    {
        "language.encoding": ["Encoding"],
        "language.stream": ["documents"],
        "tabular.options": ["TableOptions"],
        "tabular.stream": ["table"],
    },
)
__dir__ = __all__.copy
