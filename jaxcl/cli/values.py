"""How a flag's text becomes a value, which follows from the option's annotation."""

import csv
import math
import os
from argparse import ArgumentTypeError
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, get_args

from jaxcl.errors import InputError
from jaxcl.options import Option, entry_kinds

ID_COLUMN = "id"
MAX_IDS = 10_000_000


class Form(NamedTuple):
    read: Callable[[str], Any]
    metavar: str
    action: str = "store"
    """Or, for a flag that may be repeated, `append` or `extend`."""


def form_of(option: Option) -> Form | None:
    """`None` for an option that takes only what text cannot give, such as a function."""
    if isinstance(option.annotation, Form):
        return option.annotation
    if option.name in SPECIAL:
        return SPECIAL[option.name]
    entries = [kind for each in option.kinds for kind in entry_kinds(each)]
    if os.PathLike[str] in get_args(option.annotation):
        return Form(str, "PATH")
    if option.name.endswith("_pool") and int in entries:
        return Form(_pool, "N|FILE" if int in option.kinds else "FILE")
    if entries and str in option.kinds:
        return Form(str, "NAME", "append")
    if entries == [str]:
        return Form(_names, "A,B", "extend")
    if entries:
        entry = Form(_whole_or_name, "A") if str in entries else SINGLE[entries[0]]
        may_be_one = entries[0] in option.kinds
        return Form(_listing(entry.read, may_be_one), f"{entry.metavar},{entry.metavar}")
    return next((form for kind, form in SINGLE.items() if kind in option.kinds), None)


def _whole(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text[:40]!r} is not a whole number") from None


def _number(text: str) -> float:
    """It may be written as a percentage."""
    try:
        number = Decimal(text.strip().removesuffix("%"))
        value = float(number.scaleb(-2) if text.strip().endswith("%") else number)
    except (ArithmeticError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise ArgumentTypeError(f"{text[:40]!r} is not a number such as 0.05 or 5%")
    return value


def _count(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 19):
        raise ArgumentTypeError(f"{text[:40]!r} is not a whole number from 0 to 1e18")
    return int(text)


def _days(text: str) -> float:
    return math.inf if text == "inf" else _count(text)


def _whole_or_name(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def _listing(read: Callable[[str], Any], may_be_one: bool) -> Callable[[str], Any]:
    def read_all(text: str) -> Any:
        entries = tuple(read(entry.strip()) for entry in text.split(","))
        return entries[0] if may_be_one and len(entries) == 1 else entries

    return read_all


def _class_order(text: str) -> Any:
    return text if text == "seed" else _listing(_whole_or_name, may_be_one=False)(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([text]), []) if name.strip()]


def _pool(text: str) -> int | list[int]:
    """A size, or a table with a column of ids."""
    if text.strip().lstrip("+-").replace("_", "").isdecimal():
        return int(text)
    from jaxcl.tables.columns import numbers  # Slow to import.
    from jaxcl.tables.table import read_table

    if not Path(text).is_file():
        raise ArgumentTypeError(f"{text[:200]!r} is neither a whole number nor a file")
    try:
        table = read_table(Path(text), [ID_COLUMN], [ID_COLUMN], MAX_IDS)
        ids = numbers(table, table.require(ID_COLUMN))
        if (odd := (ids % 1 != 0) | (abs(ids) > 2**31)).any():
            raise table.error(int(odd.argmax()), table.require(ID_COLUMN), "this is no position.")
    except InputError as error:
        raise ArgumentTypeError(str(error).rstrip(".")) from None
    return ids.astype(int).tolist()


def _cost(text: str) -> str | dict[str, float | str]:
    """A column's name, or KIND=COST pairs in which a cost is a number or a column's name."""
    if "=" not in text:
        return text
    costs: dict[str, float | str] = {}
    for entry in text.split(","):
        kind, _, cost = map(str.strip, entry.partition("="))
        try:
            costs[kind.replace("-", "_")] = float(cost)
        except ValueError:
            costs[kind.replace("-", "_")] = cost
    return costs


# An option that takes several of these is read as the first.
SINGLE = {str: Form(str, "NAME"), float: Form(_number, "X"), int: Form(_whole, "N")}
SPECIAL = {
    "class_order": Form(_class_order, "seed|A,B"),
    "cost": Form(_cost, "COLUMN|KIND=COST,..."),
    "max_age": Form(_days, "DAYS"),
    "require": Form(str, '"recall>=60%"', "append"),
    "segment": Form(str, "COLUMN", "append"),
    "show": Form(str, "COLUMN", "append"),
    "classes": Form(_names, "A,B", "extend"),
}
COUNT_OR_NAME = Form(_whole_or_name, "N")
COUNT, FILE, FOLDER = Form(_count, "N"), Form(Path, "FILE"), Form(Path, "DIR")
