"""`jaxcl sample`."""

import argparse
import os
import sys
from pathlib import Path

from jaxcl.audit.sampling import sample, was_sampled
from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import print_json, print_or_write, require_new_file, warn
from jaxcl.cli.values import FILE
from jaxcl.errors import InputError
from jaxcl.options import merged
from jaxcl.store.files import csv_bytes

OPTIONS = merged(sample, without=["bound", "lam"])


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="Made by the first call, which fixes the options.")
    add("predictions", type=Path, help="A table with an id and a prediction for every row.")
    parser.flag("out", FILE, "A new file for the rows to label. By default they are printed.")
    parser.add_options(OPTIONS, JSON)


def execute(arguments: argparse.Namespace) -> int:
    require_new_file(arguments.out)
    options = given(arguments, OPTIONS)
    is_taken = arguments.out is not None and os.path.lexists(arguments.out)
    if is_taken and not was_sampled(arguments.folder, arguments.predictions, options):
        raise InputError(f"{arguments.out} exists already: choose another --out, or move it.")
    drawn = sample(arguments.folder, arguments.predictions, **options)
    if arguments.out is not None or not arguments.json:
        form = [drawn.form, *zip(*drawn.form.values(), strict=True)]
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
