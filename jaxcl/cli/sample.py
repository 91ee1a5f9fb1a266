"""Store any model's predictions, then draw the rows to label."""

import argparse
import os
import sys
from pathlib import Path

from jaxcl.cli.audit_flags import add_audit_flags, add_column_flags, add_question_flags
from jaxcl.cli.daily_output import add_recent_flag
from jaxcl.cli.options import add_delta_flags, given
from jaxcl.cli.table_flags import add_missing_flag, add_regression_flags
from jaxcl.cli.terminal import print_json, print_or_write, require_new_file, warn
from jaxcl.errors import InputError

NOT_OPTIONS = {"folder", "predictions", "out", "json", "execute"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="made by the first call, which fixes the options")
    add("predictions", type=Path, help="a table with an id and a prediction for every row")
    add("--labelled", type=int, metavar="M", help="how many rows to draw (default: as last time)")
    add("--model-id", metavar="NAME", help="the model's name or version, for the history")
    add("--out", type=Path, metavar="FILE", help="a new file for the rows (default: print them)")
    add("--allow-repeats", action="store_true", help="without ids: rows equal to old ones are new")
    add_column_flags(parser)
    add_missing_flag(parser)
    add_question_flags(group := add_audit_flags(parser))
    add = group.add_argument
    add("--date", metavar="DAY", help="of the batch, as in 2026-03-05 or 2026-03 (default: today)")
    group = add_delta_flags(parser)
    add_recent_flag(group)
    add_regression_flags(group)


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.audit.commands import sample, was_sampled
    from jaxcl.store.files import csv_bytes

    require_new_file(arguments.out)
    options = given(arguments, vars(arguments).keys() - NOT_OPTIONS)
    is_taken = arguments.out is not None and os.path.lexists(arguments.out)
    if is_taken and not was_sampled(arguments.folder, arguments.predictions, options):
        raise InputError(f"{arguments.out} exists already: choose another --out, or move it.")
    drawn = sample(arguments.folder, arguments.predictions, **options)
    if arguments.out is not None or not arguments.json:
        form = [(drawn.id_column, "label"), *((name, "") for name in drawn.ids)]
        print_or_write(csv_bytes(form), arguments.out)
    if drawn.repeated:
        warn([f"these predictions were sampled before, for task {drawn.task}: the rows stand."])
    if arguments.json:
        print_json(drawn._asdict())
    advice = f"label these {len(drawn.ids):,} of {drawn.rows:,} rows, and give them to jaxcl record"
    if drawn.recorded:
        advice = "it is recorded already. If this is a new batch, give its rows ids of their own"
    nothing = "The batch has no rows, so there is nothing to label, and it adds no task."
    print(f"Task {drawn.task}: {advice}." if drawn.rows else nothing, file=sys.stderr)
    return 0
