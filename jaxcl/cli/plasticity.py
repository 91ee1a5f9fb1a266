"""`jaxcl plasticity`."""

import argparse
from pathlib import Path
from typing import Any

from jaxcl.bounds.plasticity import plasticity
from jaxcl.bounds.settings import Settings
from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import require_new_file, show
from jaxcl.cli.values import Form
from jaxcl.errors import InputError
from jaxcl.options import declared, merged
from jaxcl.report.plasticity import describe_plasticity
from jaxcl.store.files import write_new
from jaxcl.store.folder import read_folder
from jaxcl.store.ledger_file import read_ledger_file

SETTINGS = declared(Settings, "delta", "configurations", "loss_range")
OPTIONS = merged(declared(plasticity, "window", "all_scored"), SETTINGS)


def add_arguments(parser: Parser) -> None:
    text = "A folder of jaxcl's, or a ledger."
    parser.add_argument("source", type=Path, metavar="DIR|FILE", help=text)
    parser.flag("plot", Form(Path, "FILE.png"), "Draws it, with any diagnostics.")
    parser.add_options(OPTIONS, JSON)


def execute(arguments: argparse.Namespace) -> int:
    require_new_file(plot := arguments.plot)
    if plot is not None and plot.suffix.lower() != ".png":
        raise InputError("--plot writes a PNG image: end its name with .png.")
    runs: Any
    if arguments.source.is_dir():
        folder = read_folder(arguments.source)
        runs, warnings = folder.results, list(folder.warnings)
        if not runs:
            raise InputError(f"{arguments.source} has no finished task.")
    else:
        runs, _, warnings = read_ledger_file(arguments.source, given(arguments, SETTINGS))
    options = given(arguments, OPTIONS)
    verdict = plasticity(runs, **options)
    if plot is not None:
        from jaxcl.report.plasticity_plot import plasticity_figure
        from jaxcl.report.plots import png

        write_new(plot, png(plasticity_figure(runs, **options)))
    show(describe_plasticity(verdict, warnings), arguments.json)
    return 0
