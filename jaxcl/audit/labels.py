"""Labels as they come: late, in part, out of order, corrected, or among undrawn rows."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from jaxcl.audit.answers import ROW_NUMBER, Answers
from jaxcl.audit.book import Book, Correction
from jaxcl.audit.classes import Spelling, coded
from jaxcl.audit.matching import Pair, never_predicted, slips
from jaxcl.errors import InputError
from jaxcl.tables.class_spellings import loose_forms
from jaxcl.tables.columns import Categories


class Entered(NamedTuple):
    book: Book
    used: int
    """How many labels were of drawn rows, whether or not they were known already."""
    changed: bool
    named: np.ndarray
    """The batches, from 0, that the file has a drawn row of, with a label or without."""
    warnings: list[str]


def enter_labels(
    book: Book, answers: Answers, time: str, spelling: Spelling, may_be_scores: bool
) -> Entered:
    """An empty cell leaves its row as it was. A label that differs replaces the earlier one."""
    stratum_of = _open_strata(book)
    found = np.array([*(stratum_of.get(name, -1) for name in answers.ids.values), -1])
    strata = found[answers.ids.codes]
    named, ignored = np.unique(book.tasks[strata[strata >= 0]]), int((strata < 0).sum())
    values = answers.values
    is_given = values.codes >= 0 if isinstance(values, Categories) else ~np.isnan(values)
    rows = np.flatnonzero(is_given & (strata >= 0))
    strata, classes, warnings = strata[rows], book.classes, []
    if isinstance(values, Categories):
        predicted = book.shown(book.evidence.rows["prediction"][strata])
        texts = _in_the_predictions_spelling(
            predicted, [answers.value_of(r) for r in rows.tolist()], spelling
        )
        labels, classes = coded(_as_column(texts), book.classes, spelling, "label")
        pairs = [*zip(predicted, (classes[int(code)] for code in labels), strict=True)]
        if not spelling.as_written:
            _refuse_slips(answers, pairs, book.classes, may_be_scores)
        warnings = never_predicted(pairs, book.classes)
    else:
        labels = values[rows]

    evidence = book.evidence.with_labels(strata, labels)
    if (differs := evidence.labels[strata] != labels).any():
        row = int(rows[differs.argmax()])
        problem = (
            f"{answers.id_of(row)!r} is there twice, with different labels. Keep the right one."
        )
        raise answers.table.error(row, answers.column, problem)
    before = book.evidence.labels
    entered = dataclasses.replace(book, evidence=evidence, classes=classes)
    corrected = np.flatnonzero(~np.isnan(before) & (before != evidence.labels))
    tasks = book.tasks[corrected].tolist()
    olds, news = entered.shown(before[corrected]), entered.shown(evidence.labels[corrected])
    corrections = [
        Correction(time, task + 1, book.ids[stratum], old, new)
        for task, stratum, old, new in zip(tasks, corrected.tolist(), olds, news, strict=True)
    ]
    changed = bool((before[strata] != labels).any())
    if corrections:
        warnings.append(
            f"labels that replace different ones: {len(corrections):,}. Earlier results that used "
            "those are void."
        )
    if ignored:
        warnings.append(f"rows that were not drawn, and are ignored: {ignored:,}.")
    corrections, ignored = [*book.corrections, *corrections], book.ignored + ignored
    entered = dataclasses.replace(entered, corrections=corrections, ignored=ignored)
    return Entered(entered, len(rows), changed, named, warnings)


def why_unused(book: Book, answers: Answers, entered: Entered) -> str:
    path = answers.table.path
    if not len(answers.table):
        return f"{path} has no rows. Give the drawn rows, with their labels."
    if len(entered.named) or not answers.ids.values:
        column = answers.table.names[answers.column]
        kept = sorted(each.name for each in path.parent.glob("kept-*-waiting.csv"))
        hint = f" Forms that were changed are kept beside it: {', '.join(kept[-5:])}." * bool(kept)
        remedy = f"Fill in its column {column!r}, or name another with `label` (--label)."
        return f"{path} has no label of a drawn row. {remedy}{hint}"
    own, drawn = answers.ids.values[0][:40], book.ids[-1][:40]
    return (
        f"{path} has no label of a drawn row. Its ids are like {own!r}, and drawn ones like "
        f"{drawn!r}: give the rows that were drawn."
    )


def given_up(book: Book, named: np.ndarray) -> tuple[Book, list[int]]:
    """Stops waiting for the `named` batches, or else the oldest. Gives those tasks, from 1."""
    waits = ~book.closed & (book.received < book.drawn)
    chosen = set((named[waits[named]] if len(named) else np.flatnonzero(waits)[:1]).tolist())
    batches = [b._replace(closed=True) if t in chosen else b for t, b in enumerate(book.batches)]
    return dataclasses.replace(book, batches=batches), sorted(t + 1 for t in chosen)


def _open_strata(book: Book) -> dict[str, int]:
    """Row numbers recur, so they always mean the latest batch."""
    numbered = np.array([batch.id_column == ROW_NUMBER for batch in book.batches])
    is_open = book.tasks == len(numbered) - 1 if numbered[-1] else ~numbered[book.tasks]
    return {book.ids[stratum]: stratum for stratum in np.flatnonzero(is_open).tolist()}


def _in_the_predictions_spelling(predicted: list, labels: list, spelling: Spelling) -> list[str]:
    """A model may itself spell a class in two ways."""
    if not spelling.match_spellings:
        return labels
    forms = loose_forms({*labels, *filter(None, predicted)})
    pairs = zip(predicted, labels, strict=True)
    return [own if forms.get(own) == forms[label] else label for own, label in pairs]


def _as_column(texts: list[str]) -> Categories:
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return Categories(np.array([places[text] for text in texts], np.int32), list(places))


def _refuse_slips(
    answers: Answers, pairs: Sequence[Pair], classes: Collection[str], may_be_scores: bool
) -> None:
    if slip := next(slips(pairs, set(classes), may_be_scores), None):
        raise InputError(f"{answers.table.path}: {slip}")
    labels = {str(label) for _, label in pairs}
    if labels and classes and labels.isdisjoint(classes):
        raise InputError(
            f"{answers.table.path}: no label in {answers.table.names[answers.column]!r}, such as "
            f"{min(labels)[:40]!r}, is a known class, such as {min(classes)[:40]!r}. Name the "
            "right column with --label or, if they are other classes, give --as-written."
        )
