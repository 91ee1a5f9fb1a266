"""The columns in which a ledger file stores its settings and provenance.

They are columns rather than comments because spreadsheets and data-frame libraries keep columns.
Each has its value in one row.
"""

import dataclasses
import re
from collections.abc import Container, Iterable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from jaxcl.bounds.certificate import PREDICTORS
from jaxcl.bounds.definition import BOUNDS, SEALED_BOUNDS
from jaxcl.bounds.ledger import Ledger, Provenance
from jaxcl.bounds.premises import SAMPLINGS, STATEMENTS
from jaxcl.bounds.settings import SETTING_NAMES, Settings
from jaxcl.errors import InputError
from jaxcl.store.files import original_text
from jaxcl.store.ledger_columns import read_numbers
from jaxcl.store.migrations.ledgers import FORMER_SCORED, unlisted_columns
from jaxcl.tables.columns import BOOLEANS
from jaxcl.tables.headings import normal_name
from jaxcl.tables.table import Table

FORMAT_VERSION = 3
SINCE_FORMAT_3 = {"share": 1, "off_plan": 0}
"""A ledger with these at their defaults, and a bound that format 2 had, is written as that."""
LISTING = "jaxcl_columns"
"""Names the columns that were written."""
DIGEST = "jaxcl_digest"
"""Of the file as it was written, with `NO_DIGEST` in this cell."""
NO_DIGEST = "sha256:" + "0" * 16
DECLARED, FAILED = "premises declared", "not a certificate"
SCORED = "scored by jaxcl"
CHECKED = (SCORED, FORMER_SCORED)
RUN = "run"
TEXT_SETTINGS = ("bound", "weighting")
WHOLE_NUMBERS = ("configurations", "planned_tasks", "planned_samples", "jaxcl_pending")
ALWAYS_STORED = (
    *("jaxcl_format", "jaxcl_status", "jaxcl_rows", "predictor"),
    *("bound", "delta", "loss_range", "configurations", LISTING),
)
SIGNS: dict[str, Container[str]] = {
    "predictor": PREDICTORS,
    "bound": BOUNDS | SEALED_BOUNDS,
    "sampling": SAMPLINGS,
}
"""Settings that show who wrote a ledger, if one row alone holds one of these values."""


def stored_cells(ledger: Ledger, of_tasks: Iterable[str]) -> dict[str, object]:
    """The value of each settings column, where `of_tasks` names the columns before them."""
    provenance = ledger.provenance
    status = SCORED if provenance.checked else DECLARED
    settings = dataclasses.asdict(ledger.settings)
    unused = {name: None for name, value in SINCE_FORMAT_3.items() if settings[name] == value}
    has_bare_plan = settings["planned_samples"] is not None and settings["planned_risk"] is None
    is_newer = len(unused) < len(SINCE_FORMAT_3) or ledger.settings.is_sealed or has_bare_plan
    cells = {
        "jaxcl_format": FORMAT_VERSION if is_newer else 2,
        "jaxcl_status": f"{FAILED}: {status}" if provenance.failed_premises else status,
        **{f"premise_{n}_fails": why for n, why in sorted(provenance.failed_premises.items())},
        "jaxcl_rows": len(ledger),
        "protocol": provenance.protocol,
        "predictor": ledger.predictor,
        "loss": provenance.loss,
        "sampling": provenance.sampling,
        **settings | unused,
        "two_sided": int(ledger.settings.two_sided) or None,
        "jaxcl_scope": provenance.scope,
        "jaxcl_caveat": provenance.caveat,
        "jaxcl_pretrained_on": provenance.pretrained_on,
        "jaxcl_origin": provenance.origin or (RUN if provenance.sampling else None),
        "jaxcl_pending": provenance.pending or None,
        "jaxcl_order_doubt": provenance.order_doubt,
    }
    cells = {name: value for name, value in cells.items() if value is not None}
    cells[DIGEST] = NO_DIGEST
    # The status tells of a failed premise even without its reason.
    listed = [name for name in (*of_tasks, *cells) if not name.startswith("premise")]
    return cells | {LISTING: " ".join(listed)}


@dataclasses.dataclass(frozen=True)
class Stored:
    settings: dict[str, Any]
    provenance: Provenance
    predictor: str
    has_origin: bool
    columns: list[str]
    """Those that it is known to have been written with."""


