"""What each column of a ledger file means, and which ones are unsafe to ignore."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from jaxcl.bounds.ledger import COLUMNS, OPTIONAL, Provenance
from jaxcl.errors import InputError
from jaxcl.tables.headings import normal_name
from jaxcl.tables.numbers import cleaned, values_of, why_unreadable
from jaxcl.tables.spellings import NUMBER_LIKE, contains
from jaxcl.tables.table import Table

POSITION = "jaxcl_position"
OWN_HEADINGS = {name: f"jaxcl_{name}" for name in OPTIONAL}
NAMES = {normal_name(name): name for name in ("task", POSITION, *OWN_HEADINGS.values(), *COLUMNS)}
UNIT = re.compile(r"[\s_]*[(\[]?\s*(%|(?<![a-z])nats)\s*[)\]]?\s*$", re.IGNORECASE)
# Were one of these passed over as an extra column, the certificate would come out too low.
LOOKALIKES = {
    "kl": re.compile(r"(?<![a-z])(d|sum|total)?kl(?!ass)|divergence|kullback|relative.?entropy"),
    "log_ratio": re.compile(r"(log|ln|density).?(density.?)?ratio"),
    "draws": re.compile(r"draw(?!n|down)|(?<![a-z])mc.?samples|monte.?carlo"),
    "weight": re.compile(r"^\W*(task.?)?weights?\W*$"),
}
SETTINGS_THAT_RAISE = ("loss_range", "configurations", "variance_proxy")


def name_of(heading: str) -> str:
    return normal_name(UNIT.sub("", heading[:200]))


def spaced_name(heading: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading[:200]).lower()


def find_columns(table: Table) -> dict[str, int]:
    """The position of each ledger column that the table has."""
    places: dict[str, int] = {}
    for column, heading in enumerate(table.names):
        name = NAMES.get(name_of(heading))
        if name is not None and places.setdefault(name, column) != column:
            raise InputError(f"{table.path} has two columns named {name}. Keep one.")
    for heading in (h for h in table.names if name_of(h) not in (*NAMES, "plannedkl")):
        for name, lookalike in LOOKALIKES.items():
            if name not in places and lookalike.search(spaced_name(heading)):
                raise InputError(
                    f"{table.path} has no column {name}, but has {heading!r}. If that is the "
                    f"{name}, name it so; if not, give it a name less like it."
                )
    return places


def ignored_columns(table: Table, places: dict[str, int]) -> list[str]:
    """A warning, if columns that are passed over might hold a KL."""
    has_kl = "kl" in places or "log_ratio" in places
    suspects = [
        repr(heading)
        for column, heading in enumerate(table.names)
        if heading
        and column not in places.values()
        and NUMBER_LIKE.fullmatch(table.cell(0, column))
        and (not has_kl or LOOKALIKES["kl"].search(spaced_name(heading)))
    ]
    counted = "the kl column must hold the whole KL" if has_kl else "the KL is taken as 0"
    return [f"{table.path}: {', '.join(suspects)} ignored; {counted}."] if suspects else []


def bare_provenance(table: Table, declared: Collection[str]) -> Provenance:
    """What a ledger that jaxcl did not write admits of itself."""
    columns = {name_of(heading): column for column, heading in enumerate(table.names)}
    for name in SETTINGS_THAT_RAISE:
        if normal_name(name) in columns and name not in declared:
            raise InputError(
                f"{table.path} has a column {name}, which is read only from a ledger that jaxcl "
                f"wrote. Give it as --{name.replace('_', '-')}."
            )
    protocols = table.text(columns["protocol"]).unique() if "protocol" in columns else []
    if any(normal_name(protocol.as_py()) == "paper" for protocol in protocols):
        return Provenance("paper", failed_premises={1: "the paper protocol reuses its samples"})
    return Provenance()


def read_numbers(table: Table, column: int, mark: str | None, percent: str = "never") -> np.ndarray:
    """A column with no empty cell. `percent` is `never`, `if marked` with its sign, or `always`."""
    cells, marked = cleaned(table.text(column))
    mark = mark if table.columns[column].type == pa.string() else "."
    values = values_of(cells, mark, marked | (percent == "always"))
    misplaced = marked & (percent == "never")
    for row in np.flatnonzero(misplaced | ~np.isfinite(values))[:1].tolist():
        cell = table.cell(row, column)
        problem = f"{cell[:40]!r} is a percentage, which this column cannot hold."
        raise table.error(row, column, problem if misplaced[row] else why_unreadable(cell))
    return values


def read_column(
    table: Table, name: str, column: int, mark: str | None, unit_range: bool
) -> np.ndarray:
    """One of `COLUMNS`. Percentages are for weights, and for risks when losses lie in [0, 1]."""
    in_cells, in_heading = contains(table.text(column), "%"), "%" in table.names[column]
    if name != "empirical_risk":
        return read_numbers(table, column, mark, "if marked" if name == "weight" else "never")
    if not unit_range and (in_heading or in_cells):
        raise table.error(
            0, column, "percentages need a loss range of 1. Write risks in the loss's own units."
        )
    values = read_numbers(table, column, mark, "always" if in_heading else "if marked")
    if in_heading and not in_cells and 0 < values.max() <= 0.01:
        raise table.error(
            int(values.argmax()),
            column,
            "no value is above 1, so these could be fractions or percentages. Drop the % from "
            "the heading, or put it in each cell.",
        )
    return values
