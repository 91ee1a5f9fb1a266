"""What in a table is likely to be a mistake."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.rows import Rows


def table_warnings(rows: Rows, options: TableOptions, failed: Mapping[int, str]) -> list[str]:
    warnings = [
        *rows.warnings,
        *_of_labels(rows),
        *_of_spellings(options.label, rows.schema.classes),
    ]
    for feature in rows.schema.features:
        warnings += _of_spellings(feature.name, feature.categories)
    return [*warnings, *_of_windows(rows), *(f"{why}." for why in failed.values())]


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
