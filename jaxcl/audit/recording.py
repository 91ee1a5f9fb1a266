"""`record`: labels come, perhaps late, in part, corrected, or among undrawn rows."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcl.audit.answers import Answers, batch_hash, read_answers
from jaxcl.audit.batches import require_grades
from jaxcl.audit.classes import AS_WRITTEN, Pair, coded, never_predicted, respelled, slips
from jaxcl.audit.copies import refuse_filled_form
from jaxcl.audit.folder import OpenAudit, with_audit
from jaxcl.audit.options import RecordOptions, given_for
from jaxcl.audit.state import Audit, Correction
from jaxcl.audit.status import Status
from jaxcl.errors import InputError
from jaxcl.options import checked
from jaxcl.store.folder import Event, Folder
from jaxcl.tables.class_spellings import common_forms
from jaxcl.tables.columns import Categories
from jaxcl.tables.table_file import TableSource


class Matched(NamedTuple):
    """A file's labels beside the open rows."""

    lines: np.ndarray
    """The file's rows that have a label of a drawn row."""
    rows: np.ndarray
    """For each of those, its row in the evidence."""
    named: np.ndarray
    """The batches, from 0, that the file has a drawn row of, with a label or without."""
    ignored: int


@checked(RecordOptions)
def record(folder: str | os.PathLike[str], labels: TableSource, **options: Any) -> Status:
    """Takes the labels of rows that `sample` drew, and extends the certificate.

    A uniform audit takes those of its oldest open sample. A row with no label counts as a full
    loss, and a row that was not drawn is refused.

    A stratified audit gives an `AuditStatus`, and takes any labels of any batches. A row with no
    label goes on waiting, unless `allow_full_loss` gives it up. A row that was not drawn is
    ignored, and a label that differs from an earlier one corrects it.

    Labels that were recorded before change nothing, and a table with none to use is refused. So is
    a label that may be a slip, such as `pending`, or `Spam` for `spam`, until an option settles it.

    `1` and `1.000000` are one class, and with only two classes so are `TRUE`, `true` and `1`.
    `Spam` beside `spam`, `yes` beside `True`, or a class under another name need `match_spellings`
    or `as_written`, which hold for one call.

    A uniform audit records its samples in the order of their drawing, counts a missing label as a
    full loss, and refuses a row that was not drawn.

    Args:
        folder: one that `sample` made.
        labels: a table with the id and the label of drawn rows.
    """

    def refuse(*_: object) -> Folder:
        raise InputError(f"{folder} has no sample that waits for labels: use jaxcl sample first.")

    chosen = RecordOptions(**given_for(RecordOptions, options))
    opened = OpenAudit(folder, "sample", refuse, {})
    stored, audit, design = opened.stored, opened.audit, opened.design
    if design.takes_late_labels:
        refuse_filled_form(opened.path, audit, labels)
    answers = _read_labels(opened, labels, chosen)
    digest, table = batch_hash(answers), answers.table
    # An empty table after a batch with no rows is that batch's form.
    if not (len(table) or stored.history[-1].rows or (chosen.allow_full_loss and audit.batches)):
        return opened.unchanged()
    earlier = [e for e in stored.history if e.rows and (e.event, e.data_hash) == ("record", digest)]
    if repeated := design.check_labels(audit, answers, earlier):
        return opened.unchanged(repeated)

    matched = match_rows(audit, answers, design.open_rows(audit))
    gives_up = bool(chosen.allow_full_loss and (len(matched.named) or not len(table)))
    if not (gives_up or len(matched.rows)):
        raise InputError(f"{_why_unused(audit, answers, matched)} Nothing was changed.")
    # A batch that cannot wait must be able to close, whatever its labels look like.
    is_forced = gives_up and not (design.takes_late_labels or chosen.as_written)
    values, classes, warnings = _values(opened, answers, matched, is_forced)
    event = Event.now("record", 0, rows=len(table), data_hash=digest, file=table.path.name)
    updated = dataclasses.replace(audit, classes=classes)
    updated = enter_labels(updated, answers, matched, values, event.time)
    is_changed = bool((audit.evidence.labels[matched.rows] != values).any())
    closing = design.to_close(updated, matched.named, gives_up)
    warnings = _warnings(audit, updated, closing, warnings)
    for task in closing:
        updated = design.close(updated, task)

    marks = list(answers.rule.missing)
    if not (is_changed or closing) and marks == stored.state["missing"]:
        return opened.unchanged(*warnings)
    if is_forced:  # Nothing was asked about its labels, so they are no classes from now on.
        updated = dataclasses.replace(updated, classes=audit.classes)
    models = {audit.batches[task].model_id for task in {*matched.named.tolist(), *closing}}
    model = models.pop() if len(models) == 1 else None
    event = event._replace(tasks=design.tasks(updated), model_id=model)
    contents = with_audit(stored, updated, event, {"missing": marks})
    names = [batch.file for batch in updated.batches[: len(contents.results[0].ledger)]]
    return opened.commit(dataclasses.replace(contents, task_names=names), warnings)


