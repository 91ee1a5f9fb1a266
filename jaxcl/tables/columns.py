"""A table's column as numbers, categories or times. `column` is a position in `table.names`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.errors import InputError, require_choice
from jaxcl.tables.dates import CellError, from_numbers, from_text, from_timestamps
from jaxcl.tables.labels import (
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
    AMBIGUOUS,
    NUMBER,
    cleaned,
    commas_as_points,
    contains,
    marks_shown,
    matches,
    plain_values,
    typed_mark,
    values_of,
    why_unreadable,
)
from jaxcl.tables.spellings import MISSING
from jaxcl.tables.table import Table

ALWAYS_MISSING = ("", "nan", "NaN")
BOOLEANS = ("false", "true")
INFINITY = r"(?i)[+-]?(inf|infinity|∞)"
CURRENCY = "[$€£¥₹]"
SPREADSHEET_ERROR = r"#[A-Z/0]+[!?]|###+|Err:\d+"
NEARLY_ALL = 0.9
ROWS_THAT_SHOW_THE_MARK = 2_000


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
    is_whole = rows is None
    rows = np.arange(len(table)) if rows is None else np.asarray(rows, int)
    if _is_numeric(table.columns[column].type):
        return "empty" if np.isnan(_stored_numbers(table, column)[rows]).all() else "number"
    cells = table.text(column) if is_whole else table.text(column).take(rows)
    present = ~_among(cells, MISSING)
    if not present.any():
        return "empty"
    if _are_booleans(cells, present) or _plain_numbers(cells, present) is not None:
        return "number"
    odd = present & ~matches(_bare(cells)[0], f"{NUMBER}|{INFINITY}")
    if not odd.any():
        return "number"
    if not _are_strays(cells, present, odd):
        return "text"
    row = rows[odd].min()
    raise table.error(
        row,
        column,
        f"{table.cell(row, column)[:40]!r} is not a number, though most of the column is. "
        + remedy,
    )


def numbers(table: Table, column: int, missing: Sequence[str] | None = None) -> np.ndarray:
    """The column in float64, with NaN where it is missing. Only labels have `missing` marks."""
    is_marked = np.zeros(len(table), bool)
    if missing:
        codes, texts = _encoded(table.text(column))
        written = list(map(label_text, _listed(texts)))
        marks = marks_among(written, missing)
        is_marked = np.array([text in marks for text in written], bool)[codes]
    if _is_numeric(table.columns[column].type):
        values = np.where(is_marked, np.nan, _stored_numbers(table, column))
        wrong = np.isinf(values)
    else:
        cells = table.text(column)
        cells = pc.if_else(is_marked, "", cells) if is_marked.any() else cells
        present = ~_among(cells, MISSING)
        values = _written_numbers(table, cells, present)
        wrong = present & ~np.isfinite(values)
    if wrong.any():
        row = int(wrong.argmax())
        naming = "" if missing is None else " name it in `missing`,"
        remedy = f" Mend it,{naming} or leave it empty."
        raise table.error(row, column, why_unreadable(table.cell(row, column), remedy))
    return values


def categories(table: Table, column: int, role: Literal["feature", "id"] = "feature") -> Categories:
    """The column's distinct values, each in one spelling whichever program wrote the file.

    Ids keep their decimals, so that 1.1 and 1.10 stay apart.
    """
    codes, texts = _distinct(table.text(column))
    present = ~_among(texts, MISSING)
    is_number = matches(cleaned(texts)[0], NUMBER)
    are_numbers = present.any() and (is_number[present].all() or _are_booleans(texts, present))
    if are_numbers and role == "feature":
        is_stored = table.columns[column].type != pa.string()
        texts = _plainly_spelled(texts, "." if is_stored else _mark(table, texts))
    else:
        if not are_numbers:
            present = ~np.asarray(pc.is_in(texts, pa.array(ALWAYS_MISSING)), bool)
        if is_number.any():
            texts = pc.replace_substring_regex(texts, f"^{RESTYLED_NUMBER.pattern}$", r"\1")
        if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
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


def times(
    table: Table, column: int, date_order: str | None = None, calendar: bool | None = None
) -> Times:
    """The column as points in time, none of them missing.

    Plain numbers stay numbers unless `calendar` is true. If it is false, dates are refused.
    """
    if date_order is not None:
        require_choice("date order", date_order, ("dmy", "mdy"))
    stored = table.columns[column]
    if not len(table):
        return Times(np.empty(0, np.int64 if calendar else float), bool(calendar))
    is_dated = pa.types.is_timestamp(stored.type) or pa.types.is_date(stored.type)
    missing = np.asarray(stored.is_null()) if is_dated else _among(table.text(column), MISSING)
    if missing.any():
        problem = "the time is missing. Fill it in, or remove the row."
        raise table.error(int(missing.argmax()), column, problem)
    are_numbers = not is_dated and matches(table.text(column)[:1000], NUMBER).mean() > 0.5
    try:
        if are_numbers:
            values = numbers(table, column)
            return Times(from_numbers(values), True) if calendar else Times(values, False)
        values = from_timestamps(stored) if is_dated else from_text(table.text(column), date_order)
        if calendar is False:
            raise CellError(0, "is a date, not a number. Give `every` a unit, such as 1d.")
    except CellError as error:
        problem = f"{table.cell(error.row, column)[:60]!r} {error.problem}"
        raise table.error(error.row, column, problem) from None
    return Times(values, True)


def _are_strays(cells: pa.ChunkedArray, present: np.ndarray, odd: np.ndarray) -> bool:
    """Whether the `odd` cells are mistakes in a column of numbers."""
    count = present.sum() - odd.sum()
    if count >= NEARLY_ALL * present.sum():
        return True
    # A short column cannot reach that share, but categories are seldom fractions or #DIV/0!.
    return count > 0 and bool(
        2 * matches(cells, r"[+-]?\d+[.,]\d+").sum() > present.sum()
        or matches(cells, SPREADSHEET_ERROR)[odd].all()
    )


def _is_numeric(stored: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(stored) for test in tests)


def _stored_numbers(table: Table, column: int) -> np.ndarray:
    cells = table.columns[column]
    if pa.types.is_decimal(cells.type):  # Through text, which rounds as a CSV file's would.
        cells = cells.cast(pa.string())
    return cells.cast(pa.float64(), safe=False).to_numpy().copy()


def _written_numbers(table: Table, cells: pa.ChunkedArray, present: np.ndarray) -> np.ndarray:
    if _are_booleans(cells, present):
        return np.where(present, _among(cells, ("true",)), np.nan)
    text, percent = _bare(cells)
    mark = _mark(table, text)
    is_plain = mark and not percent.any() and not contains(text, "," if mark == "." else ".")
    values = _plain_numbers(text, present) if is_plain else None
    return values_of(text, mark, percent) if values is None else values


def _plain_numbers(cells: pa.ChunkedArray, present: np.ndarray) -> np.ndarray | None:
    """The quick way, which takes any point or comma for the decimal mark."""
    cells = commas_as_points(cells) if contains(cells, ",") else cells
    return plain_values(cells if present.all() else pc.if_else(present, cells, None))


def _mark(table: Table, cells: pa.ChunkedArray) -> str | None:
    """The decimal mark that the cells show, or else the one that the table's other numbers do."""
    if table.is_typed:
        return typed_mark([cells])
    if not contains(cells, ".,"):
        return "."
    for mark, other in (".,", ",."):  # Most columns show it at once.
        fraction = rf"-?(0[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}))"
        if not contains(cells, other) and matches(cells[:ROWS_THAT_SHOW_THE_MARK], fraction).any():
            return mark
    marks = marks_shown(cells)
    if not marks and matches(cells, AMBIGUOUS).any():
        marks = set(table.derived(_marks_of))
        if marks != {","} and table.separator == "," and not contains(cells, ","):
            return "."
    return marks.pop() if len(marks) == 1 else None


