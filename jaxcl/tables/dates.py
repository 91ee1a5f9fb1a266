"""Dates and times in their common spellings, as microseconds since 1970.

Libraries guess each cell's order of day and month on its own, or fix it from the first. Here the
whole column decides. Arrow cuts each cell into a day, a clock time and a zone, and only the
distinct ones of each are read in Python.
"""

import datetime
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcl.tables.spellings import is_ascii

SECOND = 10**6
DAY = 86_400 * SECOND
ROWS_AT_ONCE = 2**17
EPOCH = datetime.date(1970, 1, 1)
NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:n]: number for number, name in enumerate(NAMES.split(), 1) for n in (3, 4, 9)}
WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)(day|s|sday|nesday|r|rs|rsday|urday)?\b\.?")
PARTS = (
    r"(?s)^(?P<day>\D*\d.*?|\D*)"
    r"(?:(?:[t_:]|,? +(?:at |- )?)(?P<clock>\d\d?:\d\d(?::\d\d)?|\d\d?\.\d\d\.\d\d|\d\d? ?[ap]m)"
    r"(?:[.,](?P<fraction>\d+))?(?P<suffix>[^\d].*?)??(?P<year> \d{4})?)?$"
)
SUFFIX = re.compile(
    r" *(?:(?P<half>[ap])\.? ?m\.?)? *(?P<utc>z|utc|gmt)? *"
    r"(?:(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?( utc| ?\[.*\]| \(.*\))?)?"
)
NUMERIC_DAY = re.compile(r"(\d\d?) ?([-/. ]) ?(\d\d?) ?\2 ?(\d{4}|\d\d)\.?", re.ASCII)
YEAR_FIRST = re.compile(
    r"(\d{4}) ?[-/.年년 ] ?(\d\d?)(?: ?[-/.月월 ] ?(\d\d?)[.日일]?|月)?", re.ASCII
)
COMPACT = r"^(\d{4})(\d\d)(\d\d)[t _]?(\d\d)(\d\d)(\d\d)"
# The years 1980 to 2100. Outside them, a number is more likely something else.
UNIX_SECONDS = (315_532_800, 4_102_444_800)
SECONDS_OR_HOURS = "could be Unix seconds, or a date and hour. Write it like 2024-03-05 14:00."
NOT_A_DATE = "is not a date or a time that exists. Write it like 2024-03-05 or 2024-03-05 14:30."


class CellError(Exception):
    """A problem, worded to follow the cell's text."""

    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = int(row), problem


def from_timestamps(cells: pa.ChunkedArray) -> np.ndarray:
    zone = getattr(cells.type, "tz", None)
    return cells.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()).to_numpy().copy()


