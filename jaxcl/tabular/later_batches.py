"""Reads a batch beside a folder's earlier ones: the same classes, new rows, and later times."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from jaxcl.audit.repeats import Fingerprint, is_irregular
from jaxcl.audit.state import Audit, Batch
from jaxcl.audit.timeline import MICROSECONDS_A_DAY, last_but_strays, times_of
from jaxcl.errors import InputError
from jaxcl.store.folder import Folder
from jaxcl.store.traces import as_main
from jaxcl.tables import columns
from jaxcl.tables.class_spellings import common_forms
from jaxcl.tables.digests import data_hash, row_digests
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table import Table
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.rows import Rows

ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def with_known_spellings(table: Table, label: str, rule: LabelRule) -> Table:
    """The table with each label that is the same as a known class spelled like it."""
    column, known = table.require(label), list(rule.known)
    codes, spellings = columns.labels(table, column, rule)
    forms = common_forms([*known, *spellings], rule.match_spellings, rule.as_written)
    usual = {forms[text]: text for text in reversed(known)}
    kept = set() if rule.match_spellings else set(known)
    respelled = [
        text if text in kept else usual.setdefault(forms[text], text) for text in spellings
    ]
    cells = list(table.columns)
    cells[column] = pa.chunked_array([pa.array(["", *respelled]).take(codes + 1)])
    return dataclasses.replace(table, columns=cells)


def fingerprint(options: TableOptions, rows: Rows) -> Fingerprint:
    if rows.ids is not None:
        return Fingerprint(options.id, rows.ids[np.argsort(rows.cut.order)])
    views, undated = [as_main(rows.digests)], None
    if rows.cut.times is not None:
        # Its time tells a row from others, so it is known again once its label has come.
        views.append(as_main(row_digests([rows.cut.times[rows.cut.order]], rows.feature_digests)))
        # The same machines may report the same plain labels every day.
        if is_irregular(np.unique(rows.y, return_inverse=True)[1].astype(np.uint8)):
            labels = rows.y.astype(float), rows.cut.order
            undated = data_hash(row_digests(labels, rows.feature_digests))
    return Fingerprint(None, rows.digests, views, undated)


def windows_of(rows: Rows, whole: Batch) -> list[Batch]:
    """The `whole` file's batch, cut into one for each window."""
    windows = [whole._replace(rows=count) for count in np.diff(rows.cut.edges).tolist()]
    if rows.cut.times is None:
        return windows
    starts = times_of(rows.cut.names)[0].tolist()
    ends = map(last_but_strays, np.split(_times(rows), rows.cut.edges[1:-1]))
    dates = [day[0] if (day := ISO_DAY.match(name)) else whole.date for name in rows.cut.names]
    timed = zip(windows, dates, starts, ends, strict=True)
    return [window._replace(date=date, start=start, end=end) for window, date, start, end in timed]


def require_recent_enough(stored: Folder, audit: Audit, table: Table, rows: Rows) -> None:
    """Late rows are taken if they belong among the recent ones."""
    if rows.cut.times is None or not (tasks := len(audit.batches)):
        return
    times, timeline = _times(rows), audit.timeline
    if times[(rows.cut.edges[1] - 1) // 2] < (opening := timeline.opening(tasks)):
        since = stored.task_names[timeline.first_recent(tasks)]
        raise InputError(
            f"{(times < opening).sum():,} rows of {table.path}, from {rows.cut.names[0]} on, are "
            f"older than all the recent tasks, which begin at {since}, and would count as recent. "
            "Leave them out, or give all batches in order to a new folder. Nothing was changed."
        )


def surprises(before: Audit, rows: Rows, windows: Sequence[Batch]) -> Iterator[str]:
    if not before.batches:
        return
    if new := rows.schema.classes[len(before.classes) :]:
        yield f"this batch has labels that no earlier one had: {', '.join(map(repr, new[:10]))}."
    if rows.cut.times is not None and windows[0].end < max(batch.end for batch in before.batches):
        yield "some of these rows are older than earlier ones, and join the recent tasks."


def is_calendar(rows: Rows) -> bool:
    return rows.cut.times is None or times_of(rows.cut.names)[1]


def _times(rows: Rows) -> np.ndarray:
    """In order, and as a `Timeline` counts them."""
    assert rows.cut.times is not None
    return rows.cut.times[rows.cut.order] / (MICROSECONDS_A_DAY if is_calendar(rows) else 1)
