"""Whether some cells could be one more row of a table, judged by the rows that it has."""

import itertools
from collections.abc import Callable, Sequence

from jaxcl.tables.spellings import MISSING, has_digit_first

FEWEST_ROWS = 5
"""Fewer show nothing of their columns."""
RUNS_A_CATEGORY = 3


def row_test(rows: Sequence[Sequence[str]]) -> Callable[[Sequence[str]], bool]:
    """It fails cells of which a third are unlike every cell of their columns in `rows`."""
    if len(rows) < FEWEST_ROWS:
        return lambda cells: True
    tests = list(map(_cell_test, itertools.zip_longest(*rows, fillvalue="")))

    def could_be_row(cells: Sequence[str]) -> bool:
        odd = sum(not test(cell.strip()) for test, cell in zip(tests, cells, strict=False))
        return 3 * odd < len(tests)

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
