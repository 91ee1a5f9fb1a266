"""`sample`: a batch of predictions comes in, and its folder's design draws the rows to label."""

import dataclasses
import datetime
import os
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxcl.audit.answers import Answers, batch_hash
from jaxcl.audit.batches import read_predictions, read_rows
from jaxcl.audit.copies import refuse_filled_form
from jaxcl.audit.folder import OpenAudit, needing_strata, new_folder, with_audit
from jaxcl.audit.options import SampleOptions, given_for
from jaxcl.audit.questions import Questions
from jaxcl.audit.repeats import Fingerprint, remember_new_batch
from jaxcl.audit.requirements import as_texts
from jaxcl.audit.state import Audit, Batch, Offer
from jaxcl.audit.timeline import date_of
from jaxcl.bounds.premises import SUBSET
from jaxcl.errors import InputError, require_count
from jaxcl.options import checked
from jaxcl.store.checkpoints import ARCHIVE
from jaxcl.store.folder import Event, Folder, find_folder
from jaxcl.store.traces import ROW_NUMBER, ROWS_KEPT_WITH_IDS, cells_of
from jaxcl.tables.digests import cell_digests
from jaxcl.tables.table_file import TableSource

if TYPE_CHECKING:
    import pandas as pd

ROWS_IN_A_NOTEBOOK = 20
COLUMNS = ("id", "prediction", "confidence")
"""A folder remembers their names from one batch to the next."""
MOST_AHEAD = datetime.timedelta(days=366)
SEED_WORDS = 4