def match_rows(audit: Audit, answers: Answers, open_rows: np.ndarray) -> Matched:
    row_of = {audit.ids[row]: row for row in open_rows.tolist()}
    rows = np.array([*(row_of.get(name, -1) for name in answers.ids.values), -1])[answers.ids.codes]
    values = answers.values
    is_given = values.codes >= 0 if isinstance(values, Categories) else ~np.isnan(values)
    lines, named = np.flatnonzero(is_given & (rows >= 0)), np.unique(audit.tasks[rows[rows >= 0]])
    return Matched(lines, rows[lines], named, int((rows < 0).sum()))


def enter_labels(
    audit: Audit, answers: Answers, matched: Matched, values: np.ndarray, time: str
) -> Audit:
    """An empty cell leaves its row as it was. A label that differs replaces the earlier one."""
    entered = audit.with_labels(matched.rows, values)
    before, after = audit.evidence.labels, entered.evidence.labels
    if (differs := after[matched.rows] != values).any():
        line = int(matched.lines[differs.argmax()])
        problem = "is there twice, with different labels. Keep the right one."
        raise answers.table.error(line, answers.column, f"{answers.id_of(line)!r} {problem}")
    corrected = np.flatnonzero(~np.isnan(before) & (before != after))
    tasks = audit.tasks[corrected].tolist()
    olds, news = audit.shown(before[corrected]), audit.shown(after[corrected])
    corrections = [
        Correction(time, task + 1, audit.ids[row], old, new)
        for task, row, old, new in zip(tasks, corrected.tolist(), olds, news, strict=True)
    ]
    corrections, ignored = [*audit.corrections, *corrections], audit.ignored + matched.ignored
    return dataclasses.replace(entered, corrections=corrections, ignored=ignored)


def _read_labels(opened: OpenAudit, labels: TableSource, chosen: RecordOptions) -> Answers:
    state, audit, design = opened.stored.state, opened.audit, opened.design
    open_tasks = audit.tasks[design.open_rows(audit)]
    questions = audit.questions
    others = [state["prediction_column"], state["confidence"], questions.challenger]
    others += [questions.judge, *questions.segment, *questions.cost_columns, *state.get("show", ())]
    return read_answers(
        labels,
        audit.batches[open_tasks[-1]].id_column if len(open_tasks) else state["id"],
        chosen.label,
        "label",
        "absolute" if audit.questions.graded else audit.questions.loss,
        never=filter(None, ("prediction", *others)),
        distinct=not design.takes_late_labels,
        rule=chosen.rule(state["missing"], audit.classes),
    )


