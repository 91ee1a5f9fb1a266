"""The files that a stratified audit's folder keeps for people and for other programs."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from jaxcl.audit.state import Audit, Correction
from jaxcl.errors import InputError
from jaxcl.store.files import as_text, csv_bytes
from jaxcl.tables import columns
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table import read_table

WAITING = "waiting.csv"


def copies_of(audit: Audit) -> dict[str, bytes]:
    return {
        "drawn.csv": _drawn(audit),
        WAITING: _form_of_waiting_rows(audit),
        "corrections.csv": csv_bytes([Correction._fields, *audit.corrections]),
    }


def refuse_filled_form(folder: Path, audit: Audit, being_recorded: object = None) -> None:
    """Saving would set the form aside, and its labels might then never be recorded."""
    form = folder / WAITING
    if not form.is_file() or form.read_bytes() == _form_of_waiting_rows(audit):
        return
    if (
        isinstance(being_recorded, str | os.PathLike)
        and form.resolve() == Path(being_recorded).resolve()
    ):
        return
    try:
        table = read_table(form)
        labels = columns.labels(table, table.require("label"), LabelRule(), "nothing")
    except InputError:  # It is set aside, like any other copy that was edited.
        return
    if (labels.codes >= 0).any():
        raise InputError(
            f"{form} has labels in it, and this command would rewrite it. Give that file to "
            "jaxcl record first, or move it. Nothing was changed."
        )


def _drawn(audit: Audit) -> bytes:
    """Through Arrow, since an old audit has many rows, and every call writes them."""
    evidence, classes = audit.evidence, pa.array(map(as_text, audit.classes), pa.string())

    def shown(values: np.ndarray) -> pa.Array:
        cells = pa.array(values, mask=np.isnan(values))
        return cells if audit.questions.is_regression else classes.take(cells.cast(pa.int32()))

    columns = {
        "task": audit.tasks + 1,
        "id": pa.array(map(as_text, audit.ids), pa.string()),
        "chance": evidence.chances,
        "prediction": shown(evidence.rows.get("prediction", evidence.labels)),
        "label": shown(evidence.labels),
    }
    if audit.questions.graded:
        del columns["prediction"]
    pyarrow.csv.write_csv(pa.table(columns), file := pa.BufferOutputStream())
    return file.getvalue().to_pybytes()


def _form_of_waiting_rows(audit: Audit) -> bytes:
    evidence, tasks = audit.evidence, audit.tasks
    waiting = np.flatnonzero(np.isnan(evidence.labels) & ~audit.closed[tasks])
    places = evidence.rows.get("place", evidence.labels)[waiting]
    rows = waiting[np.lexsort((places, tasks[waiting]))].tolist()
    cells = [audit.cells.get(str(row), {}) for row in rows]
    names = list(dict.fromkeys(name for each in cells for name in each))
    form = (
        (audit.ids[row], *(own.get(name, "") for name in names), "")
        for row, own in zip(rows, cells, strict=True)
    )
    id_column = audit.batches[-1].id_column if audit.batches else "id"
    return csv_bytes([(id_column, *names, "label"), *form])
