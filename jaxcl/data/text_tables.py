"""Texts and their labels, from two columns of a table."""

import dataclasses
from pathlib import Path

import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.data.labels import Targets, stored_targets
from jaxcl.data.splits import held_out_ids
from jaxcl.data.texts import from_texts
from jaxcl.errors import InputError
from jaxcl.tables.class_spellings import is_code, loose_forms
from jaxcl.tables.columns import label_cells
from jaxcl.tables.ids import read_groups
from jaxcl.tables.labels import LabelRule, why_alike
from jaxcl.tables.table import read_table
from jaxcl.tables.table_file import Table, TableSource

LABEL_COLUMNS = ("label", "labels", "category", "class")
SPLIT_COLUMN = "split"


def read_text_table(
    path: Path,
    name: str,
    text_column: str,
    label_column: str | None,
    group_column: str | None,
    rule: LabelRule,
) -> tuple[Dataset, list[str]]:
    """The data set, and a note on any rows that were left out."""
    table = read_table(
        path, [text_column, *filter(None, [label_column, group_column])], LABEL_COLUMNS
    )
    text_at = table.require(text_column)
    group_at = None if group_column is None else table.require(group_column)
    label_at = _label_place(table, text_at, group_at, label_column)
    texts, cells = table.text(text_at).to_pylist(), label_cells(table, label_at).to_pylist()
    labels = [cell if text else "" for text, cell in zip(texts, cells, strict=True)]
    source = f"{table.path}, column {table.names[label_at]!r}"
    classes = stored_targets(labels, rule, source, by_value=True)
    if not len(kept := np.flatnonzero(is_kept := classes.y >= 0)):
        raise InputError(f"{name} has no row with both a text and a label. Check the columns.")
    if not rule.as_written:
        _require_one_spelling(table, label_at, classes)
    split_at, test_ids = table.find(SPLIT_COLUMN), None
    if split_at not in (None, text_at, label_at):
        test_ids = held_out_ids(table.text(split_at).take(kept).to_pylist())
    texts = [texts[row] for row in kept]
    groups = None if group_at is None else read_groups(table.take(kept), group_at)
    dataset = from_texts(
        texts,
        classes.y[kept],
        classes.names,
        name=name,
        allow_repeats=True,
        test_ids=test_ids,
        groups=groups,
    )
    dataset = dataclasses.replace(dataset, label_numbers=classes.numbers)
    note = (
        f"left out {len(table) - len(kept):,} rows with no text or no label, the first being row "
        f"{table.rows[is_kept.argmin()]}"
    )
    return dataset, [] if is_kept.all() else [note]


def read_texts(source: TableSource, text_column: str) -> list[str]:
    """One column's texts, with no row left out."""
    table = read_table(source, [text_column])
    if not len(table):
        raise InputError(f"{table.path} has no rows. Give a table of texts.")
    return table.text(table.require(text_column)).to_pylist()


def _label_place(table: Table, text_at: int, group_at: int | None, label_column: str | None) -> int:
    if label_column is not None:
        if (place := table.require(label_column)) == text_at:
            raise InputError("the texts and the labels need a column each. Name two.")
        return place
    taken = text_at, group_at, table.find(SPLIT_COLUMN)
    others = [place for place in range(len(table.names)) if place not in taken]
    named = [place for place in map(table.find, LABEL_COLUMNS) if place in others]
    if len(found := named or others) != 1:
        raise InputError(
            f"{table.path}: cannot tell the column of labels among {', '.join(table.names[:20])}. "
            "Name it with `label`."
        )
    return found[0]


def _require_one_spelling(table: Table, place: int, classes: Targets) -> None:
    """A class that is split in two would count right predictions as wrong."""
    firsts = zip(*np.unique(classes.y, return_index=True), strict=True)
    rows = {classes.names[y]: row for y, row in firsts if y >= 0}
    first_of: dict[str, str] = {}
    for label, form in loose_forms(sorted(rows, key=rows.__getitem__)).items():
        if (first := first_of.setdefault(form, label)) != label and not is_code(label, first):
            raise table.error(rows[label], place, why_alike(label, first))
