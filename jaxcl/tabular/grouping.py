"""A table whose rows come in groups, cut down to rows that are independent."""

import dataclasses

import numpy as np

from jaxcl.data.groups import one_of_each
from jaxcl.errors import InputError
from jaxcl.tables.columns import label_cells
from jaxcl.tables.table_file import Table
from jaxcl.tabular.options import TableOptions


def one_row_a_group(table: Table, options: TableOptions, group: str) -> tuple[Table, TableOptions]:
    """Every row of a window is scored, so a second one of its group would not be fresh."""
    if options.labelled is not None:
        raise InputError(
            "a random subset of each window needs no independence, so with labelled (--labelled) "
            "there is no need for group (--group). Put that column in ignore (--ignore)."
        )
    names = np.array(label_cells(table, column := table.require(group)).to_pylist(), str)
    if (is_missing := names == "").any():
        raise table.error(int(is_missing.argmax()), column, "the group is missing. Fill it in.")
    rows = one_of_each(names, np.arange(len(table)))
    columns = [cells.take(rows) for cells in table.columns]
    return (
        dataclasses.replace(table, columns=columns, rows=table.rows[rows]),
        dataclasses.replace(options, ignore=(*options.ignore, group)),
    )
