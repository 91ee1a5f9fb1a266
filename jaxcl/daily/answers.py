"""A file of predictions or of labels: one answer for each id."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcl.data import columns
from jaxcl.data.columns import Categories
from jaxcl.data.table import Table, read_table
from jaxcl.errors import InputError
from jaxcl.streams.tables.options import POWERS
from jaxcl.streams.tables.rows import read_ids

DEFAULT_ID, ROW_NUMBER = "id", "row"


class Answers(NamedTuple):
    table: Table
    id_column: str | None
    """`None` where rows are known by their numbers, from 1."""
    ids: Categories
    column: int
    values: np.ndarray | Categories

    def id_of(self, row: int) -> str:
        return self.ids.values[self.ids.codes[row]]

    def value_of(self, row: int) -> str | float | None:
        """`None` if it is missing."""
        if isinstance(self.values, Categories):
            return self.values.values[code] if (code := self.values.codes[row]) >= 0 else None
        return None if np.isnan(self.values[row]) else float(self.values[row])


def read_answers(
    path: Path, id_column: str | None, name: str | None, role: str, loss: str
) -> Answers:
    """Without a `name`, the answers are in the column called `role`, or the only one left."""
    table = read_table(path, [column for column in (id_column, name) if column is not None])
    if id_column is None and table.find(DEFAULT_ID) is not None:
        id_column = DEFAULT_ID
    if id_column is None:
        numbers = np.arange(len(table), dtype=np.int32)
        ids = Categories(numbers, list(map(str, range(1, len(table) + 1))))
    else:
        ids = read_ids(table, id_column)
    others = [c for c in range(len(table.names)) if id_column is None or c != table.find(id_column)]
    column = table.find(role) if name is None else table.require(name)
    if column is None and len(others) == 1:
        column = others[0]
    if column is None or column not in others:
        raise InputError(f"{path}: name the column of {role}s with --{role}, and of ids with --id.")
    read = columns.numbers if loss in POWERS else columns.categories
    return Answers(table, id_column, ids, column, read(table, column))


def refuse_scores(predictions: Answers) -> None:
    """Probabilities would equal no label, and the error would go on record as 100%."""
    table, column = predictions.table, predictions.column
    if isinstance(predictions.values, Categories) and len(predictions.values.values) > 2:
        try:
            numbers = columns.numbers(table, column)
        except InputError:
            return  # They are names.
        if (fractional := (numbers > 0) & (numbers < 1)).mean() > 0.5:
            raise table.error(
                int(fractional.argmax()),
                column,
                "this looks like a score, not a class. Give the predicted labels or, for "
                "regression, --loss absolute --loss-range K.",
            )


def loss_of(prediction: Any, label: Any, loss: str, largest: float) -> float:
    """A missing prediction or label is a full loss."""
    if prediction is None or label is None:
        return largest
    if loss not in POWERS:
        return float(prediction != label)
    error = abs(prediction - label)
    return (
        largest if error >= largest ** (1 / POWERS[loss]) else min(error ** POWERS[loss], largest)
    )
