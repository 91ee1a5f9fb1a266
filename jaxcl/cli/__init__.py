"""The command line. Each command is a module with `add_arguments` and `execute`.

Commands import JAX inside `execute`, so that `--help` answers at once.
"""

import argparse
import atexit
import gc
import io
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from jaxcl import __version__
from jaxcl.cli.experiment_file import names_a_file, with_experiment_file
from jaxcl.cli.parser import Parser
from jaxcl.cli.without_pandas import without_pandas
from jaxcl.errors import InputError, RunError, local_path

__all__ = ["main"]

COMMANDS = (
    "run",
    "compare",
    "update",
    "sample",
    "record",
    "predict",
    "report",
    "certify",
    "plasticity",
    "plan",
    "oracle",
)
WITHOUT_PANDAS = ("sample", "record", "certify", "update")
# Importing and tracing make millions of objects that stay, which Python would keep examining.
OBJECTS_BETWEEN_COLLECTIONS = 100_000

BAD_INPUT, RUN_FAILED, INTERRUPTED = 2, 3, 130


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(__version__)
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="jaxcl", description="Continual learning with risk certificates.")
    parser.add_argument(
        "--version",
        action=_Version,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"jaxcl.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status.

    Python exits with 1 on any exception, and 1 means that a gate failed, so none gets out.
    """
    if argv is None:
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)  # which also spares the collections on the way out
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            arguments = build_parser().parse_args(argv)
            if names_a_file(arguments):
                words = list(sys.argv[1:] if argv is None else argv)
                arguments = with_experiment_file(arguments, words[1:])
            for value in vars(arguments).values():
                if isinstance(value, Path):
                    local_path(value)
            is_brief = argv is None and sys.argv[1] in WITHOUT_PANDAS
            with without_pandas() if is_brief else nullcontext():
                return arguments.execute(arguments)
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except KeyboardInterrupt:
        status = _leave(INTERRUPTED, "interrupted")
        if argv is None:
            # On its way out, Python would wait for the compiled program that is running.
            os._exit(status)
        return status
    except Exception as error:
        if sys.flags.dev_mode:
            traceback.print_exc()
        status, message = _explain(error)
        return _leave(status, f"error: {message}")


def _explain(error: Exception) -> tuple[int, str]:
    from jaxcl.limits import is_out_of_memory, out_of_memory_message

    if is_out_of_memory(error):
        remedy = "Use a smaller model or --batch-size. With several seeds, lower --runs-at-once."
        return RUN_FAILED, out_of_memory_message(remedy)
    if isinstance(error, InputError | RunError):
        return BAD_INPUT if isinstance(error, InputError) else RUN_FAILED, str(error)
    if isinstance(error, BrokenPipeError):
        return RUN_FAILED, "the output was closed before all was written. What was saved stands."
    if isinstance(error, OSError) and error.filename is not None:
        return BAD_INPUT, f"cannot use {error.filename!s:.300}: {error.strerror}."
    if isinstance(error, OSError) and error.strerror:
        return RUN_FAILED, f"cannot read or write: {error.strerror}. What was saved stands."
    if isinstance(error, MemoryError):
        return RUN_FAILED, "there is not enough memory. Use a smaller input, or smaller sizes."
    cause = " ".join(str(error).split())[:300]
    return RUN_FAILED, (
        f"unexpected {type(error).__name__}: {cause} (python -X dev -m jaxcl shows where)."
    )


def _leave(status: int, message: str) -> int:
    with suppress(OSError):
        print(f"jaxcl: {message}", file=sys.stderr)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            # Python flushes again as it exits, and would then change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status
