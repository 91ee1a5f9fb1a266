"""Words and shapes by which cells are recognised before their column's kind is known."""

import itertools
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.tables.labels import MISSING

NUMBER_LIKE = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*%?\s*")
STRAY_SEPARATORS = ";|, "
# All in lower case.
TOTALS = {"total", "totals", "grandtotal", "subtotal", "sum", "summe", "gesamt"}
AVERAGES = {"mean", "average", "avg", "overall"}
FEWEST_ROWS, RUNS_A_CATEGORY = 5, 3


def matches(cells: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Which cells are `pattern` from start to end."""
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False), bool)


def among(cells: pa.ChunkedArray, words: Collection[str]) -> np.ndarray:
    """Which cells are one of the `words`, in any case."""
    return np.asarray(pc.is_in(pc.ascii_lower(cells), pa.array(words)), bool)


def contains(cells: pa.ChunkedArray, characters: str) -> bool:
    """Whether any cell has one of the `characters`. Searching a chunk's bytes rules most out."""
    return any(
        each.encode() in bytes(chunk.buffers()[2] or b"")
        and pc.match_substring(chunk, each).true_count
        for chunk in cells.chunks
        for each in characters
    )


def is_ascii(cells: pa.ChunkedArray) -> bool:
    return pc.all(pc.string_is_ascii(cells), min_count=0).as_py()


def numeric_places(cells: list[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if NUMBER_LIKE.fullmatch(cell)]


def has_digit_first(cell: str) -> bool:
    """True of numbers and of most dates."""
    return cell.lstrip(" +-.")[:1].isdigit()


def is_word(cell: str) -> bool:
    return not has_digit_first(cell) and cell.strip().lower() not in MISSING


def row_test(rows: Sequence[Sequence[str]]) -> Callable[[Sequence[str]], bool]:
    """Tells whether cells could be one more of the `rows`: under a third may be unlike theirs."""
    tests = list(map(_cell_test, itertools.zip_longest(*rows, fillvalue="")))

    def could_be_row(cells: Sequence[str]) -> bool:
        odd = sum(not test(cell.strip()) for test, cell in zip(tests, cells, strict=False))
        return len(rows) < FEWEST_ROWS or 3 * odd < len(tests)

    return could_be_row


def _cell_test(column: Sequence[str]) -> Callable[[str], bool]:
    values, shapes = set(column), set(map(_shape, column))
    # Values that keep coming back are all that there are. A sorted column has more to come.
    if RUNS_A_CATEGORY * len(values) <= sum(1 for _ in itertools.groupby(column)):
        return values.__contains__
    # Any text may be short, or begin with a digit.
    return lambda cell: _shape(cell) in shapes or ("words" in shapes and bool(cell))


def _shape(cell: str) -> str:
    if cell.lower() in MISSING:
        return "missing"
    if has_digit_first(cell):
        return "number"
    return "words" if " " in cell else "code" if any(map(str.isdigit, cell)) else "word"
