"""The ways in which work ends early, and the checks on arguments that raise `InputError`."""

import difflib
import math
import os
import re
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path

__all__ = ["InputError", "RunError"]

OTHER_NAMES = {"er": "replay", "lr": "learning_rate"}
"""Usual names, whose nearest spelling would be the wrong choice."""
LARGEST_COUNT = 10**19
TERMINATED = 143
"""The exit status that a shell gives a process that SIGTERM has ended."""
# A `Path` has lost one of the two slashes. One letter is a drive.
URI = re.compile(r"([A-Za-z][\w+.:-]+:)[/\\]+(.*)", re.DOTALL)


class InputError(ValueError):
    """Bad usage or input. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """A run that started and could not finish."""


class Terminated(SystemExit):
    """A SIGTERM has stopped the work. Of a job's processes, only the first has a message."""

    def __init__(self, message: str, is_abrupt: bool = False) -> None:
        super().__init__(TERMINATED)
        self.message, self.is_abrupt = message, is_abrupt

    def __str__(self) -> str:
        return self.message


def local_path(path: str | os.PathLike[str]) -> Path:
    """Refuses an address such as s3://bucket/x, which would become a local folder called `s3:`."""
    if address := URI.fullmatch(os.fspath(path)):
        raise InputError(
            f"{address[1]}//{address[2]} is an address, and jaxcl keeps only local files. Give a "
            "local path, such as one where that storage is mounted."
        )
    return Path(path)


def require_choice(kind: str, name: object, choices: Iterable[str]) -> None:
    """Refuses a name that is not one of `choices`."""
    choices = sorted(choices) if isinstance(choices, Mapping) else list(choices)
    if name not in choices:
        hint = did_you_mean(name, choices)
        raise InputError(f"unknown {kind} {name!r}: choose from {', '.join(choices)}.{hint}")


def did_you_mean(name: object, choices: Iterable[str]) -> str:
    """A sentence, after a space, that names the nearest choice. It is empty if none is near."""
    meant = OTHER_NAMES.get(str(name).lower(), str(name).lower())
    close = difflib.get_close_matches(meant, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def require_count(name: str, value: object, minimum: int = 1, maximum: int = LARGEST_COUNT) -> None:
    """Refuses anything but a whole number of at least `minimum`, and at most `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    if int(value) > maximum:
        limit = f"{maximum:,}" if maximum < LARGEST_COUNT else f"{maximum:.0e}"
        raise InputError(f"{name} is above the limit of {limit}.")


def require_positive(
    name: str, value: object, *, or_zero: bool = False, maximum: float = math.inf
) -> None:
    """Refuses anything but a finite number above zero. A traced one has no value to check."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        try:
            value = value.item()
        except TypeError:
            return
    number = float(value) if isinstance(value, Real) else math.nan
    if not (math.isfinite(number) and (number > 0 or (or_zero and number == 0))):
        least = "of at least 0" if or_zero else "above 0"
        raise InputError(f"{name} must be a finite number {least}, not {value!r}.")
    if number > maximum:
        raise InputError(f"{name} must be at most {maximum:g}, not {value!r}.")
