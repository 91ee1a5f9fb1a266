"""Take the labels of the rows that `sample` drew, and extend the certificate."""

import argparse
from pathlib import Path

from jaxcl.cli.daily_output import add_gate_flag, check_gate, print_status
from jaxcl.cli.options import add_json_flag, given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a folder that jaxcl sample made")
    add("labels", type=Path, help="a table with the id and the label of each row drawn")
    add("--label", metavar="COLUMN", help="default: label, or the only other column")
    add("--allow-empty", action="store_true", help="record a file with no label, as a full loss")
    add_gate_flag(parser)
    add_json_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.daily import record

    check_gate(arguments)
    options = given(arguments, ("label", "allow_empty"))
    return print_status(record(arguments.folder, arguments.labels, **options), arguments)
