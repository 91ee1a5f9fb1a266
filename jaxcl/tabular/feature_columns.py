"""Which of a file's columns are features, and of what kind."""

import bisect
import dataclasses

import pyarrow as pa

from jaxcl.errors import InputError
from jaxcl.tables import columns
from jaxcl.tables.headings import loose_name
from jaxcl.tables.table import Table
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.schema import Feature, Schema
from jaxcl.tabular.windows import Cut


def first_schema(table: Table, options: TableOptions, cut: Cut) -> Schema:
    """The features, by name, so that the order of the columns changes nothing."""
    roles = [n for n in (options.label, options.time, options.id) if n is not None]
    taken = [table.require(name) for name in roles]
    ignored = {table.require(name) for name in options.ignore}
    if len(set(taken)) < len(taken) or taken[0] in ignored:
        raise InputError("the label, time and id must be different columns, and the label used.")
    as_text = {table.require(name) for name in options.categorical}
    as_text |= {column for column, name in enumerate(table.names) if name in table.categorical}
    features, first = [], cut.order[: cut.edges[1]]
    for column, name in enumerate(table.names):
        if column not in taken and column not in ignored:
            if pa.types.is_nested(table.columns[column].type):
                raise InputError(
                    f"{table.path}, column {name!r} holds nested values, not numbers, text or "
                    "times. Convert it, or name it in `ignore`."
                )
            remedy = "Mend it, or name the column in `categorical` or `ignore`."
            kind = "text" if column in as_text else columns.kind(table, column, first, remedy)
            features.append(Feature(name, kind, kind))
    if not features:
        raise InputError(f"{table.path} has no column left to predict {options.label!r} from.")
    return Schema(sorted(features, key=lambda feature: (loose_name(feature.name), feature.name)))


def require_same_columns(table: Table, options: TableOptions, schema: Schema, only: bool) -> None:
    """Refuses a table that lacks a feature or, with `only`, has a column that is new."""
    features = [feature.name for feature in schema.features]
    missing = [name for name in features if table.find(name) is None]
    named = [*features, options.label, options.time, options.id, *options.ignore]
    known = {table.find(name) for name in named if name is not None}
    new = [name for column, name in enumerate(table.names) if column not in known]
    if missing or (new and only):
        changes = {"lacks": missing, "has gained": new if only else []}
        told = [f"{verb} {', '.join(map(repr, n[:10]))}" for verb, n in changes.items() if n]
        raise InputError(
            f"the columns have changed: {table.path} {' and '.join(told)}. Give it the columns "
            "that the model was made with, in any order."
            + " A new column can go in `ignore`."
            * bool(new and only)
        )


def with_settled_kind(table: Table, cut: Cut, feature: Feature) -> Feature:
    """A feature that has been empty takes the kind of the first window with a value for it."""
    if feature.kind != "empty":
        return feature

    def kind_before(edge: int) -> str:
        return columns.kind(table, table.require(feature.name), cut.order[:edge])

    def has_values_before(edge: int) -> bool:
        try:
            return kind_before(edge) != "empty"
        except InputError:
            return True  # They are mixed, which matters only in the first window that has any.

    last = bisect.bisect_left(cut.edges[:-1], True, lo=1, key=has_values_before)
    return dataclasses.replace(feature, kind=kind_before(cut.edges[last]))
