"""A table whose rows come in groups, cut down to rows that are independent."""

import dataclasses

import numpy as np

from jaxcl.data.groups import one_of_each
from jaxcl.errors import InputError
from jaxcl.tables.ids import read_groups
from jaxcl.tables.table_file import Table
from jaxcl.tabular.options import TableOptions


def one_row_a_group(table: Table, options: TableOptions, group: str) -> tuple[Table, TableOptions]:
    """Every row of a window is scored, so a second one of its group would not be fresh."""
    if options.labelled is not None:
        raise InputError(
            "a random subset of each window needs no independence, so with `labelled` there is no "
            "need for `group`. Put that column in `ignore`."
        )
    rows = one_of_each(read_groups(table, table.require(group)), np.arange(len(table)))
    return table.take(rows), dataclasses.replace(options, ignore=(*options.ignore, group))
