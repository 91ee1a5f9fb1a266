"""The command line. Each command is a module with `add_arguments` and `execute`.

Commands import JAX inside `execute`, so that `--help` answers at once.
"""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import NoReturn

from jaxcl.errors import InputError, RunError

__all__ = ["main"]

COMMANDS = ("run", "update", "sample", "record", "predict", "report", "certify", "plan", "oracle")

BAD_INPUT, RUN_FAILED, INTERRUPTED = 2, 3, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxcl", description="Continual learning with risk certificates.")
    parser.add_argument("--version", action="version", version=metadata.version("jaxcl"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"jaxcl.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        # Abbreviated flags would stop working whenever a flag is added.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    try:
        arguments = build_parser().parse_args(argv)
        return arguments.execute(arguments)
    except (InputError, RunError) as error:
        print(f"jaxcl: error: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else RUN_FAILED
    except KeyboardInterrupt:
        print("jaxcl: interrupted", file=sys.stderr)
        return INTERRUPTED
