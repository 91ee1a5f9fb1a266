"""The files that a stratified audit's folder keeps for people and for other programs."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from jaxcl.audit.book import Book, Correction
from jaxcl.errors import InputError
from jaxcl.store.contents import Folder
from jaxcl.store.files import as_text, csv_bytes
from jaxcl.tables import columns
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table import read_table

WAITING = "waiting.csv"


def copies_of(folder: Folder) -> dict[str, bytes]:
    book = Book.of(folder)
    return {
        "drawn.csv": _drawn(book),
        WAITING: _form_of_waiting_rows(book),
        "corrections.csv": csv_bytes([Correction._fields, *book.corrections]),
    }


def refuse_filled_form(folder: Path, book: Book, being_recorded: object = None) -> None:
    """Saving would set the form aside, and its labels might then never be recorded."""
    form = folder / WAITING
    if not form.is_file() or form.read_bytes() == _form_of_waiting_rows(book):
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


def _drawn(book: Book) -> bytes:
    """Through Arrow, since an old audit has many rows, and every call writes them."""
    evidence, classes = book.evidence, pa.array(map(as_text, book.classes), pa.string())

    def shown(values: np.ndarray) -> pa.Array:
        cells = pa.array(values, mask=np.isnan(values))
        return cells if book.questions.is_regression else classes.take(cells.cast(pa.int32()))

    columns = {
        "task": book.tasks + 1,
        "id": pa.array(map(as_text, book.ids), pa.string()),
        "chance": evidence.chances,
        "prediction": shown(evidence.rows.get("prediction", evidence.labels)),
        "label": shown(evidence.labels),
    }
    pyarrow.csv.write_csv(pa.table(columns), file := pa.BufferOutputStream())
    return file.getvalue().to_pybytes()


def _form_of_waiting_rows(book: Book) -> bytes:
    evidence, tasks = book.evidence, book.tasks
    waiting = np.flatnonzero(np.isnan(evidence.labels) & ~book.closed[tasks])
    places = evidence.rows.get("place", evidence.labels)[waiting]
    form = ((book.ids[stratum], "") for stratum in waiting[np.lexsort((places, tasks[waiting]))])
    return csv_bytes([(book.batches[-1].id_column if book.batches else "id", "label"), *form])
