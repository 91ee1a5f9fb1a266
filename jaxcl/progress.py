"""A progress bar with the time left."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

# Without a terminal there is no bar to redraw, so a line is printed this often instead.
LOG_EVERY_SECONDS = 10.0


@contextmanager
def progress_bar(
    total: int, finished: int = 0, unit: str = "tasks"
) -> Iterator[Callable[[int], None]]:
    """Shows progress on standard error. Yields a function that takes how many are finished."""
    from rich import progress
    from rich.console import Console

    class ErrorConsole(Console):
        def on_broken_pipe(self) -> None:
            # rich would exit with 1, and the run need not stop for want of a reader.
            self.quiet = True

    console = ErrorConsole(stderr=True)
    bar = progress.Progress(
        unit,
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
    line = bar.add_task("", total=total, completed=finished)
    logged_at = 0.0

    def advance(finished: int) -> None:
        nonlocal logged_at
        bar.update(line, completed=finished)
        elapsed = bar.tasks[0].elapsed or 0.0
        due = finished < total and elapsed - logged_at >= LOG_EVERY_SECONDS
        if due and not console.is_terminal:
            logged_at = elapsed
            console.print(bar.get_renderable())

    with bar:
        yield advance


@contextmanager
def progress_if_slow(total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """`progress_bar`, from when the work has taken a while and is not done."""
    due, shown = time.monotonic() + LOG_EVERY_SECONDS, list[Callable[[int], None]]()
    with ExitStack() as stack:

        def advance(finished: int) -> None:
            if shown:
                shown[0](finished)
            elif finished < total and time.monotonic() >= due:
                shown.append(stack.enter_context(progress_bar(total, finished, unit)))

        yield advance
