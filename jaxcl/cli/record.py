"""`jaxcl record`."""

import argparse
from pathlib import Path

from jaxcl.cli.gate import add_gate_flags, check_gate, show_status
from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import warn
from jaxcl.daily import record, status
from jaxcl.errors import InputError
from jaxcl.options import declared


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="A folder that jaxcl sample made.")
    text = "Each drawn row's id and label. Without, it only prints."
    add("labels", type=Path, nargs="?", help=text)
    parser.add_options(record, status)
    add_gate_flags(parser)
    parser.add_options(JSON)


def execute(arguments: argparse.Namespace) -> int:
    check_gate(arguments)
    if arguments.labels is None:
        if arguments.allow_full_loss:
            # The exit status stays that of a plain reading.
            warn(["--allow-full-loss gives nothing up without a file, even one with no rows."])
        return show_status(status(arguments.folder, stop=arguments.stop), arguments)
    if arguments.stop is not None:
        raise InputError("--stop only reads a folder: record the labels first, without it.")
    options = given(arguments, declared(record))
    return show_status(record(arguments.folder, arguments.labels, **options), arguments)
