"""A ledger as a CSV file."""

import dataclasses
import hashlib
import itertools
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcl.bounds.ledger import COLUMNS, MAX_TASKS, Ledger, RowError
from jaxcl.errors import InputError
from jaxcl.store.files import csv_bytes, local_path, write_atomically
from jaxcl.store.ledger_columns import (
    OWN_HEADINGS,
    POSITION,
    bare_provenance,
    find_columns,
    ignored_columns,
    name_of,
    read_column,
)
from jaxcl.store.ledger_settings import NO_DIGEST, read_stored, stored_cells
from jaxcl.store.migrations.ledgers import with_inferred_origin
from jaxcl.store.task_order import read_tasks
from jaxcl.tables.columns import numbers
from jaxcl.tables.numbers import cleaned
from jaxcl.tables.spellings import contains
from jaxcl.tables.table import read_table
from jaxcl.tables.table_file import FRAME, TableSource

REQUIRED = ("samples", "empirical_risk")
# Room for the longest ledger with all its settings, whose columns are nearly empty.
MAX_CELLS = 30 * MAX_TASKS


class LedgerFile(NamedTuple):
    ledger: Ledger
    has_settings: bool
    warnings: list[str]


def write_ledger(ledger: Ledger, path: str | os.PathLike[str]) -> None:
    """Saves a ledger with its settings and provenance, atomically and to the last digit.

    A file at `path` that jaxcl did not write, or that has been edited, is kept under another name.

    Args:
        ledger: the tasks and their settings.
        path: a local CSV file.
    """
    write_atomically(local_path(path), ledger_bytes(ledger), is_own=_is_as_written)


def _is_as_written(file: Path) -> bool:
    content = file.read_bytes()
    return any(
        _with_digest(content.replace(digest, NO_DIGEST.encode(), 1)) == content
        for digest in re.findall(rb"sha256:[0-9a-f]{16}(?=,task )", content)
    )


def _with_digest(content: bytes) -> bytes:
    digest = f"sha256:{hashlib.sha256(content).hexdigest()[:16]}"
    return content.replace(NO_DIGEST.encode(), digest.encode(), 1)


def ledger_bytes(
    ledger: Ledger, in_format: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> bytes:
    """`in_format` may rewrite the settings' cells."""
    columns: dict[str, list[Any]] = {"task": ledger.task}
    for name in COLUMNS:
        values = ledger.column(name)
        if values is not None or name in REQUIRED:
            kind = int if name in ("samples", "draws") else float
            columns[name] = [] if values is None else values.astype(kind).tolist()
    for name, heading in OWN_HEADINGS.items():
        if (counts := ledger.column(name)) is not None:
            columns[heading] = [
                "" if np.isnan(n) else int(n) if n % 1 == 0 else n for n in counts.tolist()
            ]
    positions = range(1, len(ledger) + 1)
    if columns["task"] != list(map(str, positions)):
        # Other labels do not tell the order, and a window depends on it.
        columns[POSITION] = list(positions)
    cells = in_format(stored_cells(ledger, columns))
    columns |= {name: [value] for name, value in cells.items()}
    rows = itertools.zip_longest(*columns.values(), fillvalue="")
    return _with_digest(csv_bytes(itertools.chain([columns], rows)))


def read_ledger(path: TableSource, **settings: Any) -> Ledger:
    """Reads a ledger from a file or a data frame, whether jaxcl, a script or a person made it.

    Args:
        path: a table with the columns `samples` and `empirical_risk`, and perhaps `task` and `kl`.
        settings: the `Settings` of a file that stores none, such as `loss_range`.
    """
    file = read_ledger_file(path, settings)
    if settings and file.has_settings:
        name = path if isinstance(path, str | os.PathLike) else FRAME
        raise InputError(f"{name} stores its own settings. To replace them, pass yours to certify.")
    for warning in file.warnings:
        warnings.warn(warning, stacklevel=2)
    return file.ledger


def read_ledger_file(source: TableSource, settings_if_bare: dict[str, Any]) -> LedgerFile:
    held = Path(source).glob("ledger*.csv") if isinstance(source, str | os.PathLike) else ()
    if inside := min(held, default=None):
        raise InputError(f"{source} is a folder: give a ledger in it, such as {inside}.")
    if isinstance(source, str | os.PathLike) and Path(source, "drawn.csv").is_file():
        raise InputError(f"{source} is a stratified audit, which has no ledger: use jaxcl record.")
    table = read_table(
        source, REQUIRED, COLUMNS, MAX_TASKS, name_of, max_cells=MAX_CELLS, verbatim=True
    )
    path, places = table.path, find_columns(table)
    if not len(table):
        raise InputError(f"{path} has a header but no tasks.")
    texts = [cleaned(table.text(column))[0] for name, column in places.items() if name in COLUMNS]
    mark = table.decimal_mark(texts, ask_others=False)
    stored = read_stored(table, mark)
    if stored is None:
        settings, provenance = settings_if_bare, bare_provenance(table, settings_if_bare)
        notes = ignored_columns(table, places)
    else:
        settings, provenance, notes = stored.settings, stored.provenance, []

    labels, order, doubt, gaps = read_tasks(table, places, mark)
    provenance = dataclasses.replace(provenance, order_doubt=provenance.order_doubt or doubt)
    unit_range = settings.get("loss_range", 1) == 1
    columns = {
        name: read_column(table, name, column, mark, unit_range)[order]
        for name, column in places.items()
        if name in COLUMNS
    }
    for name, heading in OWN_HEADINGS.items():
        if (column := places.get(heading)) is not None:
            if "%" in table.names[column] or contains(table.text(column), "%"):
                raise InputError(f"{path}: {heading} has percentages. Give it plain numbers.")
            places[name], columns[name] = column, numbers(table, column)[order]
    try:
        ledger = Ledger(**columns, task=labels, provenance=provenance, **settings)
    except RowError as error:
        raise table.error(order[error.row], places[error.column], error.problem) from None
    if stored is not None and (stored.predictor != ledger.predictor or "kl" not in places):
        raise InputError(
            f"{path} was written for the {stored.predictor} predictor, but its kl, log_ratio or "
            "draws have been changed or removed. Use the ledger as it was written."
        )
    present = set(map(name_of, table.names))
    if lost := stored and [name for name in stored.columns if name_of(name) not in present]:
        raise InputError(
            f"{path} was written by jaxcl with the column {lost[0]:.40}, which has been removed or "
            "renamed. Restore it, or use the ledger as it was written."
        )
    if stored is not None and not stored.has_origin:
        ledger.provenance = with_inferred_origin(ledger)
    return LedgerFile(ledger, stored is not None, notes + gaps)
