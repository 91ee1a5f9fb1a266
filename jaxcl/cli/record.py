"""Take the labels of the rows that `sample` drew, and extend the certificate."""

import argparse
from pathlib import Path

from jaxcl.cli.audit_output import add_verdict_flag, check_verdict_flag, print_any_status
from jaxcl.cli.daily_output import RECENT, add_spelling_flags, check_gate
from jaxcl.cli.options import add_gate_flags, add_json_flag, given
from jaxcl.cli.table_flags import add_missing_flag
from jaxcl.cli.terminal import warn
from jaxcl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a folder that jaxcl sample made")
    add("labels", type=Path, nargs="?", help="each drawn row's id and label; without, only prints")
    add("--label", metavar="COLUMN", help="default: label, or the only other column")
    add("--allow-full-loss", action="store_true", help="missing labels will not come: go on")
    add("--stop", type=int, metavar="T", help="read a stratified audit up to and including task T")
    add_missing_flag(parser)
    add_spelling_flags(parser)
    add_gate_flags(parser, RECENT)
    add_verdict_flag(parser)
    add_json_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.daily import record, status

    check_gate(arguments)
    check_verdict_flag(arguments)
    if arguments.labels is None:
        if arguments.allow_full_loss:
            # The exit status stays that of a plain reading.
            warn(["--allow-full-loss gives nothing up without a file, even one with no rows."])
        return print_any_status(status(arguments.folder, stop=arguments.stop), arguments)
    if arguments.stop is not None:
        raise InputError("--stop only reads a folder: record the labels first, without it.")
    names = "label", "missing", "allow_full_loss", "match_spellings", "as_written"
    options = given(arguments, names)
    return print_any_status(record(arguments.folder, arguments.labels, **options), arguments)
