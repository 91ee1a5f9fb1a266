"""What in a table is allowed, but is likely to be a mistake."""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from jaxcl.streams.tables.options import TableOptions
from jaxcl.streams.tables.rows import Rows

TOLERATED_COPIES = 0.05
# Rows cannot be equal by chance if one feature alone tells this share of so many apart.
DISTINCTIVE_SHARE, DISTINCTIVE_ROWS = 0.9, 20


def table_warnings(rows: Rows, options: TableOptions) -> list[str]:
    warnings = [
        *rows.warnings,
        *_of_labels(rows),
        *_of_spellings(options.label, rows.schema.classes),
    ]
    for feature in rows.schema.features:
        warnings += _of_spellings(feature.name, feature.categories)
    return [*warnings, *_of_windows(rows), *_of_copies(rows, options)]


def _of_labels(rows: Rows) -> Iterator[str]:
    if missing := int(rows.unlabelled.sum()):
        yield (
            f"{missing:,} of {len(rows.y):,} rows have no label, or one such as NA or None, and "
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
            "rows with one time fall in different windows, in the order of the file. With --every "
            "in place of --rows-per-task, that order would not matter."
        )


def _of_copies(rows: Rows, options: TableOptions) -> Iterator[str]:
    if options.id is not None or options.labelled is not None:
        return
    distinct = len(np.unique(rows.digests))
    copies = len(rows.y) - distinct
    if copies > TOLERATED_COPIES * len(rows.y) and distinct >= DISTINCTIVE_ROWS:
        variety = max(len(np.unique(column)) for column in rows.x.T)
        if variety >= DISTINCTIVE_SHARE * distinct:
            yield (
                f"{copies:,} of {len(rows.y):,} rows are exact copies of others. Unless they are "
                "new observations, the certificate is wrong: remove them."
            )
