"""`jaxcl export`."""

import argparse
import sys
from pathlib import Path

from jaxcl.cli.parser import Parser
from jaxcl.options import declared
from jaxcl.saved_models import load_model


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="A folder that jaxcl run made.")
    add("out", type=Path, help="A new folder, for the adapter or the whole model.")
    parser.add_options(declared(load_model, "seed"))


def execute(arguments: argparse.Namespace) -> int:
    model = load_model(arguments.folder, seed=arguments.seed)
    model.export(arguments.out)
    print(f"{model.description}\nIt is in {arguments.out}", file=sys.stderr)
    return 0