class Sample(NamedTuple):
    """The rows to label."""

    task: int
    id_column: str
    """`row` if the file has no ids: its rows are then numbered from 1, below the header."""
    ids: list[str]
    """Always text, even where the table's ids are numbers."""
    rows: int
    """How many they were drawn from."""
    repeated: bool
    """Whether these predictions had been sampled before."""
    recorded: bool
    """Whether they wait for no label."""
    shown: Mapping[str, list[str]]
    """Those rows' cells, in the columns that labellers see."""

    @property
    def form(self) -> dict[str, list[str]]:
        """The columns of the table to fill in."""
        return {self.id_column: self.ids, **self.shown, "label": [""] * len(self.ids)}

    def frame(self) -> "pd.DataFrame":
        """`form`, as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self.form)

    def _repr_html_(self) -> str:
        return self.frame().to_html(index=False, max_rows=ROWS_IN_A_NOTEBOOK)


@checked(SampleOptions, Questions)
def sample(
    folder: str | os.PathLike[str],
    predictions: TableSource,
    labelled: int | None = None,
    **options: Any,
) -> Sample:
    """Stores a batch of predictions, and only then reveals `labelled` random rows to label.

    The same predictions always give the same rows. The first call makes the folder, and fixes its
    loss and its questions. Any question, an alarm, a `confidence`, a `date` or `match_spellings`
    makes it a stratified audit, which gives both ends and takes labels in any order. Otherwise
    it is uniform.

    A batch with no rows adds nothing. Batches must come in order of date, and a date over a year
    ahead is refused. A missing confidence counts as ½. A batch that is given again keeps what was
    stored the first time, and the same ids with other predictions are refused.

    Predictions that look like probabilities, percentages or logits are refused, unless `as_written`
    says that they are classes. Whole percentages show only when their labels come. Such a sample
    cannot be withdrawn, since that would let a bad day be dropped: start a new folder, or close it
    with `allow_full_loss`.

    Args:
        folder: made by the first call.
        predictions: a table with an id and a prediction for every row.
        labelled: how many rows to draw. By default as many as last time.
    """
    chosen = SampleOptions(**given_for(SampleOptions, options))
    needs = needing_strata(options) + ["match_spellings"] * chosen.match_spellings
    opened = OpenAudit(folder, "sample", _new_folder, options, needs)
    stored, audit, design, day = opened.stored, opened.audit, opened.design, date_of(chosen.date)
    if design.takes_late_labels:
        refuse_filled_form(opened.path, audit)
    if (labelled := stored.state["labelled"] if labelled is None else labelled) is None:
        raise InputError("say how many rows you will label, with `labelled=M`.")
    require_count("labelled", labelled)

    chosen, answers = _read(stored, audit, predictions, chosen)
    table, id_column = answers.table, answers.id_column or ROW_NUMBER
    ids = cell_digests(answers.ids)
    digest = batch_hash(answers, ids)
    show = as_texts(stored.state.get("show", ()) if chosen.show is None else chosen.show)
    shown = _shown_columns(answers, show, audit.questions.graded)
    for task, earlier in enumerate(audit.batches):
        if earlier.data_hash == digest:
            opened.mend()
            recorded = earlier.closed or bool(audit.received[task] == audit.drawn[task])
            again = design.drawn_again(audit, task, answers)
            return Sample(
                task + 1,
                id_column,
                again,
                earlier.rows,
                True,
                recorded,
                _cells(answers, shown, again),
            )

    state: dict[str, Any] = {name: getattr(chosen, name) for name in COLUMNS}
    state |= {"labelled": int(labelled), "missing": list(answers.rule.missing), "show": list(show)}
    archive, warnings = {}, list(stored.warnings)
    if len(table):
        _require_in_order(audit, day)
        read = read_rows(audit, answers, chosen.confidence, design.reads_predictions)
        _require_told_apart(audit, id_column)
        own = _fingerprint(stored, answers, ids)
        state |= remember_new_batch(stored, opened.path, audit, table, own, chosen.allow_repeats)
        state["prediction_column"] = table.names[answers.column]
        state["as_written"] = bool(stored.state["as_written"] or chosen.as_written)
        batch = Batch.arriving(day, chosen.model_id, table.path.name, digest, len(table), id_column)
        # Each id is there once, so the distinct ones are in the order of the rows.
        offer = Offer(batch, read.rows, answers.ids.values, ids, read.classes, read.levels)
        # From the system's entropy, so that nobody can know the rows while making the predictions.
        seed = [secrets.randbits(32) for _ in range(SEED_WORDS)]
        audit, drawn = design.draw(audit, offer, int(labelled), seed)
        if shown and design.takes_late_labels:
            start = len(audit.ids) - len(drawn.rows)
            cells = _cells(answers, shown, audit.ids[start:])
            rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
            added = {str(place): row for place, row in enumerate(rows, start)}
            audit = dataclasses.replace(audit, cells={**audit.cells, **added})
        ending, content = design.archive(audit.questions, answers, chosen.confidence, drawn)
        archive[f"{ARCHIVE}/task-{len(audit.batches):06}.{ending}"] = content
        warnings = list(dict.fromkeys([*warnings, *read.warnings]))
    about = {"model_id": chosen.model_id, "data_hash": digest, "file": table.path.name}
    event = Event.now("sample", design.tasks(audit), rows=len(table), **about)
    updated = with_audit(stored, audit, event, state)
    opened.save(dataclasses.replace(updated, warnings=warnings), archive)
    task = len(audit.batches)
    waiting = audit.drawn_ids(task - 1) if len(table) else []
    return Sample(
        task, id_column, waiting, len(table), False, False, _cells(answers, shown, waiting)
    )


def was_sampled(
    folder: str | os.PathLike[str], predictions: TableSource, options: Mapping[str, Any]
) -> bool:
    """Whether `sample`, with these `options`, would only give the rows of an earlier call again."""
    if (stored := find_folder(folder)) is None or stored.kind != "sample":
        return False
    chosen = SampleOptions(**given_for(SampleOptions, options))
    digest = batch_hash(_read(stored, Audit.of(stored), predictions, chosen)[1])
    return any((event.event, event.data_hash) == ("sample", digest) for event in stored.history)


def _new_folder(options: Mapping[str, Any], needs: Sequence[str]) -> Folder:
    folder = new_folder("sample", options, needs, SUBSET)
    unsaid = dict.fromkeys([*COLUMNS, "labelled", "prediction_column", "as_written"])
    return dataclasses.replace(folder, state={**folder.state, **unsaid, "missing": []})


def _read(
    stored: Folder, audit: Audit, predictions: TableSource, chosen: SampleOptions
) -> tuple[SampleOptions, Answers]:
    remembered = {name: getattr(chosen, name) or stored.state[name] for name in COLUMNS}
    chosen = dataclasses.replace(chosen, **remembered)
    rule = chosen.rule(stored.state["missing"], audit.classes)
    return chosen, read_predictions(predictions, audit.questions, chosen, rule)


def _shown_columns(answers: Answers, names: Sequence[str], is_graded: bool) -> list[int]:
    """A labeller who sees the prediction tends to agree with it, but a grader must see it."""
    table = answers.table
    places = [*map(table.require, names), *[answers.column] * is_graded]
    if table.find("label") in places:
        raise InputError("the form has a column label of its own, so rename the one to `show`.")
    for place in places:
        table.text(place)  # Nested values are refused before anything is drawn.
    return [at for at in dict.fromkeys(places) if at != table.find(answers.id_column or ROW_NUMBER)]


def _cells(answers: Answers, places: Sequence[int], ids: Sequence[str]) -> dict[str, list[str]]:
    if not places:
        return {}
    row_of = {name: row for row, name in enumerate(answers.ids.values)}
    table = answers.table.take(np.array([row_of[name] for name in ids], int))
    return {table.names[place]: table.text(place).to_pylist() for place in places}


def _fingerprint(stored: Folder, answers: Answers, ids: np.ndarray) -> Fingerprint:
    known_by = None if answers.id_column == ROW_NUMBER else answers.id_column
    is_compared = not (known_by and all(trace["has_ids"] for trace in stored.state["traces"]))
    rows = None if is_compared else ROWS_KEPT_WITH_IDS
    cells = cells_of(answers.table, answers.column, answers.values, rows)
    return Fingerprint(known_by, ids if known_by else None, [cells])


def _require_told_apart(audit: Audit, id_column: str) -> None:
    waits = bool(audit.batches) and not audit.closed[-1] and audit.received[-1] < audit.drawn[-1]
    if waits and ROW_NUMBER in (id_column, audit.batches[-1].id_column):
        raise InputError(
            f"task {len(audit.batches)} still waits for its labels, and without ids two batches "
            "cannot be told apart. Use jaxcl record first, with `allow_full_loss` if the rest "
            "will not come, or give the rows of every batch an id column."
        )


def _require_in_order(audit: Audit, day: str) -> None:
    # A date that has not come shuts out no true one.
    last = min(audit.batches[-1].date, date_of(None)) if audit.batches else ""
    if day < last[: len(day)]:
        raise InputError(
            f"this batch is of {day}, and the last was of {last}. The latest batches count as "
            "recent, so give them in order, or start a new folder for older ones."
        )
    if day > str(datetime.date.today() + MOST_AHEAD):
        raise InputError(f"the date {day} is over a year ahead. Correct it.")