def _values(
    opened: OpenAudit, answers: Answers, matched: Matched, forced: bool
) -> tuple[np.ndarray, Sequence[str], list[str]]:
    """The matched labels as numbers, the classes with any new ones, and warnings."""
    audit = opened.audit
    if not isinstance(answers.values, Categories):
        used = answers.table.take(matched.lines)
        require_grades(audit.questions, used, answers.column, answers.values[matched.lines])
        return answers.values[matched.lines], audit.classes, []
    predicted, rule = audit.shown(audit.evidence.rows["prediction"][matched.rows]), answers.rule
    written = [answers.values.values[code] for code in answers.values.codes[matched.lines].tolist()]
    pairs: list[Pair] = [*zip(predicted, written, strict=True)]
    if (
        rule.match_spellings
        and "gain" in audit.questions.weights
        and opened.design.reads_predictions
    ):
        forms = common_forms(audit.classes, True, False)
        if len(set(forms.values())) < len(audit.classes):
            raise InputError(
                "the predictions were stored with spellings such as Spam and spam as two classes, "
                "so `match_spellings` cannot join them now. Drop it."
            )
    if rule.match_spellings or not opened.design.reads_predictions:
        pairs = respelled(pairs, audit.classes, rule)
    places = {str(text): n for n, text in enumerate(dict.fromkeys(label for _, label in pairs))}
    column = Categories(np.array([places[str(text)] for _, text in pairs], np.int32), list(places))
    values, classes = coded(column, audit.classes, AS_WRITTEN if forced else rule, "label")
    pairs = [*zip(predicted, (classes[int(code)] for code in values), strict=True)]
    if not (forced or rule.as_written):
        known, labels = set(audit.classes), {str(label) for _, label in pairs}
        if slip := next(slips(pairs, known, not opened.stored.state["as_written"]), None):
            raise InputError(f"{answers.table.path}: {slip}")
        if labels and known and labels.isdisjoint(known):
            raise InputError(
                f"{answers.table.path}: no label in {answers.table.names[answers.column]!r}, such "
                f"as {min(labels)[:40]!r}, is a known class, such as {min(known)[:40]!r}. Name the "
                "right column with `label` or, if they are other classes, give `as_written`. "
                "Numbers need a folder made with a `loss`."
            )
    return values, classes, never_predicted(pairs, audit.classes)


def _warnings(before: Audit, after: Audit, closing: list[int], of_classes: list[str]) -> list[str]:
    drawn, missing = after.drawn, after.drawn - after.received
    warnings = [
        f"task {task + 1} is closed: {missing[task]:,} of {drawn[task]:,} labels are missing, and "
        "count as full losses."
        for task in closing
        if missing[task]
    ]
    warnings += of_classes
    if corrected := len(after.corrections) - len(before.corrections):
        void = "Earlier results that used those are void."
        warnings.append(f"labels that replace different ones: {corrected:,}. {void}")
    if ignored := after.ignored - before.ignored:
        warnings.append(f"rows that were not drawn, and are ignored: {ignored:,}.")
    return warnings


def _why_unused(audit: Audit, answers: Answers, matched: Matched) -> str:
    path, otherwise = answers.table.path, "If they will not come, give `allow_full_loss`."
    if not len(answers.table):
        return f"{path} has no rows. Give the drawn rows, with their labels. {otherwise}"
    if len(matched.named) or not answers.ids.values:
        column = answers.table.names[answers.column]
        kept = sorted(each.name for each in path.parent.glob("kept-*-waiting.csv"))
        hint = f" Forms that were changed are kept beside it: {', '.join(kept[-5:])}." * bool(kept)
        remedy = f"Fill in its column {column!r}, or name another with `label`."
        return f"{path} has no label of a drawn row. {remedy} {otherwise}{hint}"
    own, drawn = answers.ids.values[0][:40], audit.ids[-1][:40]
    return (
        f"{path} has no label of a drawn row. Its ids are like {own!r}, and drawn ones like "
        f"{drawn!r}: give the rows that were drawn."
    )
