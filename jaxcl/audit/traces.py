"""What `sample` remembers of its batches, so that no row counts twice: ids, or else traces."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from jaxcl.audit.answers import ROW_NUMBER, Answers, read_answers
from jaxcl.audit.repeats import (
    ROWS_KEPT_WITH_IDS,
    Cells,
    Trace,
    as_main,
    cells_of,
    refuse_repeat,
    with_trace,
)
from jaxcl.audit.state import Audit
from jaxcl.errors import InputError
from jaxcl.store.checkpoints import ARCHIVE
from jaxcl.store.folder import Folder
from jaxcl.tables.digests import cell_digests
from jaxcl.tables.ids import refuse_used_ids, remember

MOST_ARCHIVES_READ = 10


def remembered_ids(stored: Folder, audit: Audit, answers: Answers, ids: np.ndarray) -> np.ndarray:
    """The folder's digests of ids with this batch's, if all of those are new."""
    earlier, has_ids = stored.state["remembered"], _has_ids(answers)
    waits = bool(audit.batches) and not audit.closed[-1] and audit.received[-1] < audit.drawn[-1]
    if waits and not (has_ids and audit.batches[-1].id_column != ROW_NUMBER):
        raise InputError(
            f"task {len(audit.batches)} still waits for its labels, and without ids two batches "
            "cannot be told apart. Use jaxcl record first, with `allow_full_loss` if the rest "
            "will not come, or give the rows of every batch an id column."
        )
    if not has_ids:
        return earlier
    refuse_used_ids(answers.table, str(answers.id_column), ids, earlier)
    return remember(earlier, ids)


def traced(
    stored: Folder, audit: Audit, path: Path, answers: Answers, allow_repeats: bool
) -> list[Any]:
    """The folder's traces with this batch's, if it is new. Two batches with ids go by those."""
    has_ids, traces = _has_ids(answers), stored.state["traces"]
    if not (traces or has_ids):
        traces = _from_archive(audit, path, answers)
    compared = [each for each in traces if not (allow_repeats or (has_ids and each["has_ids"]))]
    cells = _cells(answers, ROWS_KEPT_WITH_IDS if has_ids and not compared else None)
    if compared:
        refuse_repeat(answers.table, cells, compared)
    return with_trace(traces, Trace.of(len(audit.batches) + 1, cells, has_ids))


def _has_ids(answers: Answers) -> bool:
    return answers.id_column not in (None, ROW_NUMBER)


def _cells(answers: Answers, rows: int | None = None) -> Cells:
    table = answers.table
    left_out = answers.column, table.find(ROW_NUMBER)
    others = [column for column in range(len(table.names)) if column not in left_out]
    return {**as_main(cell_digests(answers.values)), **cells_of(table, others, rows)}


def _from_archive(audit: Audit, folder: Path, like: Answers) -> list[Any]:
    """Batches that left no trace are known by their archived predictions."""
    loss, task = audit.questions.loss, len(audit.batches) + 1
    rule, traces = like.rule._replace(as_written=True), []
    for earlier in range(max(task - MOST_ARCHIVES_READ, 1), task):
        for path in (folder / ARCHIVE).glob(f"task-{earlier:06}.*"):
            with suppress(InputError):
                answers = read_answers(path, None, "prediction", "prediction", loss, (), rule=rule)
                traces.append(Trace.of(earlier, _cells(answers), _has_ids(answers))._asdict())
    return traces
