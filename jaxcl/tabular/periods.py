"""Windows of a given length over a column of times."""

import re
from typing import NamedTuple

import numpy as np

from jaxcl.errors import InputError

# Each unit's NumPy code, and how many of those it holds.
UNITS = {
    **dict.fromkeys(("s", "sec", "second"), ("s", 1)),
    **dict.fromkeys(("min", "minute"), ("m", 1)),
    **dict.fromkeys(("h", "hour"), ("h", 1)),
    **dict.fromkeys(("d", "day"), ("D", 1)),
    **dict.fromkeys(("w", "week"), ("D", 7)),
    **dict.fromkeys(("mo", "month"), ("M", 1)),
    **dict.fromkeys(("y", "year"), ("Y", 1)),
}
FIRST_MONDAY = 4
"""In days from the start of 1970."""
PERIOD = re.compile(r"(\d{1,9}(?:\.\d+)?)?\s*([a-z]*)", re.ASCII)
# So that 0.3 falls in the fourth window of length 0.1, although 0.3 / 0.1 is below 3.
EDGE_TOLERANCE = 1e-9


class Period(NamedTuple):
    length: float
    unit: str | None
    """`None` where times are plain numbers."""

    @property
    def follows_calendar(self) -> bool:
        return self.unit is not None and UNITS[self.unit][0] in "DMY"


def parse_period(text: str) -> Period:
    match = PERIOD.fullmatch(str(text).strip().lower())
    number, word = match.groups() if match else (None, "")
    length = float(number or 1)
    if number and not word and length > 0:
        return Period(length, None)
    word = word if word in UNITS or word == "ms" else word.removesuffix("s")
    if word not in UNITS or length < 1 or not length.is_integer():
        raise InputError(
            f"`every` {text!r} is not a length such as 30min, 6h, 1d, 2w, 1mo or 1y, nor a "
            "positive number for a time column of numbers."
        )
    return Period(length, word)


def window_numbers(times: np.ndarray, period: Period) -> np.ndarray:
    """Each sorted time's window, from 0. Days start at midnight, and weeks on Monday."""
    if period.unit is None:
        return np.floor((times - times[0]) / period.length + EDGE_TOLERANCE)
    code, each = UNITS[period.unit]
    ticks = times.astype("datetime64[us]").astype(f"datetime64[{code}]").astype(np.int64)
    units = (ticks - FIRST_MONDAY * (each > 1)) // each
    first = units[0]
    if code in "smh":
        midnight = times[:1].astype("datetime64[us]").astype("datetime64[D]")
        first = midnight.astype(f"datetime64[{code}]").astype(np.int64)[0]
    numbers = (units - first) // int(period.length)
    return numbers - numbers[0]


def time_names(times: np.ndarray, calendar: bool) -> list[str]:
    if not calendar:
        return [f"{time:.15g}" for time in times]
    return np.datetime_as_string(times.astype("datetime64[us]"), unit="auto").tolist()
