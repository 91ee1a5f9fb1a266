"""The stratified design: a row's chance follows its doubt, and labels may come at any time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from jaxcl.audit.answers import Answers
from jaxcl.audit.copies import copies_of
from jaxcl.audit.design import Design
from jaxcl.audit.evidence import Drawn, draw_batch, plan_batch
from jaxcl.audit.questions import LARGEST_VALUE, Questions
from jaxcl.audit.state import Audit, Offer
from jaxcl.audit.status import status_of_strata
from jaxcl.bounds.premises import SUBSET
from jaxcl.errors import InputError
from jaxcl.store.folder import Event
from jaxcl.store.traces import ROW_NUMBER

MOST_DRAWN = 2_000_000
SMALLEST_DELTA = 1e-100


class Stratified(Design):
    """Its ledger stays empty, since those bounds do not apply to rows with unequal chances."""

    name, takes_late_labels, reads_predictions = "stratified", True, True
    status, copies = staticmethod(status_of_strata), staticmethod(copies_of)

    def accepted(self, questions: Questions, sampling: str) -> Questions:
        if sampling != SUBSET:
            raise InputError("a stratified audit draws rows: say how many, with `labelled=M`.")
        for name in ("bound", "lam"):
            if getattr(questions, name) is not None:
                raise InputError(f"a stratified audit has a bound of its own: drop `{name}`.")
        if questions.budget.delta < SMALLEST_DELTA:
            raise InputError(f"an audit's `delta` must be at least {SMALLEST_DELTA:g}.")
        if not 1 / LARGEST_VALUE <= questions.largest <= LARGEST_VALUE:
            raise InputError(
                f"`loss_range` must lie in [1e-15, {LARGEST_VALUE:g}]: change the unit."
            )
        return questions

    def draw(
        self, audit: Audit, offer: Offer, labelled: int | None, seed: Sequence[int]
    ) -> tuple[Audit, Drawn]:
        count, model = offer.batch.rows, offer.batch.model_id
        if len(audit.ids) + (labelled := min(labelled or count, count)) > MOST_DRAWN:
            raise InputError(
                f"a stratified audit holds at most {MOST_DRAWN:,} drawn rows. Lower `labelled`, "
                "or start a new folder."
            )
        if audit.questions.single_look and audit.batches:
            raise InputError(
                "a `single_look` takes one batch, and has had it. Each test has a folder."
            )
        is_new_model = audit.batches and model not in (None, audit.batches[-1].model_id)
        change = len(audit.version_starts) if is_new_model else None
        rows = {**offer.rows, "place": np.arange(count, dtype=float)}
        if "gain" in audit.questions.weights:
            rows["known"] = np.full(count, float(len(offer.classes)))
        plan = plan_batch(audit.evidence, audit.questions, rows, labelled)
        drawn = draw_batch(audit.evidence, plan, np.random.default_rng(seed), change)
        return audit.with_draw(offer, drawn), drawn

    def archive(
        self, questions: Questions, predictions: Answers, confidence: str | None, drawn: Drawn
    ) -> tuple[str, bytes]:
        """Every row: the cells that were used, its chance, and whether it was drawn."""
        import pyarrow.parquet as pq  # Slow to import.

        table = predictions.table
        used = {"id": predictions.id_column, "confidence": confidence}
        used |= {"challenger": questions.challenger, "judge": questions.judge}
        used |= {f"cost: {name}": name for name in questions.cost_columns}
        used |= {f"segment: {name}": name for name in questions.segment}
        cells = {role: table.columns[table.require(n)] for role, n in used.items() if n is not None}
        cells["prediction"] = table.columns[predictions.column]
        is_drawn = np.isin(np.arange(len(table)), drawn.rows)
        file = pa.BufferOutputStream()
        cells |= {"chance": drawn.chances, "drawn": is_drawn}
        pq.write_table(pa.table(cells), file, compression="zstd")
        return "parquet", file.getvalue().to_pybytes()

    def open_rows(self, audit: Audit) -> np.ndarray:
        """Row numbers recur, so they always mean the latest batch."""
        numbered = np.array([batch.id_column == ROW_NUMBER for batch in audit.batches], bool)
        if numbered[-1:].any():
            return np.flatnonzero(audit.tasks == len(numbered) - 1)
        return np.flatnonzero(~numbered[audit.tasks])

    def check_labels(self, audit: Audit, labels: Answers, earlier: Sequence[Event]) -> None:
        path, task = labels.table.path, len(audit.batches)
        if not audit.batches:
            raise InputError(f"no row has been drawn, so no label of {path} was used.")
        if audit.batches[-1].id_column != ROW_NUMBER:
            return
        if "0" in labels.ids.values:
            raise InputError(
                f"{path} has a row 0, but rows are numbered from 1, so every label would go to "
                "the wrong row. Add 1 to a data frame's index."
            )
        is_old = any(event.tasks < task for event in earlier)
        is_drawn = set(labels.ids.values) <= set(audit.drawn_ids(task - 1))
        is_whole = len(labels.table) == audit.batches[-1].rows
        if task > 1 and (is_old or not (is_drawn or is_whole)):
            raise InputError(
                f"without ids only task {task} takes labels, and {path} seems to be an earlier "
                "task's. If it is not, give its drawn rows alone, with a column for the date."
            )

    def to_close(self, audit: Audit, named: np.ndarray, gives_up: bool) -> list[int]:
        """Only those that are given up: the `named` that wait or, if none is named, the oldest."""
        waits = gives_up & ~audit.closed & (audit.received < audit.drawn)
        return (named[waits[named]] if len(named) else np.flatnonzero(waits)[:1]).tolist()
