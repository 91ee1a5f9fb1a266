"""A ledger file's task column: what each row is called, and any numbering."""

import itertools
import re

from jaxcl.store.files import original_text
from jaxcl.tables.headings import normal_name
from jaxcl.tables.spellings import AVERAGES, TOTALS
from jaxcl.tables.table import Table

WHOLE = re.compile(r"\+?(-?\d{1,18})(?:[.,]0{1,2})?", re.ASCII)
SUMMARIES = TOTALS | AVERAGES


def read_labels(table: Table, column: int) -> tuple[list[str], list[int] | None, list[str]]:
    """The labels, the rows in the order of their numbers if they are numbered, and warnings."""
    labels = [original_text(cell) for cell in table.text(column).to_numpy()]
    numbers = [int(match[1]) if (match := WHOLE.fullmatch(label)) else None for label in labels]
    numbered = [number for number in numbers if number is not None]
    if len(numbered) < len(labels):
        for row, label in enumerate(labels):
            if not label:
                raise table.error(row, column, "the cell is empty. Name the task.")
            if numbers[row] is None and (numbered or normal_name(label) in SUMMARIES):
                problem = "is not a task like the others. Remove any row of totals or notes."
                raise table.error(row, column, f"{label[:40]!r} {problem}")
        return labels, None, []

    order = sorted(range(len(labels)), key=numbered.__getitem__)
    gaps = ((a, b) for a, b in itertools.pairwise(numbered[row] for row in order) if b > a + 1)
    warnings = [
        f"{table.path} goes from task {before} to task {after}. The certificate holds only if "
        "no task was left out because of its result."
        for before, after in itertools.islice(gaps, 1)
    ]
    return list(map(str, numbered)), order, warnings
