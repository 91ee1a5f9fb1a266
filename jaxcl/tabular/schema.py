"""What is known of a table's features and classes, and how cells become a model's inputs.

A schema only grows, and in the order of the rows, so what it says of one window never depends on
a later one.
"""

import bisect
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from jaxcl.errors import InputError
from jaxcl.tables import columns
from jaxcl.tables.columns import Categories
from jaxcl.tables.headings import loose_name
from jaxcl.tables.table import Table
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.windows import Cut

ROWS_FOR_OWN_SCALE = 30
"""A window with fewer values in a column is scaled like the last one that had enough."""
LARGEST_INPUT = 1e15
"""Its square still fits a float32."""


@dataclass(frozen=True)
class Feature:
    name: str
    kind: str
    """`number`, `text`, or `empty` until a window has a value for it."""
    first_kind: str
    """Its kind in the first window. An `empty` one has inputs of both kinds, and uses one."""
    categories: Sequence[str] = ()
    moments: Sequence[float] | None = None
    """The mean and deviation of the last window with enough values."""

    def within_windows(
        self, values: np.ndarray, edges: np.ndarray, rescale: bool
    ) -> tuple[np.ndarray, "Feature"]:
        """Each value in deviations from its own window's mean; NaN until one is large enough."""
        present, starts, sizes = ~np.isnan(values), edges[:-1], np.diff(edges)
        counts = np.add.reduceat(present, starts, dtype=int)

        def mean(each: np.ndarray) -> np.ndarray:
            return np.add.reduceat(np.where(present, each, 0), starts) / np.maximum(counts, 1)

        means = mean(values)
        own = np.stack([means, np.sqrt(mean((values - means.repeat(sizes)) ** 2))], axis=1)
        windows = np.arange(len(counts))
        source = np.maximum.accumulate(
            np.where(rescale & (counts >= ROWS_FOR_OWN_SCALE), windows, -1)
        )
        earlier = np.array([self.moments or (np.nan, np.nan)])
        centre, spread = np.where(source[:, None] < 0, earlier, own[source]).T
        # What is left of a constant column is rounding.
        spread = np.where(spread > 1e-12 * abs(centre), spread, np.inf)
        moments = self.moments if source[-1] < 0 else own[source[-1]].tolist()
        scaled = (values - centre.repeat(sizes)) / spread.repeat(sizes)
        return scaled, dataclasses.replace(self, moments=moments)


@dataclass(frozen=True)
class Schema:
    features: Sequence[Feature]
    classes: Sequence[str] = ()

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Schema":
        return cls([Feature(**feature) for feature in stored["features"]], stored["classes"])

    def widths(self, options: TableOptions) -> tuple[int, int]:
        """How many inputs are numbers, and how many are codes of categories."""
        kinds = [feature.first_kind for feature in self.features]
        numeric, coded = (sum(kind != other for kind in kinds) for other in ("text", "number"))
        return options.views * numeric, coded


def extend_vocabulary(
    known: Sequence[str], column: Categories, order: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """The cells in `order`, as positions in a vocabulary that gains new values; −1 if missing."""
    codes, first_rows = np.unique(ordered := column.codes[order], return_index=True)
    positions = {value: position for position, value in enumerate(known)}
    recoded = np.full(len(column.values) + 1, -1, np.int32)
    for code in codes[np.argsort(first_rows)].tolist():
        if code >= 0:
            recoded[code] = positions.setdefault(column.values[code], len(positions))
    return recoded[ordered], list(positions)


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
    new = [name for column, name in enumerate(table.names) if only and column not in known]
    if missing or new:
        changes = {"lacks": missing, "has gained": new}
        told = [f"{verb} {', '.join(map(repr, n[:10]))}" for verb, n in changes.items() if n]
        advice = " A new column can go in `ignore`." if new else ""
        raise InputError(
            f"the columns have changed: {table.path} {' and '.join(told)}. Give it the columns "
            f"that the model was made with, in any order.{advice}"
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
