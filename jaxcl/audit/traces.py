"""The traces that `sample` keeps of its batches, and compares with each new one."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxcl.audit.answers import ROW_NUMBER, Answers, read_answers
from jaxcl.audit.repeats import (
    ROWS_KEPT_WITH_IDS,
    TRACES,
    Cells,
    Trace,
    as_main,
    cells_of,
    refuse_repeat,
    with_trace,
)
from jaxcl.errors import InputError
from jaxcl.store.checkpoints import ARCHIVE
from jaxcl.store.contents import AUDIT, Folder
from jaxcl.tables.digests import cell_digests

MOST_ARCHIVES_READ = 10


def traced(
    stored: Folder, folder: Path, answers: Answers, task: int, allow_repeats: bool
) -> list[Mapping[str, Any]]:
    """The folder's traces with this batch's, if it is new. Two batches with ids go by those."""
    has_ids, traces = _has_ids(answers), stored.state.get(TRACES, [])
    if not (traces or has_ids):
        traces = _from_archive(stored, folder, answers, task)
    compared = [each for each in traces if not (allow_repeats or (has_ids and each["has_ids"]))]
    cells = _cells(answers, ROWS_KEPT_WITH_IDS if has_ids and not compared else None)
    if compared:
        refuse_repeat(answers.table, cells, compared)
    return with_trace(traces, Trace.of(task, cells, has_ids))


def _has_ids(answers: Answers) -> bool:
    return answers.id_column not in (None, ROW_NUMBER)


def _cells(answers: Answers, rows: int | None = None) -> Cells:
    table = answers.table
    left_out = answers.column, table.find(ROW_NUMBER)
    others = [column for column in range(len(table.names)) if column not in left_out]
    return {**as_main(cell_digests(answers.values)), **cells_of(table, others, rows)}


def _from_archive(stored: Folder, folder: Path, like: Answers, task: int) -> list[Any]:
    """For a folder that kept no traces."""
    loss = stored.configuration.get(AUDIT, stored.configuration)["loss"]
    rule, traces = like.rule._replace(as_written=True), []
    for earlier in range(max(task - MOST_ARCHIVES_READ, 1), task):
        for path in (folder / ARCHIVE).glob(f"task-{earlier:06}.*"):
            with suppress(InputError):
                answers = read_answers(path, None, "prediction", "prediction", loss, (), rule=rule)
                traces.append(Trace.of(earlier, _cells(answers), _has_ids(answers))._asdict())
    return traces
