"""What in a table is likely to be a mistake, and what breaks a premise."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxcl.data.copies import Use, check_for_copies
from jaxcl.data.dataset import Dataset
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.ordering import premise_on_order
from jaxcl.tabular.rows import Rows

FOR_RELATED_ROWS = (
    "Give `labelled`, which needs no independence, or in a run, name the column that "
    "related rows share as `group`. If they really are independent, set `allow_repeats`"
)


def failed_by_table(rows: Rows, options: TableOptions, allow_repeats: bool) -> dict[int, str]:
    """Premise 1's failure, if the rows are taken to be i.i.d. and are plainly not."""
    # A random subset stands for its window's rows, whatever they are.
    if options.labelled is not None:
        return {}
    ids, order = np.arange(len(rows.y)), rows.canonical
    data = Dataset(rows.x[order], rows.y[order], (), allow_repeats=allow_repeats)
    use = Use(ids, ids[:0], ids[:0], np.zeros_like(ids), remedy=FOR_RELATED_ROWS)
    return check_for_copies(data, use) or premise_on_order(rows, options)


def table_warnings(rows: Rows, options: TableOptions, failed: Mapping[int, str]) -> list[str]:
    warnings = [
        *rows.warnings,
        *_of_labels(rows),
        *_of_spellings(options.label, rows.schema.classes),
    ]
    for feature in rows.schema.features:
        warnings += _of_spellings(feature.name, feature.categories)
    return [*warnings, *_of_windows(rows), *map(_with_remedy, failed.values())]


def _of_labels(rows: Rows) -> Iterator[str]:
    if missing := int(rows.unlabelled.sum()):
        yield (
            f"{missing:,} of {len(rows.y):,} rows have no label, and "
            "each counts as a full loss if it is in a sample. To label only some rows, use jaxcl "
            "sample."
        )


def _of_spellings(column: str, values: Sequence[str]) -> Iterator[str]:
    spellings: dict[str, str] = {}
    for value in values:
        loose = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if (other := spellings.setdefault(loose, value)) != value:
            yield f"in {column!r}, {other!r} and {value!r} are taken to be different."
            return


def _of_windows(rows: Rows) -> Iterator[str]:
    order, edges, times, _, empty = rows.cut
    if empty:
        yield f"{empty:,} windows have no rows, and so are not tasks."
    if times is not None and (times[order[edges[1:-1] - 1]] == times[order[edges[1:-1]]]).any():
        yield (
            "rows with one time fall in different windows, in the order of the file. With `every` "
            "in place of `rows_per_task`, that order would not matter."
        )


def _with_remedy(failure: str) -> str:
    if failure.endswith(FOR_RELATED_ROWS):
        return f"{failure}."
    return f"{failure} If the file was sorted, undo that. `labelled` needs no independence."
