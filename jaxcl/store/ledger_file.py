"""A ledger as a CSV file."""

import itertools
import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcl.bounds.ledger import COLUMNS, MAX_TASKS, Ledger, RowError
from jaxcl.data.numbers import decimal_mark, read_numbers
from jaxcl.data.table import Table, normal_name, read_table
from jaxcl.errors import InputError
from jaxcl.store.files import write_csv
from jaxcl.store.ledger_settings import read_stored, stored_cells
from jaxcl.store.task_labels import read_labels

NAMES = {normal_name(name): name for name in ("task", *COLUMNS)}
UNIT = re.compile(r"[\s_]*[(\[]?\s*(%|(?<![a-z])nats)\s*[)\]]?\s*$", re.IGNORECASE)
# Were one of these passed over as an extra column, the certificate would come out too low.
LOOKALIKES = {
    "kl": re.compile(r"(?<![a-z])(d?kl(d|s|div)?|(sum|total)kl)(?![a-z])|divergence|kullback"),
    "log_ratio": re.compile(r"(log|ln).*ratio|density.*ratio"),
    "draws": re.compile(r"draw(?!n|down)|(?<![a-z])mc.?samples|monte.?carlo"),
    "weight": re.compile(r"^\W*(task.?)?weights?\W*$"),
}


class LedgerFile(NamedTuple):
    ledger: Ledger
    has_settings: bool
    warnings: list[str]


def write_ledger(ledger: Ledger, path: str | os.PathLike[str]) -> None:
    """Saves a ledger with its settings and provenance, atomically and to the last digit."""
    columns: dict[str, list[Any]] = {"task": ledger.task}
    for name in COLUMNS:
        values = ledger.column(name)
        if values is not None or name in ("samples", "empirical_risk"):
            values = np.empty(0) if values is None else values
            columns[name] = (
                values.astype(int) if name in ("samples", "draws") else values
            ).tolist()
    columns |= {name: [value] for name, value in stored_cells(ledger).items()}
    rows = itertools.zip_longest(*columns.values(), fillvalue="")
    write_csv(Path(path), itertools.chain([columns], rows))


def read_ledger(path: str | os.PathLike[str], **settings: Any) -> Ledger:
    """Reads a ledger from CSV, whether jaxcl, a script or a spreadsheet saved it.

    Keyword arguments are the `Settings` of a file that stores none, such as `loss_range`.
    """
    file = read_ledger_file(Path(path), settings)
    if settings and file.has_settings:
        raise InputError(f"{path} stores its own settings. To replace them, pass yours to certify.")
    for warning in file.warnings:
        warnings.warn(warning, stacklevel=2)
    return file.ledger


def read_ledger_file(path: Path, settings_if_bare: dict[str, Any]) -> LedgerFile:
    table = read_table(path, ("samples", "empirical_risk"), MAX_TASKS, _name_of)
    places = _find_columns(table)
    if not table.rows:
        raise InputError(f"{path} has a header but no tasks.")
    mark = decimal_mark(table, (column for name, column in places.items() if name != "task"))
    stored = read_stored(table, mark)

    labels, order = None, list(range(len(table.rows)))
    notes: list[str] = []
    if "task" in places:
        names, order, notes = read_labels(table, places["task"])
        labels = [names[row] for row in order]
    columns = {
        name: read_numbers(table, column, mark, _percent(name, table.header[column]))[order]
        for name, column in places.items()
        if name != "task"
    }
    settings = settings_if_bare if stored is None else stored.settings
    provenance = None if stored is None else stored.provenance
    try:
        ledger = Ledger(**columns, task=labels, provenance=provenance, **settings)
    except RowError as error:
        raise table.error(order[error.row], places[error.column], error.problem) from None
    if stored is not None and (stored.predictor != ledger.predictor or "kl" not in places):
        raise InputError(
            f"{path} was written for the {stored.predictor} predictor, but its kl, log_ratio or "
            "draws have been changed or removed. Use the ledger as it was written."
        )
    return LedgerFile(ledger, stored is not None, notes)


def _name_of(heading: str) -> str:
    return normal_name(UNIT.sub("", heading[:200]))


def _percent(name: str, heading: str) -> str:
    if name not in ("empirical_risk", "weight"):
        return "never"
    return "always" if "%" in heading else "if marked"


def _find_columns(table: Table) -> dict[str, int]:
    places: dict[str, int] = {}
    for column, heading in enumerate(table.header):
        name = NAMES.get(_name_of(heading))
        if name is not None and places.setdefault(name, column) != column:
            raise InputError(f"{table.path} has two columns named {name}. Keep one.")
    for column, heading in enumerate(table.header):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()
        for name, lookalike in LOOKALIKES.items():
            if name not in places and column not in places.values() and lookalike.search(words):
                raise InputError(
                    f"{table.path} has no column {name}, but has {heading.strip()!r}. If that is "
                    f"the {name}, name it so; if not, give it a name less like it."
                )
    return places
