"""Numbers in a table's cells, in any common spelling. An ambiguous one is refused."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

from jaxcl.data.table import Table

PLAIN_CHARACTERS = re.compile(r"[0-9eE.+\- ]*")
# 1.234 and 1,234: a fraction or a thousand, depending on the writer's country.
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+|(?=[{mark}]\d))([{mark}]\d*)?"
        r"([eE][+-]?\d{1,4})?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def decimal_mark(table: Table, columns: Iterable[int]) -> str | None:
    """The mark that the unambiguous numbers in `columns` use, if they agree on one."""
    columns = list(columns)
    has_commas = any("," in "".join(table.columns[column]) for column in columns)
    if not has_commas and table.separator == ",":
        return "."
    marks = set()
    for column in columns:
        for cell in set(table.columns[column]):
            text, _ = _clean(cell)
            fitting = [mark for mark, spelling in SPELLINGS.items() if spelling.fullmatch(text)]
            if len(fitting) == 1:
                marks.add(fitting[0])
                if not has_commas:
                    return fitting[0]
    return marks.pop() if len(marks) == 1 else None


def read_numbers(table: Table, column: int, mark: str | None, percent: str = "never") -> np.ndarray:
    """A column in float64. `percent` is `never`, `if marked` with its sign, or `always`."""
    cells = table.columns[column]
    if mark == "." and percent != "always" and PLAIN_CHARACTERS.fullmatch("".join(cells)):
        try:
            return np.array(cells, float)
        except ValueError:
            pass  # The slow path names the cell.
    values: dict[str, float] = {}
    for cell in dict.fromkeys(cells):
        try:
            values[cell] = parse_number(cell, mark, percent)
        except ValueError as error:
            raise table.error(cells.index(cell), column, str(error)) from None
    return np.array([values[cell] for cell in cells])


def parse_number(cell: str, mark: str | None, percent: str = "never") -> float:
    """One cell's value. Raises `ValueError` with the problem and its remedy."""
    text, marked = _clean(cell)
    if not cell.strip():
        raise ValueError("the cell is empty. Fill it in; a row cannot be left out.")
    if marked and percent == "never":
        raise ValueError(f"{cell.strip()!r} is a percentage, which this column cannot hold.")
    if not AMBIGUOUS.fullmatch(text):
        mark = next(
            (mark for mark, spelling in SPELLINGS.items() if spelling.fullmatch(text)), None
        )
        if mark is None:
            raise ValueError(f"{cell.strip()[:40]!r} is not a finite number.")
    elif mark is None:
        whole = re.sub("[.,]", "", text)
        raise ValueError(
            f"{text!r} could be {float(text.replace(',', '.')):g} or {whole}. Write it without a "
            "thousands separator, or with other than three decimals."
        )
    digits = re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", ".")
    # In decimal, so that 4.5% is the very same number as 0.045.
    return float(Decimal(digits).scaleb(-2) if marked or percent == "always" else digits)


def _clean(cell: str) -> tuple[str, bool]:
    """A cell without padding, typographic signs or a % sign, and whether it had that sign."""
    # Superscripts must not turn into digits, so only spaces and full-width forms are folded.
    folded = cell if cell.isascii() else "".join(map(_fold, cell))
    text = folded.strip().removeprefix("'")
    return text.removesuffix("%").strip(), text.endswith("%")


def _fold(character: str) -> str:
    if character.isspace() or unicodedata.east_asian_width(character) == "F":
        return unicodedata.normalize("NFKC", character)
    return "-" if character in "−–" else character
