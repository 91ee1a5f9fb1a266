"""Sequences of tasks, and which example each uses for what."""

from jaxcl.streams.class_groups import classes as classes
from jaxcl.streams.dataset_stream import STREAMS, DatasetStream
from jaxcl.streams.permuted_pixels import permuted as permuted
from jaxcl.streams.roles import Roles
from jaxcl.streams.split_labels import split as split
from jaxcl.streams.tables.options import TableOptions
from jaxcl.streams.tables.stream import table

__all__ = ["DatasetStream", "Roles", "TableOptions", "table", *STREAMS]
