"""A stratified audit's folder: `sample` adds a batch to its book, and `record` adds labels."""

import dataclasses
import datetime
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcl.audit.answers import ROW_NUMBER, Answers, batch_hash, read_answers
from jaxcl.audit.batches import archive, read_rows
from jaxcl.audit.book import Batch, Book, date_of
from jaxcl.audit.classes import Spelling
from jaxcl.audit.copies import copies_of, refuse_filled_form
from jaxcl.audit.folder import SEED_WORDS, Sample
from jaxcl.audit.labels import enter_labels, given_up, why_unused
from jaxcl.audit.questions import QUESTION_OPTIONS, Questions
from jaxcl.audit.repeats import TRACES
from jaxcl.audit.standing import AuditStatus, status_of
from jaxcl.audit.traces import traced
from jaxcl.bounds.ledger import Ledger
from jaxcl.errors import InputError, require_count
from jaxcl.store.checkpoints import ARCHIVE, Checkpoints
from jaxcl.store.contents import AUDIT, Event, Folder, Results, as_stored
from jaxcl.store.daily_folder import require_unchanged
from jaxcl.tables.digests import cell_digests
from jaxcl.tables.ids import NOTHING_REMEMBERED, refuse_used_ids, remember
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table_file import TableSource

CARRIED_OVER = ("labelled", "id", "prediction", "confidence")
MOST_AHEAD = datetime.timedelta(days=366)


def questions_from(options: Mapping[str, Any], made: Folder | None, folder: object) -> Questions:
    """A new folder's; or those that it was `made` with, which `options` may only repeat."""
    if unusable := options.keys() - QUESTION_OPTIONS:
        raise InputError(f"a stratified audit has a bound of its own: drop --{min(unusable)}.")
    if made is None:
        return Questions(**options)
    fixed = made.configuration[AUDIT]
    spelled = {name: options[name] for name in options.keys() - {"segment", "positive"}}
    require_unchanged(fixed, spelled, folder)
    questions = Questions(**fixed | dict(options))
    require_unchanged(fixed, dataclasses.asdict(questions), folder)
    return questions


def described(questions: Questions) -> dict[str, Any]:
    return {AUDIT: as_stored(dataclasses.asdict(questions))}


def fresh_seed() -> list[int]:
    """From the system's entropy, so that nobody can know the rows while making the predictions."""
    return [secrets.randbits(32) for _ in range(SEED_WORDS)]


def save_book(
    checkpoints: Checkpoints, folder: Folder, book: Book, files: Mapping[str, bytes] | None = None
) -> None:
    with_book = dataclasses.replace(folder, state={**folder.state, AUDIT: book.packed()})
    with_book.save(checkpoints, files, more_copies=copies_of)


def sample_strata(
    checkpoints: Checkpoints,
    stored: Folder | None,
    predictions: TableSource,
    chosen: Mapping[str, Any],
    *,
    model_id: str | None,
    date: str | datetime.date | None,
    rule: LabelRule,
    allow_repeats: bool,
    options: Mapping[str, Any],
) -> Sample:
    """`chosen` has the values of `CARRIED_OVER`, where `None` means as in the last call."""
    questions, day = questions_from(options, stored, checkpoints.folder), date_of(date)
    book = Book.of(stored) if stored else Book.new(questions)
    if stored is not None:
        refuse_filled_form(checkpoints.folder, book)
    stored = stored or _new_folder(questions)
    state = {n: stored.state[n] if chosen[n] is None else chosen[n] for n in CARRIED_OVER}
    if state["labelled"] is None:
        raise InputError("say how many rows you will label, with --labelled M.")
    require_count("labelled", state["labelled"])
    beside = [
        state["confidence"],
        questions.challenger,
        *questions.segment,
        *questions.cost_columns,
    ]
    never = filter(None, ["label", state["confidence"], questions.challenger, *questions.segment])
    answers = read_answers(
        predictions,
        state["id"],
        state["prediction"],
        "prediction",
        questions.loss,
        never,
        rule=rule,
        beside=beside,
    )
    table, id_column, ids = (
        answers.table,
        answers.id_column or ROW_NUMBER,
        cell_digests(answers.ids),
    )
    digest = batch_hash(answers, ids)
    for task, earlier in enumerate(book.batches):
        if earlier.data_hash == digest:
            stored.mend_copies(checkpoints, copies_of)
            recorded = earlier.closed or bool(book.received[task] == book.drawn[task])
            return Sample(task + 1, id_column, book.drawn_ids(task), earlier.rows, True, recorded)

    state["missing"], spelling = list(rule.missing), Spelling(rule.match_spellings, rule.as_written)
    state["labelled"], files, warnings = int(state["labelled"]), {}, list(stored.warnings)
    if len(table):
        # A date that has not come shuts out no true one.
        last = min(book.batches[-1].date, date_of(None)) if book.batches else ""
        if day < last[: len(day)]:
            raise InputError(
                f"this batch is of {day}, and the last was of {last}. The latest batches count as "
                "recent, so give them in order, or start a new folder for older ones."
            )
        if day > str(datetime.date.today() + MOST_AHEAD):
            raise InputError(f"the date {day} is over a year ahead. Correct it.")
        rows, book, surplus = read_rows(book, answers, state["confidence"], spelling)
        state["remembered"] = _remember_new_ids(stored, book, answers, ids)
        task = len(book.batches) + 1
        state[TRACES] = traced(stored, checkpoints.folder, answers, task, allow_repeats)
        state["prediction_column"] = table.names[answers.column]
        state["as_written"] = bool(stored.state["as_written"] or spelling.as_written)
        batch = Batch(day, model_id, table.path.name, digest, len(table), id_column)
        # Each id is there once, so the distinct ones are in the order of the rows.
        book, drawn = book.with_draw(
            batch, rows, answers.ids.values, state["labelled"], fresh_seed()
        )
        name = f"{ARCHIVE}/task-{len(book.batches):06}.parquet"
        files[name] = archive(questions, answers, state["confidence"], drawn)
        warnings = [*dict.fromkeys([*warnings, *surplus])]
    task = len(book.batches)
    details = {"model_id": model_id, "data_hash": digest, "file": table.path.name}
    history = [*stored.history, Event.now("sample", task, rows=len(table), **details)]
    updated = dataclasses.replace(
        stored, history=history, warnings=warnings, state={**stored.state, **state}
    )
    save_book(checkpoints, updated, book, files)
    chosen_ids = book.drawn_ids(task - 1) if len(table) else []
    return Sample(task, id_column, chosen_ids, len(table), False, False)


