"""Words and shapes by which a cell is recognised before its column's kind is known."""

import re

NUMBER_LIKE = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*%?\s*")
STRAY_SEPARATORS = ";|, "
# All in lower case.
MISSING = (
    *("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "none", "nil", "missing"),
    *("?", "-", "--", "–", "—", ".", "#n/a", "#na", "<na>", "\\n"),
)
TOTALS = {"total", "totals", "grandtotal", "subtotal", "sum", "summe", "gesamt"}
AVERAGES = {"mean", "average", "avg", "overall"}


def numeric_places(cells: list[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if NUMBER_LIKE.fullmatch(cell)]


def has_digit_first(cell: str) -> bool:
    """True of numbers and of most dates."""
    return cell.lstrip(" +-.")[:1].isdigit()


def is_word(cell: str) -> bool:
    return not has_digit_first(cell) and cell.strip().lower() not in MISSING
