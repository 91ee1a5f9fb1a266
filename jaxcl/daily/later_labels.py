"""Keeps a later batch's labels in the spelling of a folder's classes."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from jaxcl.daily.spellings import CHOICE, common_forms, loose_forms
from jaxcl.data import columns
from jaxcl.data.table import Table


def with_known_spellings(
    table: Table, label: str, known: Sequence[str], match_spellings: bool, as_written: bool
) -> Table:
    """The table with its labels respelled. A new class that looks like a `known` one is refused."""
    column = table.require(label)
    codes, spellings = columns.categories(table, column, "label")
    forms = common_forms([*known, *spellings], match_spellings, as_written)
    usual = {forms[text]: text for text in reversed(known)}
    kept = set() if match_spellings else set(known)
    respelled = [
        text if text in kept else usual.setdefault(forms[text], text) for text in spellings
    ]

    loose = loose_forms([*known, *spellings])
    alike, old = {} if as_written else {loose[text]: text for text in known}, set(known)
    for code, text in enumerate(respelled):
        if text not in old and (earlier := alike.get(loose[text])) is not None:
            problem = f"{text!r} is spelled unlike the earlier batches' {earlier!r}. {CHOICE}"
            raise table.error(int((codes == code).argmax()), column, problem)
    if respelled == spellings:
        return table
    cells = list(table.columns)
    cells[column] = pa.chunked_array([pa.array(["", *respelled]).take(codes + 1)])
    return dataclasses.replace(table, columns=cells)
