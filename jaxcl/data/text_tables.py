"""Texts and their labels, from two columns of a table."""

import numpy as np

from jaxcl.data.contents import Contents, Request, labelled
from jaxcl.errors import InputError
from jaxcl.tables.class_spellings import is_code, loose_forms
from jaxcl.tables.columns import label_cells
from jaxcl.tables.ids import read_groups
from jaxcl.tables.labels import why_alike
from jaxcl.tables.table import read_table
from jaxcl.tables.table_file import Table, TableSource

LABEL_COLUMNS = ("label", "labels", "category", "class")
SPLIT_COLUMN = "split"


def read_text_table(request: Request) -> Contents:
    named = [name for name in (request.text, request.label, request.group) if name is not None]
    table = read_table(request.path, named, LABEL_COLUMNS)
    text_at, split_at = table.require(named[0]), table.find(SPLIT_COLUMN)
    group_at = None if request.group is None else table.require(request.group)
    label_at = _label_place(table, text_at, group_at, request.label)
    texts, cells = table.text(text_at).to_pylist(), label_cells(table, label_at).to_pylist()
    labels = [cell if text else "" for text, cell in zip(texts, cells, strict=True)]
    splits = [""] * len(texts)
    if split_at is not None and split_at not in (text_at, label_at):
        splits = table.text(split_at).to_pylist()
    column = f"{table.path}, column {table.names[label_at]!r}"
    kept, contents = labelled(labels, splits, request._replace(name=column))
    if not request.rule.as_written:
        _require_one_spelling(table, label_at, kept, contents)
    if left_out := np.delete(table.rows, kept).tolist():
        note = f"left out {len(left_out):,} rows with no text or no label, the first being row"
        contents = contents._replace(notes=[f"{note} {left_out[0]}"])
    groups = None if group_at is None else read_groups(table.take(kept), group_at)
    return contents._replace(x=np.array(texts, np.dtypes.StringDType())[kept], groups=groups)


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


def _require_one_spelling(table: Table, place: int, kept: np.ndarray, contents: Contents) -> None:
    """A class that is split in two would count right predictions as wrong."""
    firsts = kept[np.unique(contents.y, return_index=True)[1]]
    rows = dict(zip(contents.class_names, firsts, strict=True))
    first_of: dict[str, str] = {}
    for label, form in loose_forms(sorted(rows, key=rows.__getitem__)).items():
        if (first := first_of.setdefault(form, label)) != label and not is_code(label, first):
            raise table.error(rows[label], place, why_alike(label, first))
