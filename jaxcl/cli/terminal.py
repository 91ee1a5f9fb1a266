"""What commands share at the terminal: the progress bar, warnings and output."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxcl.errors import InputError

NOT_MET = 1
# Without a terminal there is no bar to redraw, so a line is printed this often instead.
LOG_EVERY_SECONDS = 10.0


def print_json(document: dict[str, Any]) -> None:
    """Prints one strict JSON object on standard output."""
    print(json.dumps(document, indent=2, allow_nan=False))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"jaxcl: warning: {warning}", file=sys.stderr)


def require_new_file(path: Path | None) -> None:
    """An existing one may hold someone's work, such as labels."""
    if path is not None and os.path.lexists(path):
        raise InputError(f"{path} exists already: choose another --out, or delete it.")
    if path is not None and not path.parent.is_dir():
        raise InputError(f"{path.parent} is not a folder: make it, or choose another --out.")


def print_or_write(content: bytes, path: Path | None) -> None:
    from jaxcl.store.files import write_atomically

    if path is not None:
        write_atomically(path, content)
    elif sys.stdout.isatty():
        # Cells come from users' files, and must not drive the terminal.
        print("".join(c if c.isprintable() or c == "\n" else "?" for c in content.decode()), end="")
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)


@contextmanager
def progress_bar(tasks: int, finished: int = 0) -> Iterator[Callable[[int], None]]:
    """Shows progress on standard error. Yields a function that takes the tasks finished."""
    from rich import progress
    from rich.console import Console

    class ErrorConsole(Console):
        def on_broken_pipe(self) -> None:
            # rich would exit with 1, and the run need not stop for want of a reader.
            self.quiet = True

    console = ErrorConsole(stderr=True)
    bar = progress.Progress(
        "tasks",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        "elapsed,",
        progress.TimeRemainingColumn(),
        "left",
        console=console,
        speed_estimate_period=3600,
        redirect_stdout=False,
    )
    line = bar.add_task("", total=tasks, completed=finished)
    logged_at = 0.0

    def advance(finished: int) -> None:
        nonlocal logged_at
        bar.update(line, completed=finished)
        elapsed = bar.tasks[0].elapsed or 0.0
        due = finished < tasks and elapsed - logged_at >= LOG_EVERY_SECONDS
        if due and not console.is_terminal:
            logged_at = elapsed
            console.print(bar.get_renderable())

    with bar:
        yield advance
