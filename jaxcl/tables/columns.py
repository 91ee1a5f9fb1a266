"""A table's column as numbers, categories or times. `column` is a position in `table.names`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.errors import InputError
from jaxcl.tables import dates
from jaxcl.tables.labels import (
    MISSING,
    RESTYLED_NUMBER,
    Doubted,
    LabelRule,
    doubtful_among,
    label_text,
    marks_among,
    plain_number,
    why_alike,
    why_doubtful,
)
from jaxcl.tables.numbers import (
    NUMBER,
    cleaned,
    plain_values,
    values_of,
    why_unreadable,
    without_currency,
)
from jaxcl.tables.spellings import among, contains, is_ascii, matches
from jaxcl.tables.table_file import Table

ALWAYS_MISSING = ("", "nan", "NaN")
BOOLEANS = ("false", "true")
INFINITY = r"(?i)[+-]?(inf|infinity|∞)"
SPREADSHEET_ERROR = r"#[A-Z/0]+[!?]|###+|Err:\d+"
NEARLY_ALL = 0.9


class Categories(NamedTuple):
    codes: np.ndarray
    """Each row's position in `values` as int32, or -1 where it is missing."""
    values: list[str]
    """In order of first appearance."""


class Times(NamedTuple):
    values: np.ndarray
    """Microseconds since 1970 as int64 if `calendar`, or else the column's numbers."""
    calendar: bool


def kind(
    table: Table, column: int, rows: np.ndarray | None = None, remedy: str = "Mend it."
) -> Literal["number", "text", "empty"]:
    """What the column holds in `rows`. A column of true and false counts as numbers."""
    rows = np.arange(len(table)) if rows is None else np.asarray(rows, int)
    if (stored := _stored_numbers(table.columns[column])) is not None:
        return "empty" if np.isnan(stored[rows]).all() else "number"
    cells = table.text(column).take(rows)
    if not (present := ~among(cells, MISSING)).any():
        return "empty"
    if _are_booleans(cells, present) or plain_values(cells.filter(present)) is not None:
        return "number"
    odd = present & ~matches(without_currency(cells)[0], f"{NUMBER}|{INFINITY}")
    if not odd.any():
        return "number"
    # A short column cannot reach that share, but categories are seldom fractions or #DIV/0!.
    count = present.sum() - odd.sum()
    if not count or not (
        count >= NEARLY_ALL * present.sum()
        or 2 * matches(cells, r"[+-]?\d+[.,]\d+").sum() > present.sum()
        or matches(cells, SPREADSHEET_ERROR)[odd].all()
    ):
        return "text"
    row, problem = rows[odd].min(), "is not a number, though most of the column is."
    raise table.error(row, column, f"{table.cell(row, column)[:40]!r} {problem} {remedy}")


def numbers(table: Table, column: int, missing: Sequence[str] | None = None) -> np.ndarray:
    """The column in float64, with NaN where it is missing. Only labels have `missing` marks."""
    present = np.ones(len(table), bool)
    if missing:
        codes, texts = _encoded(table.text(column))
        marks = marks_among(written := list(map(label_text, _listed(texts))), missing)
        present = np.array([text not in marks for text in written], bool)[codes]
    if (values := _stored_numbers(table.columns[column])) is not None:
        present &= ~np.isnan(values)
    else:
        present &= ~among(cells := table.text(column), MISSING)
        if _are_booleans(cells, present):
            values = among(cells, ("true",))
        else:
            cells, percent = without_currency(pc.if_else(present, cells, None))
            values = values_of(cells, table.decimal_mark([cells], ask_others=True), percent)
    if (wrong := present & ~np.isfinite(values)).any():
        row, naming = int(wrong.argmax()), "" if missing is None else " name it in `missing`,"
        remedy = f" Mend it,{naming} or leave it empty."
        raise table.error(row, column, why_unreadable(table.cell(row, column), remedy))
    return np.where(present, values, np.nan)


def categories(table: Table, column: int, role: Literal["feature", "id"] = "feature") -> Categories:
    """The column's distinct values, each in one spelling whichever program wrote the file.

    Ids keep their decimals, so that 1.1 and 1.10 stay apart.
    """
    codes, texts = _distinct(table.text(column))
    present = ~among(texts, MISSING)
    is_number = matches(cleaned(texts)[0], NUMBER)
    are_numbers = present.any() and (is_number[present].all() or _are_booleans(texts, present))
    if are_numbers and role == "feature":
        is_stored = table.columns[column].type != pa.string()
        texts = _plainly_spelled(texts, "." if is_stored else table.decimal_mark([texts], True))
    else:
        if not are_numbers:
            present = ~np.asarray(pc.is_in(texts, pa.array(ALWAYS_MISSING)), bool)
        if is_number.any():
            texts = pc.replace_substring_regex(texts, f"^{RESTYLED_NUMBER.pattern}$", r"\1")
        if not is_ascii(texts):
            # Arrow's own normalisation does not compose characters in every version.
            texts = pa.chunked_array([list(map(label_text, _listed(texts)))])
    merged, values = _encoded(pc.if_else(present, texts, None))
    return Categories(merged[codes], _listed(values))