def _is_ours(table: Table) -> bool:
    """Whether any trace is left of the columns that jaxcl adds, under whatever headings."""
    names = [normal_name(heading) for heading in table.names]
    if any(re.fullmatch("jaxcl.*|premise.*fails", name) for name in names):
        return True
    for column, name in enumerate(names):
        cells = table.text(column)
        if pc.sum(pc.not_equal(cells, "")).as_py() == 1:
            cell = pc.max(cells).as_py().lower()
            # In a table of one row, a person's own column looks the same as a setting.
            is_setting = len(table) > 1 and (name == "plannedkl" or cell in SIGNS.get(name, ()))
            if is_setting or cell.endswith((*CHECKED, DECLARED)) or "jaxcl_format" in cell:
                return True
    return {"predictor", "bound", "plannedkl"} <= set(names)


def read_stored(table: Table, mark: str | None) -> Stored | None:
    """What a ledger that jaxcl wrote says of itself, or `None` for a bare one."""
    if not _is_ours(table):
        return None
    names = [normal_name(heading) for heading in table.names]

    def find(name: str) -> tuple[int, int] | None:
        """The one cell that holds a column's value."""
        columns = [i for i, found in enumerate(names) if found == normal_name(name)]
        places = {
            cell: (pc.index(table.text(column), cell).as_py(), column)
            for column in columns
            for cell in table.text(column).unique()[:3].to_pylist()
            if cell
        }
        if len(places) > 1:
            raise table.error(*[*places.values()][1], "a second value. Do not merge ledgers.")
        if not places and (columns or name in ALWAYS_STORED):
            raise InputError(
                f"{table.path} was written by jaxcl, but has lost its {name}, which stood in the "
                "first row. Use the ledger as it was written."
            )
        return next(iter(places.values()), None)

    def text(name: str) -> str | None:
        place = find(name)
        return None if place is None else original_text(table.cell(*place))

    def number(name: str) -> float | None:
        if (place := find(name)) is None:
            return None
        if name == "two_sided" and (word := table.cell(*place).lower()) in BOOLEANS:
            return word == "true"
        value = read_numbers(table.take(np.array(place[:1])), place[1], mark, "if marked").item()
        return int(value) if name in WHOLE_NUMBERS and value.is_integer() else value

    if (version := number("jaxcl_format")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{table.path} has ledger format {version:g}, and this jaxcl reads formats "
            f"up to {FORMAT_VERSION}. Upgrade jaxcl."
        )
    failed = {n: why for n in STATEMENTS if (why := text(f"premise_{n}_fails"))}
    status = " ".join(str(text("jaxcl_status")).lower().split())
    if status not in (*CHECKED, DECLARED) and not failed:
        failed = {5: f"the ledger's status is {status!r}, and its reason has been removed"}
    if (rows := number("jaxcl_rows")) != len(table):
        raise InputError(
            f"{table.path} was written with {rows:g} tasks, but has {len(table)} rows. Use "
            "the ledger as it was written; jaxcl.read_ledger and Ledger.add can extend it."
        )
    # In an older ledger, a column with a newer setting's name is the user's own.
    stored = (name for name in SETTING_NAMES if version not in (1, 2) or name not in SINCE_FORMAT_3)
    settings = {name: (text if name in TEXT_SETTINGS else number)(name) for name in stored}
    settings = {name: value for name, value in settings.items() if value is not None}
    known: dict[str, Any] = {name: text(name) for name in ("protocol", "loss", "sampling")}
    known |= {"pending": number("jaxcl_pending") or 0, "order_doubt": text("jaxcl_order_doubt")}
    scope, caveat = text("jaxcl_scope"), text("jaxcl_caveat")
    known |= {"scope": scope and scope.lower(), "caveat": caveat and caveat.replace("\u00a0", " ")}
    known["pretrained_on"] = text("jaxcl_pretrained_on")
    known["origin"] = None if (origin := text("jaxcl_origin")) == RUN else origin
    try:
        Settings().replace(**settings)
        provenance = Provenance(checked=status.endswith(CHECKED), failed_premises=failed, **known)
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from None
    columns = str(text(LISTING)).split() if version != 1 else unlisted_columns(provenance)
    return Stored(settings, provenance, str(text("predictor")).lower(), origin is not None, columns)
