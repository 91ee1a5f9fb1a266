"""What commands share at the terminal: the progress bar and JSON output."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Without a terminal there is no bar to redraw, so a line is printed this often instead.
LOG_EVERY_SECONDS = 10.0


def print_json(document: dict[str, Any]) -> None:
    """Prints one strict JSON object on standard output."""
    print(json.dumps(document, indent=2, allow_nan=False))


@contextmanager
def progress_bar(tasks: int) -> Iterator[Callable[[int], None]]:
    """Shows progress on standard error. Yields a function that takes the tasks finished."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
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
    line = bar.add_task("", total=tasks)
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
