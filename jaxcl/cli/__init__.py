"""The command line. Each command is a module with `add_arguments` and `execute`.

Only the module of the command at hand is imported, so those that need no JAX do not wait for it.
"""

import atexit
import gc
import io
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path

from jaxcl import __version__
from jaxcl.cli.experiment_file import names_a_file, with_experiment_file
from jaxcl.cli.failures import INTERRUPTED, explain, leave
from jaxcl.cli.messages import with_flags
from jaxcl.cli.parser import Parser
from jaxcl.errors import TERMINATED, Terminated, local_path

__all__ = ["main"]

COMMANDS = {
    "run": "Learn a stream of tasks, and certify the result.",
    "compare": "Run several learners on the same tasks, and prove which is better.",
    "update": "Certify a model on a new batch of rows, then train it on them.",
    "sample": "Store any model's predictions, then draw the rows to label.",
    "record": "Take the labels of the rows that sample drew, and extend the certificate.",
    "predict": "Predict a file's rows with a model from a folder.",
    "export": "Save a folder's language model as PEFT or transformers reads it.",
    "versus": "Prove which of two language models is better on held-out texts.",
    "report": "Write one self-contained HTML page about a folder, or compare several.",
    "certify": "Certify a ledger from any training loop.",
    "plasticity": "Test whether late tasks' error rose, and whether it is above a fresh learner's.",
    "plan": "Find how many labels each task needs.",
    "oracle": "Compare oracle bounds with a sampler's loss on synthetic regression tasks.",
}
WITHOUT_PANDAS = ("sample", "record", "certify", "update")
# Importing and tracing make millions of objects that stay, which Python would keep examining.
OBJECTS_BETWEEN_COLLECTIONS = 100_000


def parser_for(command: str | None) -> Parser:
    """The parser of one command. For `None`, the one that lists the commands."""
    if command is not None:
        module = import_module(f"jaxcl.cli.{command}")
        parser = Parser(prog=f"jaxcl {command}", description=COMMANDS[command])
        module.add_arguments(parser)
        parser.set_defaults(execute=module.execute)
        return parser
    parser = Parser(prog="jaxcl", description="Continual learning with risk certificates.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status.

    Python exits with 1 on any exception, and 1 means that a gate failed, so none gets out.
    """
    words = list(sys.argv[1:] if argv is None else argv)
    command, parser = words.pop(0) if words and words[0] in COMMANDS else None, None
    if argv is None:
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)  # which also spares the collections on the way out
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        with _without_pandas() if argv is None and command in WITHOUT_PANDAS else nullcontext():
            return _execute(parser := parser_for(command), words)
    except KeyboardInterrupt:
        status = leave(INTERRUPTED, "interrupted")
        if argv is None:
            # On its way out, Python would wait for the compiled program that is running.
            os._exit(status)
        return status
    except Terminated as stop:
        leave(TERMINATED, str(stop))
        if argv is None and stop.is_abrupt:
            os._exit(TERMINATED)
        return TERMINATED
    except Exception as error:
        if sys.flags.dev_mode:
            traceback.print_exc()
        status, message = explain(error)
        return leave(status, f"error: {with_flags(message, parser.options if parser else ())}")


def _execute(parser: Parser, words: list[str]) -> int:
    try:
        arguments = parser.parse_args(words)
        if names_a_file(arguments):
            arguments = with_experiment_file(arguments)
        for value in vars(arguments).values():
            if isinstance(value, Path):
                local_path(value)
        return arguments.execute(arguments)
    finally:
        if sys.stdout is not None:
            sys.stdout.flush()


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is hidden from this command", name=name)


@contextmanager
def _without_pandas() -> Iterator[None]:
    """Arrow imports pandas wherever it can, which takes as long as a brief command does."""
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
