"""A file of predictions or of labels: one answer for each id."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from jaxcl.bounds.named_losses import POWERS
from jaxcl.errors import InputError
from jaxcl.store.traces import ROW_NUMBER
from jaxcl.tables import columns
from jaxcl.tables.columns import Categories
from jaxcl.tables.digests import cell_digests, data_hash, row_digests
from jaxcl.tables.ids import read_ids
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table import Table, read_table
from jaxcl.tables.table_file import TableSource

ID_COLUMNS = ("id", ROW_NUMBER)
ANY_TEXT = "text"
"""In place of a loss, for answers that are neither classes nor numbers."""


class Answers(NamedTuple):
    table: Table
    id_column: str | None
    """`None` where rows are known by their places, from 1."""
    ids: Categories
    column: int
    values: np.ndarray | Categories
    rule: LabelRule

    def id_of(self, row: int) -> str:
        return self.ids.values[self.ids.codes[row]]

    def value_of(self, row: int) -> str | float | None:
        """`None` if it is missing."""
        if isinstance(self.values, Categories):
            return self.values.values[code] if (code := self.values.codes[row]) >= 0 else None
        return None if np.isnan(self.values[row]) else float(self.values[row])


def read_answers(
    source: TableSource,
    id_column: str | None,
    name: str | None,
    role: str,
    loss: str,
    never: Iterable[str],
    distinct: bool = True,
    *,
    rule: LabelRule,
    beside: Iterable[str | None] = (),
) -> Answers:
    """Without a `name`, the answers are in the column called `role`, or the only one left.

    That one is `never` taken if it has one of those names. Unless ids must be `distinct`, they
    may recur or be missing. The table must also have the columns named `beside`.
    """
    named = [column for column in (id_column, name, *beside) if column is not None]
    table = read_table(source, named, [role, "id"])
    id_column = id_column or next((n for n in ID_COLUMNS if table.find(n) is not None), None)
    if id_column is None or distinct:
        ids = _places(table) if id_column is None else read_ids(table, id_column)
    else:
        ids = columns.categories(table, table.require(id_column), "id")
    taken = None if id_column is None else table.find(id_column)
    others = [column for column in range(len(table.names)) if column != taken]
    column = table.find(role) if name is None else table.require(name)
    barred = set(map(table.find, never))
    if column is None and len(others) == 1 and others[0] not in barred:
        column = others[0]
    if column is None or column not in others:
        possible = ", ".join([repr(table.names[c]) for c in others if c not in barred][:10])
        remedy = f"Give a file that has the {role}s, or name it with `{role}`."
        if possible:
            remedy = f"If the {role}s are in one of {possible}, give `{role}`."
        raise InputError(f"{table.path} has no column named {role!r}. {remedy}")
    values: np.ndarray | Categories
    if loss == ANY_TEXT:
        values = columns.categories(table, column, "id")
    elif loss in POWERS:
        values = columns.numbers(table, column, rule.missing)
    else:
        # Only the drawn rows' labels are judged, once they are beside their predictions.
        values = columns.labels(table, column, rule, "marks" if role == "prediction" else "nothing")
    return Answers(table, id_column, ids, column, values, rule)


def _places(table: Table) -> Categories:
    # In a file of one column, a blank line is a missing prediction.
    late_start = len(table.names) == 1 and len(table) > 0 and table.rows[0] > 2
    if late_start or (np.diff(table.rows) != 1).any():
        raise InputError(
            f"{table.path} has blank or other extra lines, so its rows cannot be known by their "
            "numbers. Give it an id column."
        )
    return Categories(
        np.arange(len(table), dtype=np.int32), list(map(str, range(1, len(table) + 1)))
    )


def batch_hash(answers: Answers, ids: np.ndarray | None = None) -> str:
    """Row numbers recur every day, so beside them any other column helps to tell days apart.

    `ids` are the ids' digests, if they are at hand.
    """
    table, parts = answers.table, [answers.values]
    if answers.id_column in (None, ROW_NUMBER):
        others = set(table.names) - {table.names[answers.column]}
        for name in sorted(others):
            with suppress(InputError):  # Lists and bytes have no text, and no part in an audit.
                parts.append(columns.categories(table, table.require(name), "id"))
    return data_hash(row_digests(parts, cell_digests(answers.ids) if ids is None else ids))