def record_labels(
    checkpoints: Checkpoints,
    stored: Folder,
    labels: TableSource,
    label: str | None,
    allow_full_loss: bool,
    rule: LabelRule,
) -> AuditStatus:
    book, state = Book.of(stored), stored.state
    refuse_filled_form(checkpoints.folder, book, labels)
    never, loss = ("prediction", state["prediction_column"] or ""), book.questions.loss
    id_column = book.batches[-1].id_column if book.batches else state["id"]
    answers = read_answers(
        labels, id_column, label, "label", loss, never, distinct=False, rule=rule
    )
    if not (len(answers.table) or stored.history[-1].rows):
        if not (allow_full_loss and book.batches):  # The form of a batch with no rows.
            return status_of(stored, book)
    elif not book.batches:
        raise InputError(f"no row has been drawn, so no label of {answers.table.path} was used.")
    details = {"data_hash": batch_hash(answers), "file": answers.table.path.name}
    if id_column == ROW_NUMBER and "0" in answers.ids.values:
        raise InputError(
            f"{answers.table.path} has a row 0, but rows are numbered from 1, so every label would "
            "go to the wrong row. Add 1 to a data frame's index."
        )
    if id_column == ROW_NUMBER and len(book.batches) > 1:
        _require_latest_batch(stored, book, answers, details["data_hash"])
    event = Event.now("record", len(book.batches), rows=len(answers.table), **details)
    spelling = Spelling(rule.match_spellings, rule.as_written)
    entered = enter_labels(book, answers, event.time, spelling, not state["as_written"])
    updated = entered.book
    if allow_full_loss and (len(entered.named) or not len(answers.table)):
        updated, tasks = given_up(updated, entered.named)
        entered.warnings.extend(f"the missing labels of task {t} are given up." for t in tasks)
    elif not entered.used:
        raise InputError(f"{why_unused(book, answers, entered)} Nothing was changed.")
    marks = list(rule.missing)
    if not entered.changed and (updated.batches, marks) == (book.batches, state["missing"]):
        stored.mend_copies(checkpoints, copies_of)
        return status_of(stored, book, entered.warnings)
    status = status_of(stored, updated, entered.warnings)
    history, state = [*stored.history, event], {**state, "missing": marks}
    save_book(checkpoints, dataclasses.replace(stored, history=history, state=state), updated)
    return status


def _require_latest_batch(stored: Folder, book: Book, answers: Answers, digest: str) -> None:
    """Row numbers recur, so an earlier batch's labels would pass for the latest one's."""
    task, rows = len(book.batches), len(answers.table)
    is_old = rows and any(
        (e.event, e.data_hash) == ("record", digest) and e.tasks < task for e in stored.history
    )
    is_drawn = set(answers.ids.values) <= set(book.drawn_ids(task - 1))
    if is_old or not (is_drawn or rows == book.batches[-1].rows):
        raise InputError(
            f"without ids only task {task} takes labels, and {answers.table.path} seems to be an "
            "earlier task's. If it is not, give its drawn rows alone, with a column for the date."
        )


def _new_folder(questions: Questions) -> Folder:
    state: dict[str, Any] = dict.fromkeys([*CARRIED_OVER, "prediction_column", "as_written"])
    # The ledger stays empty: its bounds do not apply to rows that were drawn with unequal chances.
    results = Results(None, Ledger(loss_range=questions.largest))
    remembered = {"remembered": NOTHING_REMEMBERED}
    return Folder("sample", described(questions), [results], state=state | remembered)


def _remember_new_ids(stored: Folder, book: Book, answers: Answers, ids: np.ndarray) -> np.ndarray:
    earlier, has_ids = stored.state["remembered"], answers.id_column not in (None, ROW_NUMBER)
    waits = bool(book.batches) and not book.closed[-1] and book.received[-1] < book.drawn[-1]
    if waits and not (has_ids and book.batches[-1].id_column != ROW_NUMBER):
        raise InputError(
            f"task {len(book.batches)} still waits for its labels, and without ids two batches "
            "cannot be told apart. Use jaxcl record first, with --allow-full-loss if the rest "
            "will not come, or give the rows of every batch an id column."
        )
    if not has_ids:
        return earlier
    refuse_used_ids(answers.table, str(answers.id_column), ids, earlier)
    return remember(earlier, ids)