def _marks_of(table: Table) -> set[str]:
    texts = (cells for cells in table.columns if cells.type == pa.string())
    samples = (_bare(cells[:ROWS_THAT_SHOW_THE_MARK])[0] for cells in texts)
    numeric = (each for each in samples if (matches(each, NUMBER) | _among(each, MISSING)).all())
    return set().union(*map(marks_shown, numeric))


def _bare(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Cells without a currency sign, with (5) and 5- as -5, and which are percentages."""
    cells, percent = cleaned(cells)
    if pc.any(pc.ends_with(cells, "-")).as_py():
        cells = pc.replace_substring_regex(cells, r"^(\d[\d.,]*)-$", r"-\1")
    if contains(cells, "("):
        cells = pc.replace_substring_regex(cells, r"^\((.*[.,]\d.*|[$€£¥₹].*|\d+)\)$", r"-\1")
    if contains(cells, "$") or not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring_regex(cells, f"^(-?){CURRENCY} ?| ?{CURRENCY}$", r"\1")
    return cells, percent


def _among(cells: pa.ChunkedArray, words: tuple[str, ...]) -> np.ndarray:
    return np.asarray(pc.is_in(pc.ascii_lower(cells), pa.array(words)), bool)


def _are_booleans(cells: pa.ChunkedArray, present: np.ndarray) -> bool:
    if not present.any() or cells[int(present.argmax())].as_py().lower() not in BOOLEANS:
        return False
    return bool(_among(cells, BOOLEANS)[present].all())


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
    return codes, pc.if_else(_among(texts, BOOLEANS), pc.ascii_lower(texts), texts)


def _encoded(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.ChunkedArray]:
    encoded = cells.combine_chunks().dictionary_encode()
    return np.array(encoded.indices.fill_null(-1)), pa.chunked_array([encoded.dictionary])


def _listed(texts: pa.ChunkedArray) -> list[str]:
    # Arrow keeps the memory that it has freed, and a million Python strings need it.
    pa.default_memory_pool().release_unused()
    return texts.to_numpy().tolist()
