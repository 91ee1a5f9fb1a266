"""A table file as arrays in time order."""

import dataclasses
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxcl.errors import InputError
from jaxcl.tables import columns
from jaxcl.tables.columns import Categories
from jaxcl.tables.digests import cell_digests, row_digests
from jaxcl.tables.ids import read_ids
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table import Table, read_table
from jaxcl.tables.table_file import TableSource
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.schema import (
    LARGEST_INPUT,
    Feature,
    Schema,
    extend_vocabulary,
    first_schema,
    require_same_columns,
    with_settled_kind,
)
from jaxcl.tabular.windows import Cut, cut_windows, time_warnings, with_time_features

MAX_INPUT_VALUES = 200_000_000
MAX_CATEGORY_INPUTS = 2**16


class Rows(NamedTuple):
    """Row i is the file's row `cut.order[i]`."""

    x: np.ndarray
    """Numbers, then category codes. NaN is a missing value."""
    y: np.ndarray
    """Class numbers, with −1 for a missing label; or numbers, with NaN."""
    cut: Cut
    canonical: np.ndarray
    """The rows by time and then by content, so that the file's order breaks no ties."""
    digests: np.ndarray
    feature_digests: np.ndarray
    """Without the label, the time and the id."""
    ids: np.ndarray | None
    """The ids' digests."""
    schema: Schema
    """With what these rows have added."""
    warnings: list[str]

    @property
    def unlabelled(self) -> np.ndarray:
        return np.isnan(self.y) if self.y.dtype.kind == "f" else self.y < 0


def open_table(source: TableSource, options: TableOptions) -> Table:
    named = [name for name in (options.label, options.time, options.id) if name is not None]
    return with_time_features(read_table(source, named), options)


def read_rows(
    table: Table,
    options: TableOptions,
    schema: Schema | None = None,
    *,
    with_labels: bool = True,
    rescale: bool = True,
) -> Rows:
    """Reads a table that continues `schema`, or starts one.

    Without `rescale`, rows are scaled like the schema's last window, and not by their own.
    """
    if len(table) == 0:
        raise InputError(f"{table.path} has a header but no rows.")
    cut = cut_windows(table, options)
    warnings = list(time_warnings(table, options, cut, is_first=schema is None))
    schema = schema or first_schema(table, options, cut)
    require_same_columns(table, options, schema, only=with_labels)
    features = [with_settled_kind(table, cut, feature) for feature in schema.features]
    cells = [_read_feature(table, feature) for feature in features]
    labels = _read_labels(table, options, schema) if with_labels else np.full(len(table), np.nan)
    ids = None if options.id is None else read_ids(table, options.id)

    bare = row_digests(cells, np.zeros(len(table)))
    unlabelled = row_digests([extra for extra in (cut.times, ids) if extra is not None], bare)
    digests = row_digests([labels], unlabelled)
    canonical = np.arange(len(table))
    if cut.times is not None:
        # Content orders rows within a window only: if it chose the window, labels would cluster.
        windows = np.repeat(cut.edges[:-1], np.diff(cut.edges))
        keys = (key[cut.order] for key in (digests, unlabelled, cut.times))
        canonical = np.lexsort((*keys, windows))
    order = cut.order[canonical]

    x, features, crowded = _inputs(Schema(features), cells, order, cut.edges, options, rescale)
    y, classes = _labels(table, options, labels, order, schema)
    back = np.argsort(canonical)
    return Rows(
        x if cut.times is None else x[back],
        y[back],
        cut,
        canonical,
        digests[cut.order],
        bare[cut.order],
        None if ids is None else cell_digests(ids)[cut.order],
        Schema(features, classes),
        warnings + crowded,
    )


def _read_feature(table: Table, feature: Feature) -> np.ndarray | Categories:
    column = table.require(feature.name)
    if feature.kind == "text":
        return columns.categories(table, column)
    try:
        return columns.numbers(table, column)
    except InputError as error:
        raise InputError(
            f"{error} The column began as numbers; if they are names, start over with it in "
            "`categorical`."
        ) from None


def _read_labels(table: Table, options: TableOptions, schema: Schema) -> np.ndarray | Categories:
    column = table.require(options.label)
    if options.is_regression:
        return columns.numbers(table, column, options.missing)
    rule = LabelRule(options.missing, schema.classes, options.as_written)
    return columns.labels(table, column, rule)


