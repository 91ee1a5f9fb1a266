"""Sequences of tasks, and which example each uses for what."""

from collections.abc import Callable
from typing import Any

from jaxcl.streams.class_groups import classes
from jaxcl.streams.dataset_stream import DatasetStream
from jaxcl.streams.permuted_pixels import permuted
from jaxcl.streams.roles import Roles
from jaxcl.streams.split_labels import split
from jaxcl.streams.tables.options import TableOptions
from jaxcl.streams.tables.stream import table

__all__ = ["DatasetStream", "Roles", "TableOptions", "classes", "permuted", "split", "table"]

STREAMS: dict[str, Callable[..., Any]] = {"permuted": permuted, "split": split, "classes": classes}
"""The streams over a `Dataset`."""
