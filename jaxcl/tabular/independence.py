"""Notices a table whose rows are plainly not i.i.d.: they are copied, or not in a random order.

If a window's rows are i.i.d., every order of them is equally likely, whatever the other windows
hold. Each test asks for an order that is both very unlikely and far from random.
"""

import math
import re

import numpy as np

from jaxcl.data.copies import Use, check_for_copies
from jaxcl.data.dataset import Dataset
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.rows import Rows

SURPRISE = math.log(1e9)
SHARE_OF_CHANGES_IN_RUNS, SHARE_OF_CHANGES_IF_SORTED = 0.5, 0.01
CHANGES_UNDER_DRIFT = 0.1
"""For each row, in windows that are 95% one label: a few short ones may be pure by chance."""
FEWEST_ROWS, FEWEST_LEVELS = 40, 10
LEAST_CORRELATION = 0.3
TIMESTAMP = 1e8
CLOCK_WORDS = {"id", "index", "row", "t", "ts", "time", "timestamp", "date", "elapsed", "step"}
CLOCK_WORDS |= {"second", "minute", "hour", "day", "week", "month", "year", "period"}
FOR_RELATED_ROWS = (
    "Give `labelled`, which needs no independence, or in a run, name the column that "
    "related rows share as `group`. If they really are independent, set `allow_repeats`"
)
FOR_SORTED_ROWS = "If the file was sorted, undo that. `labelled` needs no independence"


def failed_by_table(rows: Rows, options: TableOptions, allow_repeats: bool) -> dict[int, str]:
    """Premise 1's failure, if the rows are taken to be i.i.d. and are plainly not."""
    # A random subset stands for its window's rows, whatever they are.
    if options.labelled is not None:
        return {}
    ids, order = np.arange(len(rows.y)), rows.canonical
    data = Dataset(rows.x[order], rows.y[order], (), allow_repeats=allow_repeats)
    use = Use(ids, ids[:0], ids[:0], np.zeros_like(ids), remedy=FOR_RELATED_ROWS)
    if failed := check_for_copies(data, use):
        return failed
    return {1: f"{why} {FOR_SORTED_ROWS}"} if (why := _why_ordered(rows, options)) else {}


def _why_ordered(rows: Rows, options: TableOptions) -> str | None:
    """A sentence, if the labels come in long runs or a feature is sorted."""
    order, sizes = np.arange(len(rows.y)), np.diff(rows.cut.edges)
    if rows.cut.times is not None and options.rows_per_task is None:
        # Time alone cuts the windows, so the file's order among equal times means nothing.
        shuffled = rows.canonical[np.random.RandomState(0).permutation(len(order))]
        order = shuffled[np.argsort(rows.cut.times[rows.cut.order][shuffled], kind="stable")]
    order = order[~rows.unlabelled[order]]
    if len(order) < FEWEST_ROWS:
        return None
    windows, y = np.arange(len(sizes)).repeat(sizes)[order], rows.y[order]
    labels = _above_mean(y, windows) if options.is_regression else y
    if _come_in_runs(labels, windows):
        return f"{options.label!r} is sorted or comes in long runs, so the rows are not i.i.d."
    numeric = [feature.name for feature in rows.schema.features if feature.first_kind != "text"]
    for name, column in zip(numeric, rows.x.T, strict=False):
        values = column[order].astype(float)
        if _is_sorted(values, windows) and not _is_clock(name, values, y):
            return f"the rows are sorted by {name!r}, so they are not i.i.d."
    return None


def _above_mean(y: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return (y > np.bincount(windows, y)[windows] / np.bincount(windows)[windows]).astype(int)


def _come_in_runs(labels: np.ndarray, windows: np.ndarray) -> bool:
    """Whether the label changes from row to row far less often than it would after a shuffle."""
    neighbours = windows[1:] == windows[:-1]
    changes = int((neighbours & (labels[1:] != labels[:-1])).sum())
    totals = np.bincount(labels)
    cells, counts = np.unique(windows * len(totals) + labels, return_counts=True)
    sizes = np.bincount(windows)[cells // len(totals)]
    within = counts @ (1 - counts / sizes)
    if changes < SHARE_OF_CHANGES_IN_RUNS * within and _too_few(changes, within):
        return True
    # Windows of one label each show nothing from inside. Drift leaves more of a mixture.
    pairs = int(neighbours.sum())
    overall = pairs * (1 - ((totals / len(labels)) ** 2).sum())
    allowed = np.count_nonzero(totals) - 1 + SHARE_OF_CHANGES_IF_SORTED * overall
    return changes <= allowed and _too_few(changes, min(overall, CHANGES_UNDER_DRIFT * pairs))


def _too_few(count: int, mean: float) -> bool:
    """By Chernoff's bound for a Poisson count, which varies more than a count of changes."""
    return count < mean and mean - count - count * math.log(mean / max(count, 1)) > SURPRISE


def _is_sorted(values: np.ndarray, windows: np.ndarray) -> bool:
    present = ~np.isnan(values)
    steps = np.diff(values[present])
    if len(steps) < FEWEST_ROWS or not ((steps >= 0).all() or (steps <= 0).all()):
        return False
    # A column that changes only between windows is drift.
    return int(np.count_nonzero(steps[np.diff(windows[present]) == 0])) >= FEWEST_LEVELS


def _is_clock(name: str, values: np.ndarray, y: np.ndarray) -> bool:
    """Whether a sorted column merely numbers or dates the rows."""
    present = ~np.isnan(values)
    values, y, steps = values[present], y[present], np.diff(values[present])
    words = {word.lower().removesuffix("s") for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}
    if words & CLOCK_WORDS or values.min() > TIMESTAMP or np.allclose(steps, steps[0], rtol=0.1):
        return True
    if (values != np.floor(values)).any():
        return False
    # Whole numbers with ties may count days. They do not if they go with the label.
    related = np.ptp(y) > 0 and abs(np.corrcoef(values, y)[0, 1]) > LEAST_CORRELATION
    return bool(steps.all() or not related)
