"""Test whether late tasks' error rose, and whether it is above a fresh learner's."""

import argparse
from pathlib import Path
from typing import Any

from jaxcl.cli.options import add_delta_flags, given
from jaxcl.cli.terminal import print_json, require_new_file, warn
from jaxcl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="DIR|FILE", help="a folder of jaxcl's, or a ledger")
    text = "tasks at each end, fixed in advance (default: a quarter)"
    add("--window", type=int, metavar="N", help=text)
    add("--plot", type=Path, metavar="FILE.png", help="draw it, with any diagnostics")
    add = add_delta_flags(parser).add_argument
    add("--loss-range", type=float, metavar="K", help="losses lie in [0, K] (default 1)")
    add("--all-scored", action="store_true", help="no label was missing, and no prediction failed")


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.bounds.plasticity import plasticity
    from jaxcl.report.text import wrapped
    from jaxcl.store.contents import read_folder
    from jaxcl.store.files import write_new
    from jaxcl.store.ledger_file import read_ledger_file

    require_new_file(plot := arguments.plot)
    if plot is not None and plot.suffix.lower() != ".png":
        raise InputError("--plot writes a PNG image: end its name with .png.")
    settings = given(arguments, ("delta", "configurations", "loss_range"))
    runs: Any
    if arguments.source.is_dir():
        folder = read_folder(arguments.source)
        runs, warnings = folder.results, list(folder.warnings)
        if not runs:
            raise InputError(f"{arguments.source} has no finished task.")
    else:
        runs, _, warnings = read_ledger_file(arguments.source, settings)
    options = settings | {"window": arguments.window, "all_scored": arguments.all_scored}
    verdict = plasticity(runs, **options)
    if plot is not None:
        from jaxcl.report.plasticity import plasticity_figure
        from jaxcl.report.plots import png

        write_new(plot, png(plasticity_figure(runs, **options)))
    warn(warnings)
    if arguments.json:
        print_json(verdict.as_dict() | {"warnings": warnings})
    else:
        print(wrapped(str(verdict)))
    return 0