def from_numbers(values: np.ndarray) -> np.ndarray:
    """Numbers such as 20240305 and 20240305143000, or Unix times in any usual unit."""
    typical = np.median(values)
    for digits in (8, 12, 14):
        if 1800 <= typical // 10 ** (digits - 4) < 2200:
            wrong = (values != np.round(values)) | (values // 10 ** (digits - 4) >= 10_000)
            _refuse(wrong | (values < 10 ** (digits - 1)), NOT_A_DATE)
            padded = values.astype(np.int64) * 10 ** (14 - digits)
            return from_text(pa.chunked_array([padded]).cast(pa.string()), None)
    for per_second in (1, 10**3, 10**6, 10**9):
        earliest, latest = (float(bound * per_second) for bound in UNIX_SECONDS)
        if earliest <= typical <= latest:
            problem = "is not a Unix time from 1980 to 2100, as the others are. Mend it."
            _refuse((values < earliest) | (values > latest), problem)
            month, day, hour = (values // 100**n % 100 for n in (2, 1, 0))
            are_hours = (values >= 19e8) & (month >= 1) & (month <= 12) & (day <= 31) & (hour <= 24)
            if per_second == 1 and are_hours.all():
                raise CellError(0, SECONDS_OR_HOURS)
            return np.round(values * (SECOND / per_second)).astype(np.int64)
    raise CellError(
        0,
        "is a number, not a date. Give `every` as a plain number in the column's own units, or "
        "write dates like 2024-03-05 (in a spreadsheet, format the column as dates).",
    )


def from_text(cells: pa.ChunkedArray, date_order: str | None) -> np.ndarray:
    """Offsets are converted to UTC, and times without one are taken as they stand."""
    for zone in (None, "UTC"):
        try:
            cells[:10].cast(pa.timestamp("us", zone))  # A cast is slow to fail on a whole column.
            return from_timestamps(cells.cast(pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            pass
    day, clock, suffix, microseconds = _parts(cells)
    days = _days(day, date_order)
    seconds, on_dial = _each(clock, _clock).T
    half, offset, has_zone = _each(suffix, _suffix).T
    _refuse(np.isnan(seconds) | ((half > 0) & (on_dial == 0)), NOT_A_DATE)
    _refuse(np.isnan(offset), "has an unknown time zone. Write an offset such as +01:00.")
    _refuse(
        has_zone != has_zone[0],
        f"has {'no' if has_zone[0] else 'a'} time zone, unlike the first row. Give an offset to "
        "every time or to none.",
    )
    seconds = np.where(half > 0, seconds % 43_200 + (half - 1) * 43_200, seconds) - offset
    _refuse(microseconds.to_numpy() < 0, NOT_A_DATE)
    return days.astype(np.int64) * DAY + seconds.astype(np.int64) * SECOND + microseconds.to_numpy()


def look_like_days(cells: pa.ChunkedArray) -> np.ndarray:
    """Which cells start with a day or a month that exists, however it is written."""
    days = _parts(cells)[0]
    return ~np.isnan(_each(days, _day)[:, :2]).all(1)


def offsets(cells: pa.ChunkedArray) -> np.ndarray | int:
    """How many microseconds each time's own clock is ahead of UTC."""
    if getattr(cells.type, "tz", None):
        return from_timestamps(pc.local_timestamp(cells)) - from_timestamps(cells)
    is_text = cells.type == pa.string() and len(cells) > 0
    if not is_text or _each(_parts(cells[:1])[2], _suffix)[0, 2] != 1:
        return 0
    return np.nan_to_num(_each(_parts(cells)[2], _suffix)[:, 1]).astype(np.int64) * SECOND


def _parts(cells: pa.ChunkedArray) -> list[pa.Array]:
    """The day, the clock time and what follows it, as dictionaries, then the microseconds."""
    if len(cells) > ROWS_AT_ONCE:
        pieces = (cells[row : row + ROWS_AT_ONCE] for row in range(0, len(cells), ROWS_AT_ONCE))
        return list(map(pa.concat_arrays, zip(*map(_parts, pieces), strict=True)))
    cells = pc.utf8_ltrim(pc.ascii_lower(cells), "'")
    if not is_ascii(cells):
        cells = pc.replace_substring_regex(cells, r"\p{Zs}", " ")
    if pc.any(pc.match_substring_regex(cells, COMPACT)).as_py():
        cells = pc.replace_substring_regex(cells, COMPACT, r"\1-\2-\3 \4:\5:\6")
    day, clock, fraction, suffix, year = pc.extract_regex(cells, PARTS).flatten()
    digits = pc.utf8_slice_codeunits(pc.utf8_rpad(fraction, 6, "0"), 0, 6).cast(pa.int32())
    of_a_minute = pc.and_(pc.greater(digits, 0), pc.less(pc.binary_length(clock), len("1:00:00")))
    texts = pc.binary_join_element_wise(day, year, ""), clock, suffix
    encoded = [text.combine_chunks().dictionary_encode() for text in texts]
    return [*encoded, pc.if_else(of_a_minute, -1, digits).combine_chunks()]


def _refuse(wrong: np.ndarray, problem: str) -> None:
    if wrong.any():
        raise CellError(int(wrong.argmax()), problem)


def _each(encoded: pa.DictionaryArray, read: Callable[[str], tuple[float, ...]]) -> np.ndarray:
    """A row of numbers for each cell. Reading stops at the first cell that gives only NaN."""
    results = np.full((len(encoded.dictionary), len(read(""))), np.nan)
    for place, text in enumerate(encoded.dictionary):
        results[place] = result = read(text.as_py())
        if all(number != number for number in result):
            break
    return results[encoded.indices.to_numpy()]


def _days(cells: pa.DictionaryArray, date_order: str | None) -> np.ndarray:
    day_first, month_first, is_dotted, could_be_year_first = _each(cells, _day).T
    _refuse(np.isnan(day_first) & np.isnan(month_first), NOT_A_DATE)
    readings = {"dmy": day_first, "mdy": month_first}
    if date_order is not None:
        problem = f"is not a date in the order {date_order}. Mend it, or change `date_order`."
        _refuse(np.isnan(readings[date_order]), problem)
        return readings[date_order]
    if could_be_year_first.all():
        remedy = "Write years in full, or pass `date_order`, dmy or mdy."
        raise CellError(0, f"could begin or end with its year. {remedy}")
    possible = [days for days in readings.values() if not np.isnan(days).any()]
    if not possible:
        row = max(np.isnan(days).argmax() for days in readings.values())
        first = "day" if np.isnan(month_first[row]) else "month"
        problem = f"has its {first} first, unlike an earlier row. Write every date in one order."
        raise CellError(row, problem)
    # No country that writes dates with dots puts the month first.
    differing = (day_first != month_first) & (is_dotted == 0)
    if len(possible) == 2 and differing.any():
        row = int(differing.argmax())
        dates = (EPOCH + datetime.timedelta(days[row]) for days in possible)
        both = " or ".join(f"{date.day} {date:%B %Y}" for date in dates)
        raise CellError(row, f"could be {both}. Pass `date_order`, dmy or mdy.")
    return possible[0]


def _day(text: str) -> tuple[float, float, float, float]:
    """Days since 1970 if the day is first and if the month is, then two facts of the spelling."""
    text = WEEKDAY.sub("", text[:100]).replace("()", "").strip(" ,")
    if found := NUMERIC_DAY.fullmatch(text):
        first, separator, second, year = found.groups()
        year_first = separator == "-" and len(year) == len(first) == 2
        year_first = year_first and not np.isnan(_count(first, second, year))
        readings = _count(year, second, first), _count(year, first, second)
        return (*readings, separator == ".", year_first)
    if found := YEAR_FIRST.fullmatch(text) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text):
        days = _count(found[1], found[2], found[3] or 1)
    elif found := re.fullmatch(r"(\d\d?)[-/.](\d{4})", text):
        days = _count(found[2], found[1], 1)
    else:
        days = _day_with_month_name(text)
    return (np.nan,) * 4 if np.isnan(days) else (days, days, False, False)


def _day_with_month_name(text: str) -> float:
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bof\b", "", text))
    months = [MONTHS[word] for word in words if word in MONTHS]
    digits = [word for word in words if word.isdecimal()]
    if len(months) != 1 or len(digits) != len(words) - 1:
        return np.nan
    match list(map(len, digits)):
        case [4]:
            return _count(digits[0], months[0], 1)
        case [4, 1 | 2]:
            return _count(digits[0], months[0], digits[1])
        case [1 | 2, 2 | 4]:
            return _count(digits[1], months[0], digits[0])
    return np.nan


def _count(year: str, month: str | int, day: str | int) -> float:
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # As POSIX has it.
    try:
        return (datetime.date(century + int(year), int(month), int(day)) - EPOCH).days
    except ValueError:
        return np.nan


def _clock(text: str) -> tuple[float, float]:
    """Seconds since midnight, and whether AM or PM may follow."""
    if text.endswith("m"):
        hour = int(text[:-2])
        return ((hour % 12 + 12 * ("p" in text)) * 3600 if hour <= 12 else np.nan), False
    hour, minute, second = [*map(int, re.findall(r"\d+", text)), 0, 0, 0][:3]
    seconds = 3600 * hour + 60 * minute + second
    exists = minute < 60 and second <= 60 and seconds <= 86_400
    return (seconds if exists else np.nan), hour <= 12


def _suffix(text: str) -> tuple[float, float, float]:
    """1 for AM or 2 for PM, the offset from UTC in seconds, and whether there is a zone."""
    if not (found := SUFFIX.fullmatch(text)):
        return np.nan, np.nan, np.nan
    offset = 3600 * int(found["hours"] or 0) + 60 * int(found["minutes"] or 0)
    half = {None: 0, "a": 1, "p": 2}[found["half"]]
    return half, -offset if found["sign"] == "-" else offset, bool(found["utc"] or found["sign"])
