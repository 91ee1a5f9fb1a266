"""A table of predictions as the columns that a stratified audit's questions need."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxcl.audit.answers import Answers
from jaxcl.audit.book import Book
from jaxcl.audit.classes import Spelling, coded
from jaxcl.audit.confidences import own_confidences
from jaxcl.audit.evidence import Drawn
from jaxcl.audit.guesses import DEFAULT_DOUBT, EVEN
from jaxcl.audit.mistaken_scores import refuse_scores
from jaxcl.audit.quantities import POSITIVE, Rows
from jaxcl.audit.questions import FALSE_NEGATIVE, FALSE_POSITIVE, LARGEST_VALUE, OTHER, Questions
from jaxcl.errors import InputError
from jaxcl.tables import columns
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table import Table

MOST_SEGMENTS = 32


class Read(NamedTuple):
    rows: Rows
    book: Book
    """With any new classes and segments."""
    warnings: list[str]


def read_rows(book: Book, answers: Answers, confidence: str | None, spelling: Spelling) -> Read:
    questions, table = book.questions, answers.table
    rows, classes = {"doubt": _doubts(answers, confidence)}, list(book.classes)
    models = {"prediction": answers.column}
    if questions.challenger is not None:
        models["challenger"] = table.require(questions.challenger)
        if models["challenger"] == answers.column:
            raise InputError("--challenger names the predictions' own column: give the other's.")
    for role, column in models.items():
        if questions.is_regression:
            rows[role] = columns.numbers(table, column, answers.rule.missing)
            continue
        values = answers.values if role == "prediction" else None
        if not isinstance(values, columns.Categories):
            values = columns.labels(table, column, answers.rule._replace(known=classes), "marks")
        if not spelling.as_written:
            refuse_scores(answers._replace(column=column, values=values))
        rows[role], classes = coded(values, classes, spelling, role)
    if not (book.batches or spelling.as_written):
        if "challenger" in rows and not questions.is_regression:
            _require_shared_classes(rows["prediction"], rows["challenger"])
        _require_known_positive(questions, rows["prediction"], classes)
    rows |= _costs(questions, table, rows["prediction"])

    levels, warnings = [], []
    for number, (name, known) in enumerate(zip(questions.segment, book.levels, strict=True)):
        # A mark for a missing label, such as NA, may well be a segment's name.
        rule = LabelRule(known=known, match_spellings=True)
        codes, met = columns.labels(table, table.require(name), rule, "nothing")
        everything = list(dict.fromkeys([*known, *met]))
        if len(everything) > MOST_SEGMENTS:
            problem = f"the segment column {name!r} has more than {MOST_SEGMENTS} values"
            if not book.batches:
                raise InputError(f"{problem}. Group them, or choose another column.")
            warnings.append(f"{problem}. The later ones count in the error, but in no segment.")
        levels.append(everything[:MOST_SEGMENTS])
        places = {value: place for place, value in enumerate(levels[-1])}
        by_code = np.array([*(places.get(value, np.nan) for value in met), np.nan])
        rows[f"segment {number}"] = by_code[codes]
    return Read(rows, dataclasses.replace(book, classes=classes, levels=levels), warnings)


def _require_shared_classes(*predictions: np.ndarray) -> None:
    own, other = (set(np.unique(each[~np.isnan(each)])) for each in predictions)
    if own and other and len(own | other) > 2 and own.isdisjoint(other):
        raise InputError(
            "the challenger predicts none of the model's classes. Write them as the model does "
            "or, if they really differ, give --as-written."
        )


def _require_known_positive(
    questions: Questions, predictions: np.ndarray, classes: list[str]
) -> None:
    """It is fixed for good, so a slip is caught now. One predicted class shows nothing yet."""
    if questions.positive is not None and len(classes) > 2 and POSITIVE not in predictions:
        raise InputError(
            f"no row is predicted to be {questions.positive!r}, and some are "
            f"{', '.join(map(repr, classes[1:6]))}. Mend --positive or, if that class is merely "
            "rare, give --as-written."
        )


def _doubts(answers: Answers, confidence: str | None) -> np.ndarray:
    table = answers.table
    if confidence is None:
        return np.full(len(table), DEFAULT_DOUBT)
    values = columns.numbers(table, column := table.require(confidence))
    # A softmax in single precision can pass 1 by its rounding.
    if (wrong := (values < 0) | (values > 1 + 1e-5)).any():
        raise table.error(
            row := int(wrong.argmax()),
            column,
            f"{table.cell(row, column)[:40]!r} is not a confidence. Give the model's probability "
            "for its own prediction, from 0 to 1.",
        )
    if isinstance(answers.values, columns.Categories):
        values = own_confidences(values, answers.values.codes)
    return np.nan_to_num(1 - values.clip(0, 1), nan=EVEN)


def _costs(questions: Questions, table: Table, predictions: np.ndarray) -> dict[str, np.ndarray]:
    """What a mistake on each row costs: `missed_cost` if its label is positive, else `cost`."""

    def of(cost: float | str) -> np.ndarray:
        if not isinstance(cost, str):
            return np.full(len(table), float(cost))
        values = columns.numbers(table, column := table.require(cost))
        if (wrong := ~((values >= 0) & (values <= LARGEST_VALUE))).any():
            problem = (
                f"a cost must be a number from 0 to {LARGEST_VALUE:g}. Fill it in, or mend it."
            )
            raise table.error(int(wrong.argmax()), column, problem)
        return values

    if not isinstance(cost := questions.cost, Mapping):
        return {} if cost is None else {"cost": of(cost)}
    flagged = predictions == POSITIVE
    return {
        "cost": np.where(flagged, of(cost[FALSE_POSITIVE]), of(cost.get(OTHER, 0))),
        "missed_cost": np.where(flagged, 0, of(cost[FALSE_NEGATIVE])),
    }


def archive(questions: Questions, answers: Answers, confidence: str | None, drawn: Drawn) -> bytes:
    """A Parquet file of every row: the cells that were used, its chance, and if it was drawn."""
    import pyarrow.parquet as pq  # Slow to import.

    table = answers.table
    used = {"id": answers.id_column, "confidence": confidence, "challenger": questions.challenger}
    used |= {f"cost: {name}": name for name in questions.cost_columns}
    used |= {f"segment: {name}": name for name in questions.segment}
    kept = {role: table.require(name) for role, name in used.items() if name is not None}
    is_drawn = np.zeros(len(table), bool)
    is_drawn[drawn.rows] = True
    cells = {role: table.columns[c] for role, c in (kept | {"prediction": answers.column}).items()}
    file = pa.BufferOutputStream()
    cells |= {"chance": drawn.chances, "drawn": is_drawn}
    pq.write_table(pa.table(cells), file, compression="zstd")
    return file.getvalue().to_pybytes()
