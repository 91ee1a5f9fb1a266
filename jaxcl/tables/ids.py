"""The columns that tell rows apart, or that relate them."""

import numpy as np

from jaxcl.tables import columns
from jaxcl.tables.columns import Categories
from jaxcl.tables.table import Table


def read_ids(table: Table, name: str) -> Categories:
    """A column in which every row has a value of its own."""
    column = table.require(name)
    ids = columns.categories(table, column, "id")
    if (ids.codes < 0).any():
        raise table.error(int(ids.codes.argmin()), column, "the id is missing. Fill it in.")
    repeated = np.ones(len(table), bool)
    repeated[np.unique(ids.codes, return_index=True)[1]] = False
    if repeated.any():
        row = int(repeated.argmax())
        problem = f"the id {ids.values[ids.codes[row]]!r} is there twice. Keep one row for each."
        raise table.error(row, column, problem)
    return ids


def read_groups(table: Table, column: int) -> np.ndarray:
    """A column of names that related rows share."""
    names = np.array(columns.label_cells(table, column).to_pylist(), str)
    if (is_missing := names == "").any():
        raise table.error(int(is_missing.argmax()), column, "the group is missing. Fill it in.")
    return names
