"""Numbers in a column of text, in any common spelling. An ambiguous one is refused."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.tables.spellings import contains, is_ascii, matches

# 1.234 and 1,234: a fraction or a thousand, depending on the writer's country.
AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
LAKHS = r"[1-9]\d?(,\d\d)+,\d{3}"
SPELLINGS = {
    mark: rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+{other})([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][+-]?\d{1,4})?"
    for mark, group, other in ((".", ",", f"|{LAKHS}"), (",", ".", ""))
}
NUMBER = f"{SPELLINGS['.']}|{SPELLINGS[',']}"
CURRENCY = "[$€£¥₹]"
# Superscripts must not turn into digits, so only full-width forms are folded.
FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
ROWS_THAT_SHOW_THE_MARK = 2_000


def cleaned(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Cells without typographic signs, an apostrophe or a % sign, and which had that sign."""
    if not is_ascii(cells):
        cells = pc.replace_substring_regex(cells, r"\p{Zs}", " ")
        cells = pc.replace_substring(pc.replace_substring(cells, "−", "-"), "–", "-")
        if matches(cells, r"[！-～\d .,+-]*[！-～].*").any():
            cells = pa.chunked_array([[x and x.translate(FULL_WIDTH) for x in cells.to_pylist()]])
    if contains(cells, "'"):
        cells = pc.replace_substring_regex(cells, r"^'\s*", "")
    if not contains(cells, "%"):
        return cells, np.zeros(len(cells), bool)
    marked = np.asarray(pc.ends_with(cells, "%").fill_null(False))
    shortened = pc.utf8_rtrim_whitespace(pc.utf8_slice_codeunits(cells, 0, -1))
    return pc.if_else(marked, shortened, cells), marked


def without_currency(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """As `cleaned`, but also without a currency sign, and with (5) and 5- as -5."""
    cells, percent = cleaned(cells)
    if pc.any(pc.ends_with(cells, "-")).as_py():
        cells = pc.replace_substring_regex(cells, r"^(\d[\d.,]*)-$", r"-\1")
    if contains(cells, "("):
        cells = pc.replace_substring_regex(cells, rf"^\((.*[.,]\d.*|{CURRENCY}.*|\d+)\)$", r"-\1")
    if contains(cells, "$") or not is_ascii(cells):
        cells = pc.replace_substring_regex(cells, f"^(-?){CURRENCY} ?| ?{CURRENCY}$", r"\1")
    return cells, percent


def marks_shown(cells: pa.ChunkedArray) -> set[str]:
    """The decimal marks of those cleaned cells that can be read in only one way."""
    used = "".join(mark for mark in ".," if contains(cells, mark))
    fraction = rf"-?(0[{used}]\d+|\d+[{used}](\d\d?|\d{{4,}}))"
    if not used or (len(used) == 1 and matches(cells[:ROWS_THAT_SHOW_THE_MARK], fraction).any()):
        return set(used)  # Most columns show it at once.
    point, comma = (matches(cells, SPELLINGS[mark]) for mark in ".,")
    return {mark for mark, shown in ((".", point & ~comma), (",", comma & ~point)) if shown.any()}


def plain_values(cells: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way, if each cell is null or a finite number with no separator but its mark."""
    cells = pc.replace_substring(cells, ",", ".") if contains(cells, ",") else cells
    try:
        cells[:100].cast(pa.float64())  # A cast is slow to fail on a whole column.
        values = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return values.to_numpy().copy() if pc.all(pc.is_finite(values), min_count=0).as_py() else None


def values_of(cells: pa.ChunkedArray, mark: str | None, percent: np.ndarray) -> np.ndarray:
    """Cleaned cells in float64. NaN stands for what is no number, or is ambiguous."""
    is_plain = mark and not percent.any() and not contains(cells, ".,".replace(mark, ""))
    if is_plain and (values := plain_values(cells)) is not None:
        return values
    point, comma = (matches(cells, SPELLINGS[mark]) for mark in ".,")
    readable = point | comma
    if mark is None:
        readable &= ~matches(cells, AMBIGUOUS)
    digits = pc.if_else(readable, cells, None)
    for space in " '’":
        if contains(cells, space):
            digits = pc.replace_substring(digits, space, "")
    with_point = pc.replace_substring(digits, ",", "")
    if (uses_comma := comma if mark == "," else comma & ~point).any():
        with_comma = pc.replace_substring(pc.replace_substring(digits, ".", ""), ",", ".")
        with_point = pc.if_else(uses_comma, with_comma, with_point)
    if not percent.any():
        return with_point.cast(pa.float64()).to_numpy().copy()
    # Scaled in decimal, so that 4.5% is the very same number as 0.045.
    has_exponent = percent & readable & matches(cells, ".*[eE].*")
    suffix = pc.if_else(percent & ~has_exponent, "e-2", "")
    scaled = pc.binary_join_element_wise(with_point, suffix, "")
    values = scaled.cast(pa.float64()).to_numpy().copy()
    rest = with_point.filter(has_exponent).to_pylist()
    values[has_exponent] = [float(Decimal(text).scaleb(-2)) for text in rest]
    return values


def why_unreadable(cell: str, remedy: str = "") -> str:
    """The problem with a cell for which `values_of` gave no finite number."""
    if not cell:
        return "the cell is empty. Fill it in; a row cannot be left out."
    found = re.search(AMBIGUOUS, cell)
    if found is None or re.search(r"[\w.,]", cell.replace(found[0], "", 1)):
        return f"{cell[:40]!r} is not a finite number.{remedy}"
    return (
        f"{found[0]!r} could be {float(found[0].replace(',', '.')):g} or "
        f"{re.sub('[.,]', '', found[0])}. Write it without a thousands separator, or with other "
        "than three decimals."
    )