def _inputs(
    schema: Schema,
    cells: list[np.ndarray | Categories],
    order: np.ndarray,
    edges: np.ndarray,
    options: TableOptions,
    rescale: bool,
) -> tuple[np.ndarray, list[Feature], list[str]]:
    numeric, coded = schema.widths(options)
    if (values := len(order) * (numeric + coded)) > MAX_INPUT_VALUES:
        raise InputError(
            f"the table gives {values:,} input values, and the limit is {MAX_INPUT_VALUES:,}. "
            "Leave columns out, or split it: jaxcl update and jaxcl predict take it in parts."
        )
    if (category_inputs := coded * options.max_categories) > MAX_CATEGORY_INPUTS:
        raise InputError(
            f"the columns of text have room for {category_inputs:,} categories in all, and the "
            f"limit is {MAX_CATEGORY_INPUTS:,}. Lower `max_categories`, or use `ignore`."
        )
    x = np.full((len(order), numeric + coded), np.nan, np.float32)
    grown, warnings, next_number, next_code = [], [], 0, numeric
    for feature, column in zip(schema.features, cells, strict=True):
        if isinstance(column, Categories):
            codes, known = extend_vocabulary(feature.categories, column, order)
            last = options.max_categories - 1
            x[:, next_code] = np.where(codes < 0, np.nan, np.minimum(codes, last))
            feature = dataclasses.replace(feature, categories=known[:last])
            if len(known) > options.max_categories:
                warnings.append(
                    f"{feature.name!r} has more than {options.max_categories} categories, and the "
                    "later ones are treated as one. Start with a larger `max_categories`, or "
                    "without that column."
                )
        else:
            x[:, next_number] = values = column[order].clip(-LARGEST_INPUT, LARGEST_INPUT)
            if options.views == 2:
                relative, feature = feature.within_windows(values, edges, rescale)
                x[:, next_number + 1] = relative.clip(-LARGEST_INPUT, LARGEST_INPUT)
        next_number += options.views * (feature.first_kind != "text")
        next_code += feature.first_kind != "number"
        grown.append(feature)
    return x, grown, warnings


def _labels(
    table: Table,
    options: TableOptions,
    labels: np.ndarray | Categories,
    order: np.ndarray,
    schema: Schema,
) -> tuple[np.ndarray, list[str]]:
    if not isinstance(labels, Categories):
        if (huge := abs(labels) > LARGEST_INPUT).any():
            problem = f"the label is beyond the limit of {LARGEST_INPUT:g}. Use a larger unit."
            raise table.error(int(huge.argmax()), table.require(options.label), problem)
        return labels[order].astype(np.float32), list(schema.classes)
    y, classes = extend_vocabulary(schema.classes, labels, order)
    if len(classes) > options.max_classes:
        raise InputError(
            f"{options.label!r} has {len(classes):,} different labels, and there is room for "
            f"{options.max_classes}. Start with a larger `max_classes` or, for regression, with "
            '`loss="absolute"` and `loss_range`.'
        )
    return y, classes


def table_warnings(rows: Rows, options: TableOptions) -> Iterator[str]:
    """What in a table is likely to be a mistake."""
    yield from rows.warnings
    if missing := int(rows.unlabelled.sum()):
        yield (
            f"{missing:,} of {len(rows.y):,} rows have no label, and each counts as a full loss "
            "if it is in a sample. To label only some rows, use jaxcl sample."
        )
    vocabularies = {feature.name: feature.categories for feature in rows.schema.features}
    for column, values in ({options.label: rows.schema.classes} | vocabularies).items():
        spellings: dict[str, str] = {}
        for value in values:
            loose = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
            if (other := spellings.setdefault(loose, value)) != value:
                yield f"in {column!r}, {other!r} and {value!r} are taken to be different."
                break
    order, edges, times, _, empty = rows.cut
    if empty:
        yield f"{empty:,} windows have no rows, and so are not tasks."
    if times is not None and (times[order[edges[1:-1] - 1]] == times[order[edges[1:-1]]]).any():
        yield (
            "rows with one time fall in different windows, in the order of the file. With `every` "
            "in place of `rows_per_task`, that order would not matter."
        )
