"""Keeps a later batch's labels in the spelling of a folder's classes."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from jaxcl.tables import columns
from jaxcl.tables.class_spellings import common_forms
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table import Table


def with_known_spellings(
    table: Table,
    label: str,
    known: Sequence[str],
    match_spellings: bool,
    as_written: bool,
    missing: Sequence[str] = (),
) -> Table:
    """The table with each label that is the same as a `known` class spelled like it."""
    column = table.require(label)
    rule = LabelRule(missing, known, as_written, match_spellings)
    codes, spellings = columns.labels(table, column, rule)
    forms = common_forms([*known, *spellings], match_spellings, as_written)
    usual = {forms[text]: text for text in reversed(known)}
    kept = set() if match_spellings else set(known)
    respelled = [
        text if text in kept else usual.setdefault(forms[text], text) for text in spellings
    ]
    cells = list(table.columns)
    cells[column] = pa.chunked_array([pa.array(["", *respelled]).take(codes + 1)])
    return dataclasses.replace(table, columns=cells)
