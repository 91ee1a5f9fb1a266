"""The flags that shape a stream over a data set. Each is named after an option of the stream."""

import argparse
from pathlib import Path

from jaxcl.cli.options import listing
from jaxcl.errors import InputError

ID_COLUMN = "id"
MAX_IDS = 10_000_000


def _pool(text: str) -> int | list[int]:
    """A size, or a table with a column of ids."""
    if text.strip().lstrip("+-").replace("_", "").isdecimal():
        return int(text)
    from jaxcl.tables.numbers import read_numbers
    from jaxcl.tables.table import read_table

    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text[:200]!r} is neither a whole number nor a file")
    try:
        table = read_table(Path(text), [ID_COLUMN], [ID_COLUMN], MAX_IDS)
        ids = read_numbers(table, table.require(ID_COLUMN), None)
        if (odd := (ids % 1 != 0) | (abs(ids) > 2**31)).any():
            raise table.error(int(odd.argmax()), table.require(ID_COLUMN), "this is no position.")
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None
    return ids.astype(int).tolist()


def _group_sizes(text: str) -> int | tuple[int, ...]:
    sizes = listing(int, "50,10")(text)
    return sizes[0] if len(sizes) == 1 else sizes


def add_stream_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("examples a task").add_argument
    add("--samples", type=int, metavar="M", help="in the bound sample (default: all there are)")
    text = "to train on (default: under holdout the whole training pool, and otherwise 0). "
    text += "Under online, it also sets a holdout aside"
    add("--train", type=int, metavar="N", help=text)
    add("--test", type=int, metavar="N", help="for the test risk (default: at most 2,000)")

    about = f"Each is a number of examples, or a table whose column {ID_COLUMN} lists them."
    add = parser.add_argument_group("pools", about).add_argument
    add("--bound-pool", type=_pool, metavar="N|FILE", help="kept for holdout (default: a seventh)")
    add("--test-pool", type=_pool, metavar="N|FILE", help="kept for testing (default: a seventh)")
    add("--reserve-pool", type=_pool, metavar="N|FILE", help="kept to certify the final model")
    add("--train-pool", type=_pool, metavar="FILE", help="trained on (default: the rest)")
    text = "keep the data's own test split for testing (default: unless it is IDX, CIFAR or TFDS)"
    add("--official-test", action=argparse.BooleanOptionalAction, help=text)

    add = parser.add_argument_group("the classes and rotated streams").add_argument
    text = "default 2; 50,10 means 50 in the first task, and then 10 in each"
    add("--classes-per-task", type=_group_sizes, metavar="N", help=text)
    add("--incremental", metavar="FORM", help="task (default), domain or class")
    text = "each task's, in degrees (default: random, up to 180)"
    add("--angles", type=listing(float, "0,30,60"), metavar="A,A", help=text)
