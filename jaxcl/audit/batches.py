"""A table of predictions as the columns that an audit's questions need."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcl.audit.answers import ANY_TEXT, Answers, read_answers
from jaxcl.audit.classes import AS_WRITTEN, MOST_CLASSES, coded
from jaxcl.audit.guesses import DEFAULT_DOUBT, EVEN, own_confidences
from jaxcl.audit.mistaken_scores import refuse_scores
from jaxcl.audit.options import BatchOptions
from jaxcl.audit.quantities import POSITIVE, Rows
from jaxcl.audit.questions import FALSE_NEGATIVE, FALSE_POSITIVE, LARGEST_VALUE, OTHER, Questions
from jaxcl.audit.state import Audit
from jaxcl.errors import InputError
from jaxcl.tables import columns
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table import Table
from jaxcl.tables.table_file import TableSource

MOST_SEGMENTS = 32


class Read(NamedTuple):
    rows: Rows
    classes: Sequence[str]
    """The audit's, and then the new ones. So it is with `levels`."""
    levels: Sequence[Sequence[str]]
    warnings: list[str]


def read_predictions(
    source: TableSource,
    questions: Questions,
    options: BatchOptions,
    rule: LabelRule,
    label: str | None = None,
) -> Answers:
    """The table must have every column that is named, such as a plan's `label`."""
    others = [label, options.confidence, questions.challenger, questions.judge, *questions.segment]
    return read_answers(
        source,
        options.id,
        options.prediction,
        "prediction",
        ANY_TEXT if questions.graded else questions.loss,
        never=filter(None, ["label", *others]),
        rule=rule,
        beside=[*others, *questions.cost_columns],
    )


def read_rows(
    audit: Audit, answers: Answers, confidence: str | None, settles_spellings: bool = True
) -> Read:
    """Unless it `settles_spellings`, each is a class of its own until the labels come."""
    questions, table, rule = audit.questions, answers.table, answers.rule
    classes, models = (
        list(audit.classes),
        {} if questions.graded else {"prediction": answers.column},
    )
    if questions.graded and confidence is not None:
        raise InputError("for grades, give the column of scores as `judge`, and not `confidence`.")
    rows = (
        to_grade(questions, table) if questions.graded else {"doubt": _doubts(answers, confidence)}
    )
    if questions.challenger is not None:
        models["challenger"] = table.require(questions.challenger)
        if models["challenger"] == answers.column:
            raise InputError("`challenger` names the predictions' own column: give the other's.")
    for role, column in models.items():
        if questions.is_regression:
            rows[role] = columns.numbers(table, column, rule.missing)
            continue
        values = answers.values if role == "prediction" else None
        if not isinstance(values, columns.Categories):
            values = columns.labels(table, column, rule._replace(known=classes), "marks")
        if not rule.as_written:
            refuse_scores(answers._replace(column=column, values=values))
        if settles_spellings and len({*classes, *values.values}) > MOST_CLASSES:
            raise InputError(
                f"a stratified audit tells at most {MOST_CLASSES:,} classes apart. If these are "
                "numbers, start a folder with a `loss` and a `loss_range`."
            )
        rows[role], classes = coded(
            values, classes, rule if settles_spellings else AS_WRITTEN, role
        )
    if not (audit.batches or rule.as_written):
        if "challenger" in rows and not questions.is_regression:
            _require_shared_classes(rows["prediction"], rows["challenger"])
        _require_known_positive(questions, rows["prediction"], classes)
        if questions.classes and (strays := classes[len(questions.first_classes) :]):
            raise InputError(
                f"the prediction {strays[0]!r:.40} is not among `classes`. List them all or, to "
                "leave it out of the means, give `as_written`."
            )
    rows |= _costs(questions, table, rows["prediction"])

    levels, warnings = [], []
    for number, (name, known) in enumerate(zip(questions.segment, audit.levels, strict=True)):
        # A mark for a missing label, such as NA, may well be a segment's name.
        as_names = LabelRule(known=known, match_spellings=True)
        codes, met = columns.labels(table, table.require(name), as_names, "nothing")
        everything = list(dict.fromkeys([*known, *met]))
        if len(everything) > MOST_SEGMENTS:
            problem = f"the segment column {name!r} has more than {MOST_SEGMENTS} values"
            if not audit.batches:
                raise InputError(f"{problem}. Group them, or choose another column.")
            warnings.append(f"{problem}. The later ones count in the error, but in no segment.")
        levels.append(everything[:MOST_SEGMENTS])
        places = {value: place for place, value in enumerate(levels[-1])}
        by_code = np.array([*(places.get(value, np.nan) for value in met), np.nan])
        rows[f"segment {number}"] = by_code[codes]
    return Read(rows, classes, levels, warnings)


def _require_shared_classes(*predictions: np.ndarray) -> None:
    own, other = (set(np.unique(each[~np.isnan(each)])) for each in predictions)
    if own and other and len(own | other) > 2 and own.isdisjoint(other):
        raise InputError(
            "the challenger predicts none of the model's classes. Write them as the model does "
            "or, if they really differ, give `as_written`."
        )


def _require_known_positive(
    questions: Questions, predictions: np.ndarray, classes: list[str]
) -> None:
    """It is fixed for good, so a slip is caught now. One predicted class shows nothing yet."""
    if (
        questions.positive is not None
        and not questions.classes
        and len(classes) > 2
        and POSITIVE not in predictions
    ):
        raise InputError(
            f"no row is predicted to be {questions.positive!r}, and some are "
            f"{', '.join(map(repr, classes[1:6]))}. Mend `positive` or, if that class is merely "
            "rare, give `as_written`."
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


def to_grade(questions: Questions, table: Table) -> dict[str, np.ndarray]:
    """Every text aims at the top grade. A judge with a scale of its own counts by its ranks."""
    (low, high), scores = questions.grades, np.full(len(table), np.nan)
    if questions.judge is not None:
        scores = columns.numbers(table, table.require(questions.judge))
    known = np.sort(scores[~np.isnan(scores)])
    if ((low <= known) & (known <= high)).all():
        places = (scores - low) / (high - low)
    elif ((known >= 0) & (known <= 1)).all():
        places = scores
    else:
        ranks = np.searchsorted(known, scores) + np.searchsorted(known, scores, "right")
        places = np.where(np.isnan(scores), np.nan, ranks / (2 * len(known)))
    return {"prediction": np.full(len(table), high), "doubt": np.nan_to_num(1 - places, nan=EVEN)}


def require_grades(questions: Questions, table: Table, column: int, grades: np.ndarray) -> None:
    """Unless the audit is of something else. NaN is no grade."""
    low, high = questions.grades
    is_odd = (grades < low) | (grades > high) if questions.grade_range else ~np.isin(grades, (0, 1))
    if questions.graded and (is_odd := is_odd & ~np.isnan(grades)).any():
        wanted = f"from {low:g} to {high:g}" if questions.grade_range else "0 or 1"
        raise table.error(
            row := int(is_odd.argmax()),
            column,
            f"the grade {table.cell(row, column)[:40]!r} is not {wanted}. Mend it, or name it in "
            "`missing`. Other grades need a folder made with their `grade_range`.",
        )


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
