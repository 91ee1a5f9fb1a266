"""An Excel workbook's table. Its sheet is read as delimited text is, titles and totals included."""

import csv
import datetime
import io
import itertools
import re
import warnings
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np
import openpyxl

from jaxcl.errors import InputError
from jaxcl.tables.delimited import read_delimited
from jaxcl.tables.header_search import HEADER_WITHIN_ROWS
from jaxcl.tables.spellings import row_test
from jaxcl.tables.table_file import Request, Table

MAX_UNPACKED = 128 * 2**20
"""Less than for other files, since a workbook is far slower to read."""
MAX_SHEET_ROWS, MAX_SHEET_CELLS = 2**20, 10_000_000
PAST_THE_TWELFTH = r"(1[3-9]|2\d|3[01])"
UNSWAPPABLE_DATE = re.compile(
    rf"({PAST_THE_TWELFTH}[-/.]\d\d?|\d\d?[-/.]{PAST_THE_TWELFTH})[-/.](\d\d|\d{{4}})( .*)?"
)
Sheet = list[list[Any]]


def read_workbook(request: Request, content: bytes) -> Table:
    sheet = _the_table(request, _sheets(request, content))
    width, text = max(map(len, sheet)), io.StringIO()
    _refuse_swapped_dates(request, sheet)
    writer, first_lines = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL), [1]
    for row in sheet:
        cells = list(map(_text, row))
        writer.writerow(cells + [""] * (width - len(cells)) if cells else [])
        first_lines.append(first_lines[-1] + 1 + "".join(cells).count("\n"))
    text.seek(0)
    table = read_delimited(request, text, is_sheet=True)
    return replace(table, rows=np.searchsorted(first_lines, table.rows) + 1, is_typed=True)


def _sheets(request: Request, content: bytes) -> dict[str, Sheet]:
    """The visible sheets that hold anything."""
    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if sum(part.file_size for part in parts) > MAX_UNPACKED:
            limit = f"the limit of {MAX_UNPACKED >> 20} MiB for a workbook"
            raise InputError(f"{request.path} is larger, unpacked, than {limit}. Save it as CSV.")
        # It warns of styles and charts that it would not write back.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = {sheet.title: _rows(request, sheet) for sheet in visible}
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damage raises errors of zipfile's, XML's and Python's own.
        raise InputError(
            f"{request.path} is a damaged Excel workbook, or a zip archive other than .xlsx "
            f"({str(error)[:100]!r}). Save it as CSV, or again as .xlsx."
        ) from None
    return {name: rows for name, rows in sheets.items() if any(rows)}


def _rows(request: Request, sheet: Any) -> Sheet:
    """Each ends at its last filled cell."""
    sheet.reset_dimensions()  # Some programs state too small a size, which would lose rows.
    rows: Sheet = []
    filled = widest = seen = 0
    for cells in sheet.iter_rows():
        values = list(map(_value, cells))
        while values and values[-1] == "":
            values.pop()
        rows.append(values)
        filled, widest, seen = filled + bool(values), max(widest, len(values)), seen + len(cells)
        request.check(filled - HEADER_WITHIN_ROWS, widest)
        if seen > MAX_SHEET_CELLS:
            what = "cells in a sheet, counting empty ones with a format"
            raise request.too_many(MAX_SHEET_CELLS, what, "Save it as CSV.")
        if len(rows) > MAX_SHEET_ROWS:
            raise ValueError("it has more rows than Excel allows")
    return rows


def _value(cell: Any) -> Any:
    value = cell.value
    if type(value) is float and value.is_integer() and abs(value) < 1e16:
        value = int(value)
    if type(value) is int and len(shown := cell.number_format) > 1 and not shown.strip("0"):
        return str(value).zfill(len(shown))  # The format 000 shows 7 as 007.
    return "" if value is None else value


def _text(value: Any) -> str:
    is_datetime = isinstance(value, datetime.datetime)
    return str(value).removesuffix(" 00:00:00") if is_datetime else str(value)


def _the_table(request: Request, sheets: dict[str, Sheet]) -> Sheet:
    """The sheet whose header has the required names, and each optional one that any has."""
    name_of, hints = request.name_of, () if request.verbatim else request.optional
    if not sheets:
        raise InputError(f"{request.path} is empty.")
    headers = [
        (name, {name_of(str(value)) for value in row})
        for name, sheet in sheets.items()
        for row in sheet[:HEADER_WITHIN_ROWS]
    ]
    for wanted in [request.required, *([hint] for hint in hints)]:
        headers = [each for each in headers if each[1] >= set(map(name_of, wanted))] or headers
    headed = {name for name, _ in headers}
    names = [
        name
        for name, sheet in sheets.items()
        if name in headed or any(_may_continue(sheet, sheets[other]) for other in headed)
    ]
    if len(names) > 1:
        raise InputError(
            f"{request.path} has several sheets that could hold the table: "
            f"{', '.join(map(repr, names[:10]))}. Join them, or hide or remove all but one."
        )
    return sheets[names[0]]


def _may_continue(sheet: Sheet, table: Sheet) -> bool:
    """Whether it could carry the table on, without a header."""
    if max(map(len, sheet)) != max(map(len, table)):
        return False
    above, below = ([[_text(x).strip() for x in r] for r in rows if r] for rows in (table, sheet))
    return any(map(row_test(above[1:]), below))


def _refuse_swapped_dates(request: Request, sheet: Sheet) -> None:
    """Excel takes 05/03 for May in one country and March in another, and leaves 13/03 as text."""
    filled = [(number, row) for number, row in enumerate(sheet, 1) if row]
    for column in itertools.zip_longest(*(row for _, row in filled)):
        dates = [value for value in column if isinstance(value, datetime.date)]
        if any(d.day != d.month for d in dates) and all(d.day <= 12 for d in dates):
            for (number, _), value in zip(filled, column, strict=True):
                if isinstance(value, str) and UNSWAPPABLE_DATE.fullmatch(value.strip()):
                    problem = "is text among dates, whose day and month Excel may have swapped."
                    remedy = "Check them, and make all dates or all text."
                    raise request.error(number, f": {value[:40]!r} {problem} {remedy}")
