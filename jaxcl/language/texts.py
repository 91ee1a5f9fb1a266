"""Documents from a table: each one's text, and any prompt, task and group."""

from typing import NamedTuple

import numpy as np

from jaxcl.errors import InputError
from jaxcl.tables import columns
from jaxcl.tables.ids import read_groups
from jaxcl.tables.table import read_table
from jaxcl.tables.table_file import Table, TableSource


class Texts(NamedTuple):
    """A task's documents stand together, in the order of the file."""

    name: str
    texts: list[str]
    prompts: list[str] | None
    groups: np.ndarray | None
    task_names: list[str]
    lengths: list[int]
    """How many documents each task has."""
    warnings: list[str]

    @property
    def whole(self) -> np.ndarray:
        """Each document as one text, in which copies show."""
        parts = zip(*filter(None, [self.prompts, self.texts]), strict=True)
        return np.array(list(map("\n".join, parts)), np.dtypes.StringDType())


def read_texts(
    source: TableSource,
    text: str,
    by: str | None,
    prompt: str | None,
    group: str | None,
    date_order: str | None = None,
    in_time: bool = True,
) -> Texts:
    """The arguments name columns. Rows with no text are left out, with a warning."""
    named = [name for name in (text, by, prompt, group) if name is not None]
    table, warnings = read_table(source, named), []
    if prompt is not None and table.require(prompt) == table.require(text):
        raise InputError("the texts and the prompts need a column each. Name two.")
    has_text = np.array([*map(bool, table.text(table.require(text)).to_pylist())], bool)
    if not has_text.any():
        raise InputError(f"{table.path} has no text in the column {text!r}. Name another.")
    if left_out := table.rows[~has_text].tolist():
        count = "1 row" if len(left_out) == 1 else f"{len(left_out):,} rows"
        warnings.append(f"{table.path}: left out {count} with no text, from row {left_out[0]}.")
    table = table.take(np.flatnonzero(has_text))
    numbers, names = np.zeros(len(table), int), ["1"]
    if by is not None:
        numbers, names = _tasks(table, table.require(by), date_order, in_time)
    table = table.take(np.argsort(numbers, kind="stable"))
    return Texts(
        str(table.path),
        table.text(table.require(text)).to_pylist(),
        None if prompt is None else table.text(table.require(prompt)).to_pylist(),
        None if group is None else read_groups(table, table.require(group)),
        names,
        np.bincount(numbers).tolist(),
        warnings,
    )


def _tasks(
    table: Table, column: int, date_order: str | None, in_time: bool
) -> tuple[np.ndarray, list[str]]:
    """Names go by where each is first met, and so do dates and numbers, unless `in_time`."""
    codes, names = columns.categories(table, column, "id")
    if (codes < 0).any():
        raise table.error(int(codes.argmin()), column, "the task is missing. Fill it in.")
    firsts = table.take(np.unique(codes, return_index=True)[1])
    if not in_time or 2 * columns.are_times(firsts, column).sum() <= len(names):
        return codes, names
    times = columns.times(firsts, column, date_order).values
    _, named, places = np.unique(times, return_index=True, return_inverse=True)
    return places[codes], [names[each] for each in named]