def labels(table: Table, column: int, rule: LabelRule, doubted: Doubted = "words") -> Categories:
    """A column of classes, which a person has given or a model has predicted."""
    codes, distinct = _distinct(label_cells(table, column))
    texts = list(map(label_text, _listed(distinct)))
    marks, known = marks_among(texts, rule.missing), set(rule.known)
    written = [text for text in dict.fromkeys(texts) if text not in marks]

    def error(text: str, problem: str) -> InputError:
        return table.error(int((codes == texts.index(text)).argmax()), column, problem)

    for text in doubtful_among(written, rule, doubted):
        raise error(text, why_doubtful(text))
    plain = {text: text if text in known else plain_number(text) for text in written}
    are_truths = set(plain.values()) <= {"0", "1", *BOOLEANS}
    first_of: dict[str, str] = {}
    for text, number in plain.items():
        # One program writes a number in one way, so two ways may be codes, as 250 and 250.0 are.
        if (first := first_of.setdefault(number, text)) != text and not rule.match_spellings:
            if rule.as_written:
                plain[text], plain[first] = text, first
            elif not (number in known or are_truths or doubted == "nothing"):
                raise error(text, why_alike(text, first))
    merged, values = _encoded(pa.chunked_array([list(map(plain.get, texts))], pa.string()))
    return Categories(merged[codes], _listed(values))


def label_cells(table: Table, column: int) -> pa.ChunkedArray:
    """The column as text, which is empty where a stored number is NaN."""
    cells = table.text(column)
    is_float = pa.types.is_floating(table.columns[column].type)
    return pc.if_else(pc.equal(cells, "nan"), "", cells) if is_float else cells


def are_times(table: Table, column: int) -> np.ndarray:
    """Which cells look like a number or a date."""
    cells = table.text(column)
    return matches(cells, NUMBER) | dates.look_like_days(cells)


def times(
    table: Table, column: int, date_order: str | None = None, calendar: bool | None = None
) -> Times:
    """The column as points in time, none of them missing.

    Plain numbers stay numbers unless `calendar` is true. If it is false, dates are refused.
    """
    stored = table.columns[column]
    if not len(table):
        return Times(np.empty(0, np.int64 if calendar else float), bool(calendar))
    is_dated = pa.types.is_timestamp(stored.type) or pa.types.is_date(stored.type)
    missing = np.asarray(stored.is_null()) if is_dated else among(table.text(column), MISSING)
    if missing.any():
        problem = "the time is missing. Fill it in, or remove the row."
        raise table.error(int(missing.argmax()), column, problem)
    are_numbers = not is_dated and matches(table.text(column)[:1000], NUMBER).mean() > 0.5
    try:
        if are_numbers:
            values = numbers(table, column)
            return Times(dates.from_numbers(values), True) if calendar else Times(values, False)
        cells = stored if is_dated else table.text(column)
        values = dates.from_timestamps(cells) if is_dated else dates.from_text(cells, date_order)
        if calendar is False:
            raise dates.CellError(0, "is a date, not a number. Give `every` a unit, such as 1d.")
    except dates.CellError as error:
        problem = f"{table.cell(error.row, column)[:60]!r} {error.problem}"
        raise table.error(error.row, column, problem) from None
    return Times(values, True)


def _stored_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    if not any(test(cells.type) for test in tests):
        return None
    if pa.types.is_decimal(cells.type):  # Through text, which rounds as a CSV file's would.
        cells = cells.cast(pa.string())
    return cells.cast(pa.float64(), safe=False).to_numpy()


def _are_booleans(cells: pa.ChunkedArray, present: np.ndarray) -> bool:
    if not present.any() or cells[int(present.argmax())].as_py().lower() not in BOOLEANS:
        return False
    return bool(among(cells, BOOLEANS)[present].all())


def _plainly_spelled(texts: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray:
    """Each number in its shortest form. Codes such as 007 and long ids keep every digit."""
    texts = pc.utf8_ltrim(texts, "'")
    if contains(texts, ".,"):
        zeros = rf"[.,](00?|0000+)|[{mark}]0*" if mark else "[.,](00?|0000+)"
        texts = pc.replace_substring_regex(texts, rf"^(-?[1-9]\d*)(?:{zeros})$", r"\1")
    settled = matches(texts, r"0|-?[1-9]\d*|[+-]?0\d.*|\+\d{7,}|.*%")
    if settled.all():
        return texts
    values = values_of(cleaned(texts)[0], mark, np.zeros(len(texts), bool))
    is_whole = (values == np.round(values)) & (np.abs(values) <= 2**53)
    whole = pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string())
    shortest = pc.if_else(is_whole, whole, pa.array(values).cast(pa.string()))
    return pc.if_else(settled | ~np.isfinite(values), texts, shortest)


def _distinct(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.ChunkedArray]:
    codes, texts = _encoded(cells)
    if contains(texts, "'"):  # The guard against formulas that `write_csv` adds.
        texts = pc.replace_substring_regex(texts, r"^'('*[=+\-@\t\r])", r"\1")
    return codes, pc.if_else(among(texts, BOOLEANS), pc.ascii_lower(texts), texts)


def _encoded(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.ChunkedArray]:
    encoded = cells.combine_chunks().dictionary_encode()
    return np.array(encoded.indices.fill_null(-1)), pa.chunked_array([encoded.dictionary])


def _listed(texts: pa.ChunkedArray) -> list[str]:
    # Arrow keeps the memory that it has freed, and a million Python strings need it.
    pa.default_memory_pool().release_unused()
    return texts.to_numpy().tolist()
