"""Telling a header from a row of data, by how each heading compares with the cells below it."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables.headings import loose_name
from jaxcl.tables.spellings import MISSING
from jaxcl.tables.table_file import Table

CELLS_COMPARED = 200
NUMBER = re.compile(r"[-+]?\d{0,30}[.,]?\d{1,30}([eE][-+]?\d\d?)?")


def refuse_data_as_header(table: Table, repeats: int, required: Collection[str]) -> None:
    """Each column votes. `repeats` counts the rows that were left out as copies of the header."""
    is_usual_row = repeats > max(2, len(table) / 10)
    is_series, wanted, votes = _is_series(_numbers(table.names)), set(map(loose_name, required)), 0
    for name, column in zip(table.names, table.columns, strict=True):
        cells = [c for c in column[:CELLS_COMPARED].to_pylist() if c.lower() not in MISSING]
        if not cells or name.lower() in MISSING:
            continue
        if NUMBER.fullmatch(name):
            votes += min(not is_series, 1 if _is_among(name, _numbers(cells)) else -1)
        elif any(not re.search(sign, name) and _share(sign, cells) > 0.9 for sign in (r"\d", " ")):
            return  # A name, above numbers, dates or sentences.
        elif is_usual_row or pc.index(column, name).as_py() >= 0:
            votes += 1
        elif re.search(r"\d", name):
            shape = re.sub(r"\d+", r"\\d+", re.escape(name))
            votes += 1 if len(name) < 100 and _share(f"^{shape}$", cells) > 0.5 else -1
        elif loose_name(name) in wanted or 2 * len(set(cells)) <= len(cells):
            votes -= len(table.names) if loose_name(name) in wanted else 1
    if votes > 0:
        raise InputError(
            f"{table.path} seems to have no header: the row with {', '.join(table.names)[:60]!r} "
            "looks like the data below it. Add a row with the columns' names or, if these are the "
            "names, make them unlike the values."
        )


def _share(pattern: str, cells: list[str]) -> float:
    return sum(bool(re.search(pattern, cell)) for cell in cells) / len(cells)


def _numbers(cells: list[str]) -> np.ndarray:
    return np.array([float(x.replace(",", ".")) for x in cells if NUMBER.fullmatch(x)])


def _is_series(numbers: np.ndarray) -> bool:
    """Numbers that head columns: pandas' 0, 1, 2, years, or any with equal steps."""
    steps = np.diff(numbers)
    are_whole = bool(len(numbers)) and not (numbers % 1).any()
    if are_whole and (steps > 0).all() and (len(numbers) > 3 or numbers[-1] == len(numbers) - 1):
        return True
    are_years = are_whole and bool((abs(numbers - 2000) <= 100).all())
    return are_years or (len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0]))


def _is_among(heading: str, values: np.ndarray) -> bool:
    """Near the values' range, and no whole number above fractions."""
    if not len(values) or (heading.isdecimal() and (values % 1 != 0).mean() > 0.9):
        return False
    return abs(float(heading.replace(",", ".")) - np.median(values)) <= 3 * np.ptp(values) + 1
