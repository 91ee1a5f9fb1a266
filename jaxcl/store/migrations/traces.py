"""Traces of the batches that came before folders kept any. They are made when first needed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxcl.bounds.named_losses import POWERS
from jaxcl.errors import InputError
from jaxcl.store.checkpoints import ARCHIVE
from jaxcl.store.traces import Trace, as_main, cells_of
from jaxcl.tables import columns
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table import read_table

MOST_ARCHIVES_READ = 10


def former_traces(folder: Path, loss: str, state: Mapping[str, Any]) -> Iterator[Trace]:
    """`update` has its rows' digests, and `sample` its archived predictions."""
    if "table" in state and len(state["remembered"]):
        yield Trace.of(1, as_main(state["remembered"]))
    for task in range(1, len(state["audit"]["batches"]) + 1)[-MOST_ARCHIVES_READ:]:
        for path in (folder / ARCHIVE).glob(f"task-{task:06}.*"):
            with suppress(InputError):
                table, marks = read_table(path, ["prediction"]), state["missing"]
                main, rule = table.require("prediction"), LabelRule(marks, as_written=True)
                values = (
                    columns.numbers(table, main, marks)
                    if loss in POWERS
                    else columns.labels(table, main, rule, "marks")
                )
                yield Trace.of(task, cells_of(table, main, values), table.find("id") is not None)
