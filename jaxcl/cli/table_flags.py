"""The flags that say what a table's columns mean. Each is named after a field of TableOptions."""

import argparse
import csv


def _names(text: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([text]), []) if name.strip()]


def add_missing_flag(parser: "argparse._ActionsContainer") -> None:
    text = "stands for no label, as an empty cell does; may be repeated"
    parser.add_argument("--missing", action="append", metavar="MARK", help=text)


def add_table_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a table")
    add = group.add_argument
    add("--label", metavar="COLUMN", help="the column to predict")
    add_missing_flag(group)
    add("--rows-per-task", type=int, metavar="N", help="cut it into windows of N rows")
    add("--time", metavar="COLUMN", help="dates or numbers that order the rows")
    add("--every", metavar="LENGTH", help="cut it by time: 6h, 1d, 1w, 1mo, or a number")
    add("--date-order", metavar="ORDER", help="dmy or mdy, for dates that could be either")
    text = "learn from the time's hour and weekday too"
    add("--time-features", action="store_true", default=None, help=text)
    add("--labelled", type=int, metavar="M", help="use the labels of M random rows a window only")
    add("--id", metavar="COLUMN", help="tells rows apart, so that none counts twice")
    listing = {"type": _names, "action": "extend", "metavar": "A,B"}
    add("--ignore", **listing, help="columns that are not features")  # type: ignore[arg-type]
    add("--categorical", **listing, help="columns whose numbers are names")  # type: ignore[arg-type]
    add("--max-classes", type=int, metavar="N", help="room for this many labels (default 32)")
    add("--max-categories", type=int, metavar="N", help="told apart in a column (default 32)")
    add_regression_flags(group)


def add_regression_flags(group: "argparse._ArgumentGroup") -> None:
    add = group.add_argument
    add("--loss", metavar="NAME", help="0-1 (default) or, for regression, absolute or squared")
    add("--loss-range", type=float, metavar="K", help="for regression: clip the loss at K")
