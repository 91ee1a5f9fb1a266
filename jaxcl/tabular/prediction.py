"""A stored model's predictions for the rows of a file."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcl.errors import InputError
from jaxcl.tables.columns import categories
from jaxcl.tables.table import read_table
from jaxcl.tables.table_file import TableSource
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.rows import read_rows
from jaxcl.tabular.schema import Schema
from jaxcl.tabular.windows import with_time_features


class Predictions(NamedTuple):
    """For each row of a file, in its order."""

    values: list[Any]
    """The class's label, or for regression the number."""
    ids: list[str] | None = None
    """If the file has the id column."""
    id_column: str | None = None


def predict_table(
    source: TableSource,
    stored: Mapping[str, Any],
    outputs_of: Callable[[np.ndarray], np.ndarray],
    which: str,
    whole_windows: bool,
    date_order: str | None = None,
) -> Predictions:
    """`stored` is what `TableStream.stored` gave."""
    options, schema = TableOptions(**stored["table"]), Schema.from_dict(stored["schema"])
    options = dataclasses.replace(options, date_order=date_order or options.date_order)
    needed = options.time if options.time_features else schema.features[0].name
    features = [feature.name for feature in schema.features]
    table = with_time_features(read_table(source, [str(needed)], features), options)
    # The file need not have the id, nor the time unless that cuts windows.
    chosen, is_timed = dataclasses.replace(options, id=None), whole_windows or options.time_features
    if options.time is not None and (not is_timed or table.find(options.time) is None):
        chosen = dataclasses.replace(chosen, time=None, every=None)
    rows = read_rows(table, chosen, schema, with_labels=False, rescale=whole_windows)
    outputs = outputs_of(rows.x)[np.argsort(rows.cut.order)]
    if np.isnan(outputs).any():
        raise InputError(f"the {which} model had seen no label, so it cannot predict.")
    ids, id_column = None, None
    if options.id is not None and (column := table.find(options.id)) is not None:
        id_column = table.names[column]
        codes, names = categories(table, column, "id")
        ids = [names[code] if code >= 0 else "" for code in codes.tolist()]
    if options.is_regression:
        return Predictions([float(str(value)) for value in outputs[:, 0]], ids, id_column)
    return Predictions([schema.classes[number] for number in outputs.argmax(1)], ids, id_column)
